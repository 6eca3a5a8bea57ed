//! The reader's connections to Redis, and their breaker: after one failure reads do without Redis, at no
//! cost, until a task in the background has a new connection.
//!
//! Writes have a connection of their own. Redis answers one connection in order, so a write that it holds back,
//! as under `CLIENT PAUSE WRITE`, would hold back every read behind it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::future::{OptionFuture, join, join_all};
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{self, Instant, sleep};

use crate::error::{Error, Kind, Result};
use crate::postgres::latency::Latency;
use crate::redis::connect::{Redis, RedisUrl};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often to connect anew while fresh keys are missing: the address may lead to a new primary by now.
const RECONNECT_WHILE_NOT_FRESH: Duration = Duration::from_secs(5);
/// Sparing Postgres a query is worth this long a wait, even if it would answer sooner.
const ALWAYS_WORTH: Duration = Duration::from_millis(20);
/// Redis is slow only if every round trip is for this long. A few may be the process's own fault.
const SLOW_FOR: Duration = Duration::from_secs(2);
/// Replies after which this connection is of no more use. Any other, such as `NOPERM` or `OOM`, fails one command.
const FINAL_CODES: [&str; 7] =
    ["BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED", "NOAUTH", "READONLY"];

pub(super) struct Breaker {
    pub timeout: Duration,
    shared: Arc<Shared>,
    reconnector: AbortHandle,
}

struct Shared {
    url: RedisUrl,
    timeout: Duration,
    postgres: Arc<Latency>,
    reads: Link,
    writes: Link,
    missed_fresh_key: AtomicBool,
    seems_slow: AtomicBool,
    warned: AtomicBool,
}

#[derive(Default)]
struct Link {
    current: ArcSwapOption<Redis>,
    needs_a_look: Notify,
}

impl Breaker {
    pub async fn open(url: RedisUrl, timeout: Duration, postgres: Arc<Latency>) -> Self {
        let (reads, writes, [missed_fresh_key, seems_slow, warned]) = Default::default();
        let shared =
            Arc::new(Shared { url, timeout, postgres, reads, writes, missed_fresh_key, seems_slow, warned });
        let (tried, first_try) = oneshot::channel::<()>();
        let reconnector = tokio::spawn(shared.clone().stay_connected(tried)).abort_handle();
        let breaker = Self { timeout, shared, reconnector };
        let _ = time::timeout(FIRST_WAIT, first_try).await;
        breaker
    }

    pub fn for_reads(&self) -> Option<Arc<Redis>> {
        self.shared.reads.current.load_full()
    }

    pub fn for_writes(&self) -> Option<Arc<Redis>> {
        self.shared.writes.current.load_full()
    }

    pub fn note_missing_fresh_key(&self) {
        self.shared.missed_fresh_key.store(true, Relaxed);
    }

    pub fn note_round_trip(&self, took: Duration) {
        if took > ALWAYS_WORTH && took > self.shared.worth() && !self.shared.seems_slow.swap(true, Relaxed) {
            self.shared.reads.needs_a_look.notify_one();
        }
    }

    /// `redis` is either connection.
    pub fn report(&self, redis: &Arc<Redis>, error: &Error) {
        if error.kind != Kind::Redis || ["TRYAGAIN", "ASK", "OOM"].iter().any(|code| error.has_code(code)) {
            return;
        }
        self.shared.warn_once(error);
        if error.code.as_deref().is_none_or(|code| FINAL_CODES.contains(&code)) {
            for link in [&self.shared.reads, &self.shared.writes] {
                link.current.compare_and_swap(&Some(redis.clone()), None);
                link.needs_a_look.notify_one();
            }
            // Only a write shows that the server has become a replica.
            if error.has_code("READONLY") {
                self.shared.reads.current.store(None);
            }
        }
    }
}

impl Drop for Breaker {
    fn drop(&mut self) {
        self.reconnector.abort();
    }
}

impl Shared {
    fn warn_once(&self, error: &Error) {
        if !self.warned.swap(true, Relaxed) {
            tracing::warn!("reading from Postgres where Redis fails: {error}");
        }
    }

    /// The longest round trip that still pays.
    fn worth(&self) -> Duration {
        ALWAYS_WORTH.max(self.postgres.average())
    }

