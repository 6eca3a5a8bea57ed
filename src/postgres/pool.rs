//! The connections that rows are read through, and the cap that keeps an empty cache from
//! flattening the database.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, RecycleError, RecycleResult};
use futures_util::FutureExt;
use futures_util::future::{join, join3};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::Row;

use super::OUTPUT_SETTINGS;
use super::connect::Conninfo;
use super::latency::Latency;
use super::session::{Params, Query, Session};
use crate::error::{Error, Kind, Result};
use crate::protocol::name::{literal, quote};

/// A server that has not answered this long after `statement_timeout` is taken to be gone.
const GRACE: Duration = Duration::from_secs(1);
/// How long one statement waits for a lock. It is below the default `queue_timeout`, so that the reads of other
/// tables get a connection in time.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// The SQLSTATEs with which Postgres ends an idle session: an administrator's command, and `idle_session_timeout`.
const GOODBYES: [&str; 2] = ["57P01", "57P05"];

#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub connections: usize,
    /// `None` allows one for each connection.
    pub queries: Option<usize>,
    pub queue_timeout: Duration,
    pub query_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10,
            queries: None,
            queue_timeout: Duration::from_secs(2),
            query_timeout: Duration::from_secs(5),
        }
    }
}

pub(crate) struct Pool {
    sessions: managed::Pool<Opener>,
    permits: Semaphore,
    queue_timeout: Duration,
    /// For how long a read of a locked table is tried again.
    pub lock_patience: Duration,
    /// Begins a transaction and repeats our settings in it, since a pooler may give each one another session.
    pub(super) begin: String,
    /// With the wait for a turn.
    pub latency: Arc<Latency>,
}

/// Whose statement runs. A connection keeps the settings of the last, so that a series of either costs no `SET`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum User {
    Walcache,
    Application,
}

impl User {
    pub fn settings(self, set: &str) -> String {
        let [path, row_security, plans] = match self {
            Self::Walcache => ["pg_catalog", "off", "force_generic_plan"],
            Self::Application => ["DEFAULT", "on", "auto"],
        };
        format!(
            "{set} search_path = {path}; {set} row_security = {row_security}; {set} plan_cache_mode = {plans}"
        )
    }
}

pub(super) struct Pooled {
    session: Session,
    is_applications: AtomicBool,
    /// What `walcache.session()` last said of it, after the epoch under which it did.
    pub description: Mutex<Option<(Arc<str>, Arc<str>)>>,
}

impl Pooled {
    async fn switch_to(&self, user: User) -> Result<()> {
        let wanted = user == User::Application;
        if self.connection.direct && self.is_applications.swap(wanted, Relaxed) != wanted {
            self.execute(&user.settings("SET")).await?;
        }
        Ok(())
    }
}

impl Deref for Pooled {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Pool {
    pub fn new(conninfo: Conninfo, limits: &Limits) -> Result<Self> {
        // The last try begins within the patience, and should end at about the query timeout.
        let patience = limits.query_timeout.saturating_sub(LOCK_TIMEOUT / 2);
        Self::build(conninfo, limits, LOCK_TIMEOUT, patience)
    }

    /// A pool for work that can be put off: a read of a locked table fails almost at once.
    pub fn impatient(conninfo: Conninfo, limits: &Limits) -> Result<Self> {
        Self::build(conninfo, limits, Duration::from_millis(100), Duration::ZERO)
    }

    fn build(
        conninfo: Conninfo,
        limits: &Limits,
        lock_timeout: Duration,
        lock_patience: Duration,
    ) -> Result<Self> {
        let opener = Opener { conninfo, query_timeout: limits.query_timeout, lock_timeout };
        let mut begin = "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY".to_owned();
        for (name, value) in opener.settings() {
            begin += &format!("; SET LOCAL {name} = {}", literal(&value));
        }
        let sessions = managed::Pool::builder(opener).max_size(limits.connections).build();
        Ok(Self {
            sessions: sessions.map_err(|error| Error::usage(error.to_string()))?,
            permits: Semaphore::new(limits.queries.unwrap_or(usize::MAX).min(limits.connections)),
            queue_timeout: limits.queue_timeout,
            lock_patience,
            begin,
            latency: Arc::default(),
        })
    }

    /// Runs one read-only statement. Operators are also looked for in the schemas of `path`.
    pub async fn query(&self, sql: &str, params: Params<'_>, path: &[String]) -> Result<Vec<Row>> {
        let schemas: Vec<_> =
            path.iter().filter(|schema| *schema != "pg_catalog").map(|s| quote(s)).collect();
        let setting =
            (!schemas.is_empty()).then(|| format!("search_path = pg_catalog, {}", schemas.join(", ")));
        let setting = setting.as_deref();
        let work = |pooled: Arc<Pooled>| async move { self.query_on(&pooled, sql, params, setting).await };
        self.with_session(User::Walcache, work).await
    }

