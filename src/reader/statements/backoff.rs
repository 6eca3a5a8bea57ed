//! Leaves the cache out for a statement whose entries go unread, since it would only add to the cost of each query.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

const MOST_UNREAD: u32 = 64;
const READS_PER_TRIAL: u32 = 16;
const REMEMBERED_VALUES: usize = 1024;
const MOST_CHANGES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(super) struct Backoff {
    /// Spares a statement that hits the lock.
    has_missed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    since_hit: SinceHit,
    /// A few bits of each of the last values that missed.
    values: VecDeque<u32>,
    last_counted: u64,
}

#[derive(Default)]
struct SinceHit {
    stored: u32,
    skipped: u32,
    changes: u32,
    pause: Duration,
    paused_until: Option<Instant>,
}

impl Backoff {
    pub fn hit(&self) {
        if self.has_missed.load(Relaxed) {
            let mut state = lock(&self.state);
            state.since_hit = SinceHit::default();
            self.has_missed.store(false, Relaxed);
        }
    }

    /// Its entries have kept being outdated.
    pub fn is_paused(&self, now: Instant) -> bool {
        self.has_missed.load(Relaxed)
            && lock(&self.state).since_hit.paused_until.is_some_and(|until| now < until)
    }

    /// Whether to look in Redis for the entry of these values, and to store one.
    pub fn admits(&self, values_hash: u64) -> bool {
        let State { since_hit, values, .. } = &mut *lock(&self.state);
        let is_worth_a_try = since_hit.stored < MOST_UNREAD || values.contains(&(values_hash as u32));
        if values.len() == REMEMBERED_VALUES {
            values.pop_front();
        }
        values.push_back(values_hash as u32);
        is_worth_a_try || {
            since_hit.skipped = (since_hit.skipped + 1) % READS_PER_TRIAL;
            since_hit.skipped == 0
        }
    }

    pub fn stored(&self) {
        let State { since_hit, .. } = &mut *lock(&self.state);
        since_hit.stored = since_hit.stored.saturating_add(1);
        self.has_missed.store(true, Relaxed);
    }

    /// `stamps` stands for the present ones. One change to a quiet table can outdate thousands of entries that were
    /// well worth storing, so it is changes that count.
    pub fn outdated(&self, stamps: u64, now: Instant) {
        let State { since_hit, last_counted, .. } = &mut *lock(&self.state);
        if std::mem::replace(last_counted, stamps) == stamps {
            return;
        }
        self.has_missed.store(true, Relaxed);
        since_hit.changes += 1;
        if since_hit.changes == MOST_CHANGES {
            since_hit.changes = 0;
            since_hit.pause = (since_hit.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            since_hit.paused_until = Some(now + since_hit.pause);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_never_repeat_get_one_trial_in_sixteen() {
        let backoff = Backoff::default();
        let stores = |value: &u64| backoff.admits(*value).then(|| backoff.stored()).is_some();
        assert_eq!((0..64).filter(stores).count(), 64);
        assert_eq!((100..1700).filter(stores).count(), 100);
        assert!(stores(&1000) && !stores(&0), "only the last values are remembered");
        backoff.hit();
        assert_eq!((2000..2064).filter(stores).count(), 64);
    }

    #[test]
    fn eight_changes_with_no_hit_between_pause_it_for_ever_longer() {
        let (backoff, mut now) = (Backoff::default(), Instant::now());
        (0..100).for_each(|_| backoff.outdated(1, now));
        (2..8).for_each(|stamps| backoff.outdated(stamps, now));
        backoff.hit();
        for seconds in [1, 2, 4, 8, 8] {
            (10..17).for_each(|stamps| backoff.outdated(stamps, now));
            assert!(!backoff.is_paused(now));
            backoff.outdated(17, now);
            now += Duration::from_secs(seconds);
            assert!(backoff.is_paused(now - Duration::from_millis(1)) && !backoff.is_paused(now));
        }
    }
}
