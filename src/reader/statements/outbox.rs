//! Sends entries and wants to Redis in the background, so that no read waits for a write. Any may be lost.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use super::counts::reports;
use super::flights::Lead;
use super::installation::{Keyspace, Reached};
use super::statement::StatementState;
use crate::lock;
use crate::protocol::key::TaggedKey;

const MOST_BYTES: u32 = 16 << 20;
const OVERHEAD: usize = 256;
const MOST_AT_ONCE: usize = 256;
const BETWEEN_REPORTS: Duration = Duration::from_secs(5);
const MOST_REPORTED: usize = 1000;

pub(super) enum Letter {
    /// Until Redis has the entry, other reads find it through the miss that made it.
    Entry {
        key: TaggedKey,
        value: Vec<u8>,
        ttl_ms: u64,
        _lead: Option<Lead>,
    },
    Want(Vec<u8>),
}

type Listed = Arc<Mutex<Vec<Arc<StatementState>>>>;

pub(super) struct Outbox {
    queue: mpsc::UnboundedSender<(Letter, OwnedSemaphorePermit)>,
    /// Bounds the queue.
    bytes: Arc<Semaphore>,
    /// The statements that have been read since the last report.
    listed: Listed,
}

impl Outbox {
    pub fn start(keyspace: Keyspace) -> Self {
        let (queue, letters) = mpsc::unbounded_channel();
        let listed = Listed::default();
        tokio::spawn(run(keyspace, letters, listed.clone()));
        Self { queue, bytes: Arc::new(Semaphore::new(MOST_BYTES as usize)), listed }
    }

    pub fn post(&self, letter: Letter) {
        let (Letter::Entry { value: body, .. } | Letter::Want(body)) = &letter;
        let size = (body.len() + OVERHEAD).min(MOST_BYTES as usize) as u32;
        if let Ok(room) = self.bytes.clone().try_acquire_many_owned(size) {
            let _ = self.queue.send((letter, room));
        }
    }

    /// Puts the statement's counts into the next report, if that has room.
    pub fn list(&self, state: &Arc<StatementState>) {
        if !state.tally.is_listed.load(Relaxed) {
            let mut listed = lock(&self.listed);
            if listed.len() < MOST_REPORTED && !state.tally.is_listed.swap(true, Relaxed) {
                listed.push(state.clone());
            }
        }
    }

    /// Returns once all that was posted has been sent.
    pub async fn drain(&self, patience: Duration) {
        let _ = timeout(patience, self.bytes.acquire_many(MOST_BYTES)).await;
    }
}

async fn run(
    keyspace: Keyspace,
    mut letters: mpsc::UnboundedReceiver<(Letter, OwnedSemaphorePermit)>,
    listed: Listed,
) {
    let mut report = interval_at(Instant::now() + BETWEEN_REPORTS, BETWEEN_REPORTS);
    report.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let mut batch = Vec::new();
        tokio::select! {
            count = letters.recv_many(&mut batch, MOST_AT_ONCE) => match count {
                0 => return,
                _ => send(&keyspace, batch.iter().map(|(letter, _)| letter).collect()).await,
            },
            _ = report.tick() => {
                let states = std::mem::take(&mut *lock(&listed));
                let counts: Vec<_> = states.iter().map(|state| state.tally.take(&state.want)).collect();
                let wants: Vec<_> = reports(&counts).into_iter().map(Letter::Want).collect();
                send(&keyspace, wants.iter().collect()).await;
            }
        }
    }
}

async fn send(keyspace: &Keyspace, letters: Vec<&Letter>) {
    if !letters.is_empty()
        && let Some(reached) = keyspace.for_writes()
    {
        join_all(letters.into_iter().map(|letter| send_one(&reached, letter))).await;
    }
}

/// An entry needs no lease: if it replaces a newer one, the next read finds it outdated.
async fn send_one(Reached { connected, installation, home }: &Reached<'_>, letter: &Letter) {
    let mut command = redis::Cmd::new();
    let bucket = match letter {
        Letter::Entry { key, value, ttl_ms, .. } => {
            command.arg("SET").arg(&key.key[..]).arg(&value[..]).arg("PX").arg(ttl_ms);
            key.bucket
        }
        Letter::Want(json) => {
            command.arg("PUBLISH").arg(installation.keys.want_channel()).arg(&json[..]);
            *home
        }
    };
    connected.survive(connected.redis.node(bucket).query::<()>(&command).await);
}
