//! Speaks Postgres's protocol, with one connection to Postgres for each client, and answers reads from the cache.
//!
//! A client must not be able to tell it from Postgres, but by the clock. In any doubt, the bytes are passed on.

mod cached_reads;
mod cancel;
mod connection;
mod link;
mod listener;
mod login;
mod metrics;
mod parameters;
mod session;
mod shared;
mod upstream;
mod wire;

use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use self::login::Certificate;
pub(crate) use self::metrics::Metrics;
use self::shared::{Servers, Shared};
use crate::config::{Config, ProxySettings};
use crate::daemon::observe::http;
use crate::error::{Error, Kind, Result};

/// A proxy that has its address, and does not serve yet.
pub(crate) struct Proxy {
    listener: std::net::TcpListener,
    settings: ProxySettings,
    certificate: Option<Certificate>,
    servers: Servers,
    pub metrics: Arc<Metrics>,
}

impl Proxy {
    pub fn bind(config: &Config, settings: ProxySettings) -> Result<Self> {
        let certificate = settings.tls.clone().map(Certificate::load).transpose()?;
        // Each client takes two descriptors, and the usual soft limit is 1,024. Failing only lowers the ceiling.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
        Ok(Self {
            listener: listener::bind(settings.listen)?,
            metrics: Arc::new(
                Metrics::new(settings.max_connections)
                    .map_err(|error| Error::new(Kind::Local, error.to_string()))?,
            ),
            servers: Servers {
                postgres: config.postgres.clone(),
                redis: config.redis.clone(),
                schema: config.schema.clone(),
            },
            settings,
            certificate,
        })
    }

    /// Serves until `stop` completes and the running transactions have ended.
    ///
    /// It takes one thread of its own. Its connections then share their state with no locks, and a daemon in the same
    /// process cannot hold them up.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        if let Some(address) = self.settings.metrics {
            let listener = TcpListener::bind(address).await.map_err(|error| {
                Error::new(
                    Kind::Local,
                    format!("cannot listen on {address}: {error}; choose another with --proxy-metrics"),
                )
            })?;
            tokio::spawn(http::serve(listener, self.metrics.clone()));
        }
        let ((stopping, stopped), (ending, mut ended)) = (oneshot::channel::<()>(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("proxy".into()).spawn(move || {
            let outcome = LocalSet::new().block_on(&runtime, async {
                let shared = Shared::new(self.servers, self.settings, self.certificate, self.metrics).await?;
                listener::serve(TcpListener::from_std(self.listener)?, shared, stopped).await;
                Ok(())
            });
            runtime.shutdown_background();
            let _ = ending.send(outcome);
        })?;
        let outcome = tokio::select! {
            outcome = &mut ended => outcome,
            () = stop => {
                drop(stopping);
                ended.await
            }
        };
        outcome.unwrap_or_else(|_| Err(Error::new(Kind::Local, "the proxy's thread has ended unexpectedly")))
    }
}
