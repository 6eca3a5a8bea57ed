//! Stops storing the entries of one statement, or one shape of list, while they keep being outdated before
//! they are read. On a busy table, storing would only add to the cost of each query.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

const MOST_OUTDATED: u32 = 8;
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Backoff {
    /// Since the last hit or pause.
    outdated: AtomicU32,
    paused_until: Mutex<Option<Instant>>,
}

impl Backoff {
    pub fn hit(&self) {
        self.outdated.store(0, Relaxed);
    }

    /// Called once for each query that a miss makes. `was_outdated` is false if there was no entry at all.
    pub fn may_store(&self, was_outdated: bool, now: Instant) -> bool {
        let mut paused_until = lock(&self.paused_until);
        if paused_until.is_some_and(|until| now < until) {
            return false;
        }
        if was_outdated && self.outdated.fetch_add(1, Relaxed) + 1 >= MOST_OUTDATED {
            self.outdated.store(0, Relaxed);
            *paused_until = Some(now + PAUSE);
            return false;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_eight_outdated_entries_with_no_hit_between_pause_storing() {
        let (backoff, now) = (Backoff::default(), Instant::now());
        assert!((0..100).all(|_| backoff.may_store(false, now)));
        assert!((0..7).all(|_| backoff.may_store(true, now)));
        backoff.hit();
        assert!((0..7).all(|_| backoff.may_store(true, now)));
        assert!(!backoff.may_store(true, now));
        assert!((0..100).all(|_| !backoff.may_store(true, now + PAUSE / 2)));
        assert!((0..7).all(|_| backoff.may_store(true, now + PAUSE)));
    }
}
