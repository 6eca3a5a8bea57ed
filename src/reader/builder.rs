use std::sync::Arc;
use std::time::Duration;

use super::boot_marker::BootMarker;
use super::breaker::Breaker;
use super::cache::Cache;
use super::error::Error;
use super::local::Local;
use super::servers::Servers;
use crate::error::{self as internal, Result};
use crate::postgres::connect::Conninfo;
use crate::postgres::manifest;
use crate::postgres::pool::{Limits, Pool};
use crate::postgres::source::Database;
use crate::redis::connect::RedisUrl;

const MOST_CONNECTIONS: usize = 10_000;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

impl Cache {
    /// Connects to both servers, and reads the daemon's manifest from Postgres.
    ///
    /// It waits at most a second for Redis, and then succeeds anyway and keeps trying in the background.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] for a malformed URL, and [`Error::Postgres`] if Postgres cannot be reached.
    pub async fn connect(postgres: impl AsRef<str>, redis: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().connect(postgres, redis).await
    }

    /// The same interface with no Redis and no daemon, for tests and development. Every read is a query,
    /// and gives all the table's columns.
    pub async fn direct(postgres: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().direct(postgres).await
    }

    /// Starts a cache with settings of your own.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

/// Sets a [`Cache`] up. The defaults suit most applications.
///
/// ```no_run
/// # use std::time::Duration;
/// # async fn example() -> Result<(), walcache::Error> {
/// let cache = walcache::Cache::builder()
///     .pool_size(4)
///     .redis_timeout(Duration::from_millis(100))
///     .connect("postgres://app@db/shop", "redis://cache")
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    name: String,
    limits: Limits,
    redis_timeout: Duration,
    local_bytes: usize,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            name: "walcache".to_owned(),
            limits: Limits::default(),
            redis_timeout: Duration::from_millis(500),
            local_bytes: 0,
        }
    }
}

impl Builder {
    /// The daemon's `name`, or its `schema` if that is set apart. The default is `walcache`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// The most connections to Postgres, which are opened as they are needed. The default is 10.
    pub fn pool_size(mut self, connections: usize) -> Self {
        self.limits.connections = connections;
        self
    }

    /// The most queries in flight. A query needs a connection, so the pool's size is both the
    /// default and the highest number that has an effect.
    pub fn max_queries(mut self, queries: usize) -> Self {
        self.limits.queries = Some(queries);
        self
    }

    /// How long a query waits for its turn before the read fails with [`Error::Overloaded`].
    /// The default is 2 seconds.
    pub fn queue_timeout(mut self, timeout: Duration) -> Self {
        self.limits.queue_timeout = timeout;
        self
    }

    /// How long a query may run. The default is 5 seconds.
    pub fn query_timeout(mut self, timeout: Duration) -> Self {
        self.limits.query_timeout = timeout;
        self
    }

    /// How long Redis may take to answer. After that, reads go straight to Postgres until Redis
    /// answers a new connection. The default is 500 milliseconds.
    pub fn redis_timeout(mut self, timeout: Duration) -> Self {
        self.redis_timeout = timeout;
        self
    }

    /// Keeps up to this many bytes of rows, lists and results in the process, and serves them without Redis.
    /// The bound and tokens hold as before, and the usual lag grows by 10 milliseconds at most. Any change
    /// to a table outdates all that is kept of it, so this suits tables that seldom change. The default is none.
    pub fn local(mut self, bytes: usize) -> Self {
        self.local_bytes = bytes;
        self
    }

    /// Like [`Cache::connect`], with these settings.
    pub async fn connect(self, postgres: impl AsRef<str>, redis: impl AsRef<str>) -> Result<Cache, Error> {
        let (postgres, redis) = (Conninfo::parse(postgres.as_ref())?, RedisUrl::parse(redis.as_ref())?);
        Ok(self.open(postgres, redis).await?)
    }

    /// Like [`Cache::direct`], with these settings.
    pub async fn direct(self, postgres: impl AsRef<str>) -> Result<Cache, Error> {
        let pool = self.pool(Conninfo::parse(postgres.as_ref())?)?;
        pool.query("SELECT", &[], &[]).await?;
        let database = Arc::new(Database { pool, schema: None });
        let marker = BootMarker::new(database.clone());
        Ok(Cache::new(Servers { database, marker, breaker: None, local: None }, None))
    }

    pub(crate) async fn open(self, postgres: Conninfo, redis: RedisUrl) -> Result<Cache> {
        let database = Arc::new(Database { pool: self.pool(postgres)?, schema: Some(self.name.clone()) });
        let marker = BootMarker::new(database.clone());
        let read_manifest = async {
            let manifest = manifest::read(&database.pool, &self.name, None).await;
            if matches!(manifest, Ok(Some(_))) {
                marker.read().await;
            }
            manifest
        };
        let (manifest, breaker) = tokio::join!(read_manifest, Breaker::open(redis, self.redis_timeout));
        let local = (self.local_bytes > 0).then(|| Local::new(self.local_bytes));
        Ok(Cache::new(Servers { database, marker, breaker: Some(breaker), local }, manifest?))
    }

    fn pool(&self, postgres: Conninfo) -> Result<Pool> {
        let Limits { connections, queries, queue_timeout, query_timeout } = self.limits;
        if !(1..=MOST_CONNECTIONS).contains(&connections) || queries == Some(0) {
            return Err(internal::Error::usage(format!(
                "pool_size must be from 1 to {MOST_CONNECTIONS}, and max_queries at least 1"
            )));
        }
        let usable = |timeout| (Duration::from_millis(1)..=LONGEST_TIMEOUT).contains(&timeout);
        if !usable(query_timeout) || !usable(self.redis_timeout) || queue_timeout > LONGEST_TIMEOUT {
            return Err(internal::Error::usage("a timeout must be from a millisecond to a day"));
        }
        Pool::new(postgres, &self.limits)
    }
}
