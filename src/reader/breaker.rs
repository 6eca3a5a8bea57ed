//! The reader's connection to Redis, and its breaker: after one failure reads do without Redis, at no
//! cost, until a task in the background has a new connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{self, Instant, sleep};

use crate::error::{Error, Kind};
use crate::redis::connect::{Redis, RedisUrl};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often to connect anew while fresh keys are missing: the address may lead to a new primary by now.
const RECONNECT_WHILE_NOT_FRESH: Duration = Duration::from_secs(5);
/// Replies after which this connection is of no more use. Any other, such as `NOPERM` or `OOM`, fails one command.
const FINAL_CODES: [&str; 7] =
    ["BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED", "NOAUTH", "READONLY"];

pub(super) struct Breaker {
    pub timeout: Duration,
    shared: Arc<Shared>,
    reconnector: AbortHandle,
}

#[derive(Default)]
struct Shared {
    current: ArcSwapOption<Redis>,
    broken: Notify,
    missed_fresh_key: AtomicBool,
    warned: AtomicBool,
}

impl Breaker {
    pub async fn open(url: RedisUrl, timeout: Duration) -> Self {
        let shared = Arc::new(Shared::default());
        let (tried, first_try) = oneshot::channel::<()>();
        let reconnector = tokio::spawn(stay_connected(shared.clone(), url, timeout, tried)).abort_handle();
        let breaker = Self { timeout, shared, reconnector };
        let _ = time::timeout(FIRST_WAIT, first_try).await;
        breaker
    }

    pub fn redis(&self) -> Option<Arc<Redis>> {
        self.shared.current.load_full()
    }

    pub fn note_missing_fresh_key(&self) {
        self.shared.missed_fresh_key.store(true, Relaxed);
    }

    pub fn report(&self, redis: &Arc<Redis>, error: &Error) {
        if error.kind != Kind::Redis
            || error.has_code("TRYAGAIN")
            || error.has_code("ASK")
            || error.has_code("OOM")
        {
            return;
        }
        self.shared.warn_once(error);
        if error.code.as_deref().is_none_or(|code| FINAL_CODES.contains(&code)) {
            self.shared.current.compare_and_swap(&Some(redis.clone()), None);
            self.shared.broken.notify_one();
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

    /// Returns once the connection should be replaced.
    async fn watch(&self, redis: &Redis) {
        let connected = Instant::now();
        loop {
            let _ = time::timeout(CHECK_INTERVAL, self.broken.notified()).await;
            let may_be_demoted =
                connected.elapsed() > RECONNECT_WHILE_NOT_FRESH && self.missed_fresh_key.swap(false, Relaxed);
            if may_be_demoted || self.current.load().is_none() || !redis.still_current().await {
                return;
            }
        }
    }
}

async fn stay_connected(shared: Arc<Shared>, url: RedisUrl, timeout: Duration, tried: oneshot::Sender<()>) {
    let schedule = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_millis(500))
        .with_jitter()
        .without_max_times();
    let mut pauses = schedule.build();
    let mut tried = Some(tried);
    loop {
        let attempt = Redis::connect(&url, timeout).await.map(Arc::new);
        if let Ok(redis) = &attempt
            && shared.current.swap(Some(redis.clone())).is_none()
            && shared.warned.swap(false, Relaxed)
        {
            tracing::info!("Redis answers again");
        }
        drop(tried.take());
        let connected = Instant::now();
        match attempt {
            Ok(redis) => shared.watch(&redis).await,
            Err(error) => shared.warn_once(&error),
        }
        if connected.elapsed() > CHECK_INTERVAL {
            pauses = schedule.build();
        }
        sleep(pauses.next().unwrap_or(CHECK_INTERVAL)).await;
    }
}
