//! What lasts for as long as the daemon's process, and is shared by all its tasks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{SetOnce, watch};

use super::observe::health::Health;
use super::observe::http::Observed;
use super::observe::metrics::Metrics;
use super::plans::inbox::Inbox;
use super::reload_queue::ReloadQueue;
use super::tracked::TrackedColumns;
use crate::config::Config;
use crate::error::{Error, Kind, Result};
use crate::lock;
use crate::postgres::pool::{Limits, Pool};
use crate::postgres::source::{Database, Source};
use crate::protocol::cached_table::CachedTable;

pub(crate) const REDIS_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Context {
    pub config: Config,
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
    pub reloads: ReloadQueue,
    pub plans: Inbox,
    pub tracked: watch::Sender<Arc<TrackedColumns>>,
    database: Arc<Database>,
    sources: Mutex<HashMap<String, Arc<Source>>>,
    /// The last error of each activity, so that one which repeats is logged once.
    logged_errors: Mutex<HashMap<String, String>>,
    stop: SetOnce<()>,
}

impl Observed for Context {
    fn metrics(&self) -> prometheus::Result<String> {
        self.metrics.text(&self.health)
    }

    fn is_ready(&self) -> bool {
        self.health.is_ready()
    }
}

impl Context {
    pub fn new(config: Config) -> Result<Self> {
        let limits = Limits { connections: 4, queue_timeout: Duration::from_secs(30), ..Limits::default() };
        let pool = Pool::impatient(config.postgres.clone(), &limits)?;
        Ok(Self {
            metrics: Arc::new(Metrics::new().map_err(|error| Error::new(Kind::Local, error.to_string()))?),
            health: Arc::new(Health::new()),
            reloads: ReloadQueue::default(),
            plans: Inbox::default(),
            tracked: watch::Sender::default(),
            database: Arc::new(Database { pool, schema: Some(config.schema.clone()) }),
            sources: Mutex::default(),
            logged_errors: Mutex::default(),
            stop: SetOnce::new(),
            config,
        })
    }

    pub fn stop(&self) {
        let _ = self.stop.set(());
    }

    pub async fn stopped(&self) {
        self.stop.wait().await;
    }

    pub fn source(&self, cached_table: &CachedTable) -> Arc<Source> {
        let name = || cached_table.entry.definition.options.table.sql();
        let mut sources = lock(&self.sources);
        sources
            .entry(cached_table.label.clone())
            .or_insert_with(|| Arc::new(Source::new(self.database.clone(), &name(), None)))
            .clone()
    }

    /// For an activity that will be tried again.
    pub fn log_retry(&self, activity: &str, error: &Error) {
        self.log_failure(format!("{activity} failed, and will be tried again"), error);
    }

    /// For a fill that is given up.
    pub fn log_dropped(&self, activity: &str, error: &Error) {
        self.log_failure(format!("{activity} failed, and was given up at the cost of a miss"), error);
    }

    fn log_failure(&self, failure: String, error: &Error) {
        let server = if error.kind == Kind::Redis { "redis" } else { "postgres" };
        self.metrics.errors.with_label_values(&[server]).inc();
        let cause = error.loggable();
        if lock(&self.logged_errors).insert(failure.clone(), cause.to_owned()).as_deref() != Some(cause) {
            tracing::warn!("{failure}: {cause}");
        }
    }

    pub fn forget_logged_errors(&self) {
        lock(&self.logged_errors).clear();
    }
}
