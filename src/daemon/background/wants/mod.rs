//! Listens for wants. It fills the rows and lookups that readers have missed, and hands the other wants on.
//!
//! A want is untrusted text, and may be lost. It can only name what the manifest lists, and is answered by the
//! same fills as any miss. One half of this task listens and queues, the other answers, and neither can fail
//! the leader's term.

mod answer;
mod queue;
mod want;

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout_at};

use self::answer::Answerer;
use self::queue::Queue;
use self::want::Want;
use crate::daemon::context::Context;
use crate::daemon::freshness::probe::{Probe, Signals};
use crate::daemon::observe::wants::Outcome;
use crate::error::Result;
use crate::lock;
use crate::protocol::key::InternalKeys;
use crate::protocol::want::LARGEST;
use crate::redis::connect::{DENIED, Message, Redis, Subscription};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// The listener lets the stream run after about this many bytes of wants.
const BYTES_PER_TURN: usize = 8 << 10;
/// What even an empty message counts for in a turn.
const MESSAGE_OVERHEAD: usize = 256;

pub(crate) async fn run(
    context: Arc<Context>,
    redis: Redis,
    probes: watch::Receiver<Probe>,
    signals: Arc<Signals>,
) -> Result<()> {
    let answerer = Answerer::new(&context, &redis)?;
    let (queue, arrived) = Default::default();
    let wants = Wants { context: &context, redis: &redis, probes, signals, queue, arrived };
    tokio::join!(wants.listen(), wants.answer(answerer));
    Ok(())
}

struct Wants<'a> {
    context: &'a Context,
    redis: &'a Redis,
    probes: watch::Receiver<Probe>,
    signals: Arc<Signals>,
    queue: Mutex<Queue>,
    arrived: Notify,
}

impl Wants<'_> {
    async fn listen(&self) {
        let (mut pause, mut was_denied) = (FIRST_RETRY, false);
        loop {
            let began = Instant::now();
            let Err(error) = self.subscribe().await;
            let is_denied = error.has_code(DENIED);
            if !is_denied {
                self.context.log_retry("listening for wants", &error);
            } else if !was_denied {
                // Not counted as an error, since an installation that only reads rows from Rust loses nothing.
                tracing::warn!(
                    "no list or query is cached, and misses in Python and Node are not filled, because {error}"
                );
            }
            pause = if began.elapsed() > LAST_RETRY { FIRST_RETRY } else { LAST_RETRY.min(2 * pause) };
            was_denied = is_denied;
            sleep(pause).await;
        }
    }

    async fn subscribe(&self) -> Result<Infallible> {
        let channel = InternalKeys::new(&self.probes.borrow().manifest.settings.prefix).want_channel();
        let node = &self.redis.nodes()[fastrand::usize(..self.redis.nodes().len())];
        let mut subscription =
            Subscription::open(node, &self.context.config.redis, &channel, LARGEST as u64).await?;
        let _listening = self.context.metrics.wants.listening();
        let mut turn = 0;
        loop {
            match subscription.next().await? {
                Message::Whole(text) => {
                    self.accept(&text);
                    turn += text.len() + MESSAGE_OVERHEAD;
                }
                Message::TooLarge => {
                    self.context.metrics.wants.count(Outcome::TooLarge, 1);
                    turn = BYTES_PER_TURN;
                }
            }
            // The stream shares this thread, and in a flood the socket never runs dry.
            if turn >= BYTES_PER_TURN {
                turn = 0;
                yield_now().await;
            }
        }
    }

    fn accept(&self, text: &[u8]) {
        let (meters, probe) = (&self.context.metrics.wants, self.probes.borrow());
        match Want::parse(text, &probe.manifest) {
            None => meters.count(Outcome::Invalid, 1),
            Some(Want::Rows { keys, .. }) if !probe.manifest.settings.wants => {
                meters.count(Outcome::Skipped, keys.len())
            }
            Some(Want::Rows { lane, keys, invalid }) => {
                meters.count(Outcome::Invalid, invalid);
                lock(&self.queue).push(lane, keys, |outcome| meters.count(outcome, 1));
                self.arrived.notify_one();
            }
            Some(Want::Plan(want)) => {
                if let Err(outcome) = self.context.plans.want(want, &probe.manifest) {
                    meters.count(outcome, 1);
                }
            }
            Some(Want::Probe(position)) => {
                self.signals.awaited.fetch_max(position.0, Relaxed);
                self.signals.wanted.notify_one();
            }
            Some(Want::Counts(all)) => {
                for counts in all {
                    self.context.plans.count(counts, &probe, &self.context.metrics.statements);
                }
            }
        }
    }

    async fn answer(&self, mut answerer: Answerer<'_>) {
        loop {
            let taken = lock(&self.queue).take(Instant::now());
            match taken {
                Ok((lane, items)) => {
                    let began = Instant::now();
                    if !answerer.answer(&lane, &items).await {
                        lock(&self.queue).rest(lane, began, Instant::now());
                    }
                    // A batch that needed neither server has not let the stream run.
                    yield_now().await;
                }
                Err(Some(rested)) => _ = timeout_at(rested, self.arrived.notified()).await,
                Err(None) => self.arrived.notified().await,
            }
        }
    }
}