    pub(super) async fn with_session<T, F>(&self, user: User, work: impl Fn(Arc<Pooled>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let began = Instant::now();
        let permit = timeout_at(began + self.queue_timeout, self.permits.acquire()).await;
        let _permit =
            permit.map_err(|_| Error::new(Kind::Overloaded, "too many queries are waiting for Postgres"))?;
        loop {
            let mut borrowed = Borrowed(Some(self.sessions.get().await.map_err(|error| match error {
                PoolError::Backend(error) => error,
                other => Error::postgres(other.to_string()),
            })?));
            let Some(session) = &borrowed.0 else { continue };
            let was_idle = Object::metrics(session).recycle_count > 0;
            let (switched, result) = join(session.switch_to(user), work(Arc::clone(session))).await;
            let is_in_doubt = switched.is_err();
            let result = switched.and(result);
            let has_ended = |error: &Error| {
                session.connection.client.is_closed() || GOODBYES.iter().any(|code| error.has_code(code))
            };
            match &result {
                // The server closed it while it lay in the pool. A new connection is never retried.
                Err(error) if was_idle && has_ended(error) => continue,
                // With no answer from Postgres, the statement may still be running.
                Err(error) if error.code.is_none() || is_in_doubt => {}
                _ => borrowed.give_back(),
            }
            self.latency.add(began.elapsed());
            return result;
        }
    }

    async fn query_on(
        &self,
        session: &Session,
        sql: &str,
        params: Params<'_>,
        setting: Option<&str>,
    ) -> Result<Vec<Row>> {
        if session.connection.direct && setting.is_none() {
            return session.query(sql, params).await;
        }
        let mut begin = self.begin.clone();
        if session.connection.endpoint.has_transaction_timeout {
            begin += "; SET LOCAL transaction_timeout = 0";
        }
        if let Some(setting) = setting {
            begin += &format!("; SET LOCAL {setting}");
        }
        // Polled in this order, so the three go out in one round trip.
        let (begun, rows, ended) =
            join3(session.execute(&begin), session.query_unnamed(sql, params), session.execute("COMMIT"))
                .await;
        begun.and(ended).and(rows)
    }
}

impl Query for Pool {
    async fn rows(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        self.query(sql, params, &[]).await
    }
}

/// Closes the connection unless it is given back, since a cancelled statement may still be running on it.
struct Borrowed(Option<Object<Opener>>);

impl Borrowed {
    fn give_back(&mut self) {
        self.0 = None;
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

struct Opener {
    conninfo: Conninfo,
    query_timeout: Duration,
    lock_timeout: Duration,
}

impl Opener {
    fn settings(&self) -> Vec<(&'static str, String)> {
        let own = [
            // A policy must raise an error, not hide a row that would then be cached as absent.
            ("row_security", "off"),
            ("default_transaction_isolation", "read committed"),
            ("default_transaction_read_only", "on"),
            ("plan_cache_mode", "force_generic_plan"),
            ("jit", "off"),
        ];
        let fixed = OUTPUT_SETTINGS.into_iter().chain(own).map(|(name, value)| (name, value.to_owned()));
        let timeouts = [("statement_timeout", self.query_timeout), ("lock_timeout", self.lock_timeout)];
        fixed.chain(timeouts.map(|(name, timeout)| (name, timeout.as_millis().to_string()))).collect()
    }
}

impl managed::Manager for Opener {
    type Type = Arc<Pooled>;
    type Error = Error;

    async fn create(&self) -> Result<Arc<Pooled>> {
        let settings = self.settings();
        let settings = settings.iter().map(|(name, value)| (*name, value.as_str()));
        // Given at the start, our `search_path` would replace the role's as the default, which its own queries need.
        let (later, at_start): (Vec<_>, Vec<_>) = settings.partition(|(name, _)| *name == "search_path");
        // Hiding the future's type keeps an application that spawns a read within the compiler's recursion limit.
        let session =
            Session::new(self.conninfo.connect(&at_start).boxed().await?, self.query_timeout + GRACE);
        for (name, value) in later.into_iter().filter(|_| session.connection.direct) {
            session.execute(&format!("SET {name} = {}", literal(value))).await?;
        }
        Ok(Arc::new(Pooled {
            session,
            is_applications: AtomicBool::new(false),
            description: Mutex::default(),
        }))
    }

    async fn recycle(&self, session: &mut Arc<Pooled>, _: &Metrics) -> RecycleResult<Error> {
        if session.connection.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}
