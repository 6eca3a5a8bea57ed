//! What all of a proxy's connections have in common.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Semaphore, SetOnce};

use super::cancel::Cancellable;
use super::login::Certificate;
use super::metrics::Metrics;
use super::upstream::Upstream;
use crate::config::ProxySettings;
use crate::error::Result;
use crate::postgres::connect::Conninfo;
use crate::reader::Cache;
use crate::reader::statements::StatementCache;
use crate::redis::connect::RedisUrl;

/// Part of every entry's key. Change it with the form of an entry, or of a read's key.
const ENTRY_KIND: &str = "proxy-1";

pub(super) struct Servers {
    pub postgres: Conninfo,
    pub redis: RedisUrl,
    pub schema: String,
}

pub(super) struct Shared {
    pub settings: ProxySettings,
    pub certificate: Option<Certificate>,
    pub upstream: Upstream,
    pub cache: StatementCache,
    pub metrics: Arc<Metrics>,
    pub cancellable: Cancellable,
    /// One for each client that has sent its startup message.
    pub sessions: Semaphore,
    pub stopping: SetOnce<()>,
    /// The time for transactions to end has run out.
    pub overdue: SetOnce<()>,
}

impl Shared {
    pub async fn new(
        servers: Servers,
        settings: ProxySettings,
        certificate: Option<Certificate>,
        metrics: Arc<Metrics>,
    ) -> Result<Rc<Self>> {
        let builder = Cache::builder().name(servers.schema).local(settings.memory);
        Ok(Rc::new(Self {
            cache: builder.statement_cache(servers.postgres.clone(), servers.redis, ENTRY_KIND).await?,
            upstream: Upstream::new(servers.postgres),
            sessions: Semaphore::new(settings.max_connections),
            cancellable: Cancellable::default(),
            stopping: SetOnce::new(),
            overdue: SetOnce::new(),
            settings,
            certificate,
            metrics,
        }))
    }
}