    async fn connect(&self) -> Result<Arc<Redis>> {
        Redis::connect(&self.url, self.timeout).await.map(Arc::new)
    }

    async fn stay_connected(self: Arc<Self>, tried: oneshot::Sender<()>) {
        let (mut pauses, mut tried) = (pauses(), Some(tried));
        loop {
            // Writes that have failed come back only through `restore_writes`.
            let with_writes = tried.is_some() || self.writes.current.load().is_some();
            let (reads, writes) =
                join(self.connect(), OptionFuture::from(with_writes.then(|| self.connect()))).await;
            if let Ok(redis) = &reads {
                self.writes.current.store(writes.and_then(Result::ok));
                self.admit(redis);
            }
            drop(tried.take());
            let connected = Instant::now();
            match reads {
                Ok(redis) => tokio::select! {
                    () = self.watch(&redis) => {}
                    () = self.restore_writes() => {}
                },
                Err(error) => self.warn_once(&error),
            }
            if connected.elapsed() > CHECK_INTERVAL {
                pauses = self::pauses();
            }
            sleep(pauses.next().unwrap_or(CHECK_INTERVAL)).await;
        }
    }

    fn admit(&self, redis: &Arc<Redis>) {
        if self.reads.current.swap(Some(redis.clone())).is_none() && self.warned.swap(false, Relaxed) {
            tracing::info!("Redis answers again");
        }
    }

    /// Returns once the connection should be replaced.
    async fn watch(&self, redis: &Arc<Redis>) {
        let connected = Instant::now();
        loop {
            let _ = time::timeout(CHECK_INTERVAL, self.reads.needs_a_look.notified()).await;
            let may_be_demoted =
                connected.elapsed() > RECONNECT_WHILE_NOT_FRESH && self.missed_fresh_key.swap(false, Relaxed);
            if may_be_demoted || self.reads.current.load().is_none() || !redis.still_current().await {
                return;
            }
            if self.seems_slow.load(Relaxed) {
                let outcome = self.bypass_while_slow(redis).await;
                self.seems_slow.store(false, Relaxed);
                if outcome.is_err() {
                    return;
                }
            }
        }
    }

    async fn bypass_while_slow(&self, redis: &Arc<Redis>) -> Result<()> {
        // Every user may say `HELLO`.
        let hello = redis::cmd("HELLO");
        let is_slow = async || Ok::<_, Error>(round_trip(redis, &hello).await? > self.worth());
        let began = Instant::now();
        while began.elapsed() < SLOW_FOR {
            if !is_slow().await? {
                return Ok(());
            }
        }
        self.warn_once(&Error::redis("Redis answers more slowly than Postgres"));
        self.reads.current.store(None);
        while is_slow().await? {
            if !redis.still_current().await {
                return Err(Error::redis("it is no longer the primary"));
            }
            sleep(CHECK_INTERVAL / 4).await;
        }
        self.admit(redis);
        Ok(())
    }

    /// Never returns.
    async fn restore_writes(&self) {
        // Redis holds a script back as it does any write, and this one does not exist.
        let mut write = redis::cmd("EVALSHA");
        write.arg("0".repeat(40)).arg(0);
        let mut pauses = pauses();
        loop {
            if self.writes.current.load().is_some() {
                self.writes.needs_a_look.notified().await;
                continue;
            }
            if let Ok(redis) = self.connect().await
                && round_trip(&redis, &write).await.is_ok()
            {
                self.writes.current.store(Some(redis));
            }
            sleep(pauses.next().unwrap_or(CHECK_INTERVAL)).await;
        }
    }
}

/// Until the slowest node has answered, even if with an error.
async fn round_trip(redis: &Redis, command: &redis::Cmd) -> Result<Duration> {
    let began = Instant::now();
    let replies = join_all(redis.nodes().iter().map(|node| node.query::<redis::Value>(command))).await;
    replies
        .into_iter()
        .filter_map(Result::err)
        .find(|error| error.code.is_none())
        .map_or(Ok(began.elapsed()), Err)
}

fn pauses() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_millis(500))
        .with_jitter()
        .without_max_times()
        .build()
}
