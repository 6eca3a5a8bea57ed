use std::sync::Arc;
use std::time::Duration;

use super::boot_marker::BootMarker;
use super::breaker::Breaker;
use super::cache::Cache;
use super::error::Error;
use super::exact::{Lag, Positions};
use super::local::Local;
use super::servers::Servers;
use super::statements::StatementCache;
use crate::error::{self as internal, Result};
use crate::postgres::connect::Conninfo;
use crate::postgres::manifest;
use crate::postgres::pool::{Limits, Pool};
use crate::postgres::source::Database;
use crate::protocol::manifest::Manifest;
use crate::redis::connect::RedisUrl;

const MOST_CONNECTIONS: usize = 10_000;
/// For the results of lists and queries, unless `local` is set.
const STORE_BYTES: usize = 16 << 20;
/// Names the form of the library's entries.
const KIND: &str = "rust-1";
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
    local_bytes: Option<usize>,
    allow_stale: Duration,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            name: "walcache".to_owned(),
            limits: Limits::default(),
            redis_timeout: Duration::from_millis(500),
            local_bytes: None,
            allow_stale: Duration::ZERO,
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

    /// Keeps up to this many bytes in the process, half for rows and half for the results of lists and queries, and
    /// serves them without Redis. The bound and tokens hold as before, and the usual lag grows by 10 milliseconds
    /// at most. Any change to a table outdates the rows that are kept of it. The default is 16 MiB of results, and no rows.
    pub fn local(mut self, bytes: usize) -> Self {
        self.local_bytes = Some(bytes);
        self
    }

    /// Lets an [exact](crate::Table::exact) read miss the commits of this last while. Its hits then cost Postgres
    /// next to nothing, and go on for that long while it is down. The default is zero.
    pub fn allow_stale(mut self, age: Duration) -> Self {
        self.allow_stale = age;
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
        let (lag, allow_stale) = (Lag::default(), self.allow_stale);
        let servers =
            Servers { database, marker, breaker: None, local: None, positions: None, lag, allow_stale };
        Ok(Self::cache(servers, None, 0))
    }

    pub(crate) async fn open(self, postgres: Conninfo, redis: RedisUrl) -> Result<Cache> {
        let mut servers = self.servers(postgres)?;
        let pool = &servers.database.pool;
        let read_manifest = async {
            let manifest = manifest::read(pool, &self.name, None).await;
            if matches!(manifest, Ok(Some(_))) {
                servers.marker.read().await;
            }
            manifest
        };
        let open_breaker = Breaker::open(redis, self.redis_timeout, pool.latency.clone());
        let (manifest, breaker) = tokio::join!(read_manifest, open_breaker);
        let half = self.local_bytes.map(|bytes| bytes / 2);
        (servers.breaker, servers.local) = (Some(breaker), half.filter(|&bytes| bytes > 0).map(Local::new));
        Ok(Self::cache(servers, manifest?, half.unwrap_or(STORE_BYTES)))
    }

    /// For a caller that sends statements itself. It does not wait for Postgres, and fails only on a bad setting.
    /// `kind` names the form of its results.
    pub(crate) async fn statement_cache(
        self,
        postgres: Conninfo,
        redis: RedisUrl,
        kind: &'static str,
    ) -> Result<StatementCache> {
        let mut servers = self.servers(postgres)?;
        let latency = servers.database.pool.latency.clone();
        servers.breaker = Some(Breaker::open(redis, self.redis_timeout, latency).await);
        Ok(StatementCache::start(Arc::new(servers), None, kind, self.local_bytes.unwrap_or(STORE_BYTES)))
    }

    fn cache(servers: Servers, manifest: Option<Manifest>, store_bytes: usize) -> Cache {
        let servers = Arc::new(servers);
        let statements = StatementCache::start(servers.clone(), manifest.as_ref(), KIND, store_bytes);
        Cache::new(servers, statements, manifest)
    }

    /// With no Redis yet.
    fn servers(&self, postgres: Conninfo) -> Result<Servers> {
        let database =
            Arc::new(Database { pool: self.pool(postgres.clone())?, schema: Some(self.name.clone()) });
        Ok(Servers {
            marker: BootMarker::new(database.clone()),
            database,
            breaker: None,
            local: None,
            positions: Some(Positions::start(postgres, &self.name)),
            lag: Lag::default(),
            allow_stale: self.allow_stale,
        })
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
        if self.allow_stale > LONGEST_TIMEOUT {
            return Err(internal::Error::usage(
                "allow_stale may be a day at most, and counts only up to max_staleness",
            ));
        }
        Pool::new(postgres, &self.limits)
    }
}
