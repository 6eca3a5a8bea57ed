//! The daemon. `supervisor` gets it to the slot, `takeover` decides what Redis is worth, and `leader` streams.

mod background;
pub(crate) mod context;
mod freshness;
mod leader;
mod new_tables;
pub(crate) mod observe;
pub(crate) mod other_database;
pub(crate) mod plans;
mod reload_queue;
mod sharding;
pub(crate) mod stream;
mod stuck_slot;
mod supervisor;
mod takeover;
mod tracked;

use std::sync::Arc;
use std::time::Duration;

use prometheus::core::Collector;
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::config::Config;
use crate::error::{Error, Kind, Result};
use context::Context;
use observe::http;
use supervisor::Supervisor;

/// How long a leader has to hand over. Ending without that is safe, only slower for the next.
const GRACE: Duration = Duration::from_millis(500);

/// Runs until `stop` completes, or until it finds at the start that it cannot.
pub(crate) async fn run(
    config: Config,
    more_metrics: Vec<Box<dyn Collector>>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    config.require_tables()?;
    let address = config.listen()?;
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Error::new(
            Kind::Local,
            format!("cannot listen on {address}: {error}; choose another address with --listen"),
        )
    })?;
    let context = Arc::new(Context::new(config)?);
    for collector in more_metrics {
        context.metrics.add(collector).map_err(|error| Error::new(Kind::Local, error.to_string()))?;
    }
    context.metrics.show_limits(&context.config.settings, 0);
    tracing::info!(version = %env!("CARGO_PKG_VERSION"), listen = %address, "starting");
    tokio::spawn(http::serve(listener, context.clone()));
    let stopping = async {
        stop.await;
        tracing::info!("stopping");
        context.stop();
        if context.metrics.leader.get() == 1 {
            sleep(GRACE).await;
        }
    };
    tokio::select! {
        ended = Supervisor::new(context.clone()).run() => ended,
        () = stopping => Ok(()),
    }
}
