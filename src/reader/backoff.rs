//! Stops storing the entries of one statement, or one shape of list, while they keep being outdated before
//! they are read. On a busy table, storing would only add to the cost of each query.
//!
//! It counts changes of the stamps, not entries. One change to a quiet table can outdate thousands of entries
//! that were well worth storing, and they must be replaced.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

const MOST_CHANGES: u32 = 8;
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Backoff {
    /// Since the last hit or pause.
    changes: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_counted: String,
    paused_until: Option<Instant>,
}

impl Backoff {
    pub fn hit(&self) {
        self.changes.store(0, Relaxed);
    }

    /// Called for each query that a miss makes. `outdated_by` is the current stamps, if there was an entry.
    pub fn may_store(&self, outdated_by: Option<&str>, now: Instant) -> bool {
        let mut state = lock(&self.state);
        if state.paused_until.is_some_and(|until| now < until) {
            return false;
        }
        let Some(stamps) = outdated_by.filter(|&stamps| stamps != state.last_counted) else { return true };
        stamps.clone_into(&mut state.last_counted);
        let is_too_busy = self.changes.fetch_add(1, Relaxed) + 1 >= MOST_CHANGES;
        if is_too_busy {
            self.changes.store(0, Relaxed);
            state.paused_until = Some(now + PAUSE);
        }
        !is_too_busy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_eight_changes_with_no_hit_between_pause_storing() {
        let (backoff, now) = (Backoff::default(), Instant::now());
        let after_change = |number: u32, at| backoff.may_store(Some(&number.to_string()), at);
        assert!((0..100).all(|_| backoff.may_store(None, now) && after_change(0, now)));
        assert!((1..7).all(|number| after_change(number, now)));
        backoff.hit();
        assert!((10..17).all(|number| after_change(number, now)));
        assert!(!after_change(17, now));
        assert!((20..100).all(|number| !after_change(number, now + PAUSE / 2)));
        assert!((100..107).all(|number| after_change(number, now + PAUSE)));
    }
}
