//! Spaces sweeps out. Each one scans all of Redis, so a table that is truncated every second would otherwise
//! keep it scanning all the time.

use std::time::Duration;

use tokio::time::Instant;

/// Sweeps take at most one part in this many of the time.
const SHARE: u32 = 5;

/// Each sweep books [`SHARE`] times its own length. One migration often needs two sweeps in a row, so a sweep waits
/// only for the time that was booked before the last one.
#[derive(Default)]
pub(super) struct SweepPace {
    booked_until: Option<Instant>,
    next_at: Option<Instant>,
}

impl SweepPace {
    pub fn allows(&self, now: Instant) -> bool {
        self.next_at.is_none_or(|next_at| next_at <= now)
    }

    pub fn record(&mut self, ended: Instant, took: Duration) {
        self.next_at = self.booked_until;
        let began = ended.checked_sub(took).unwrap_or(ended);
        self.booked_until = Some(self.booked_until.map_or(began, |booked| booked.max(began)) + took * SHARE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The seconds at which sweeps of one second begin, if one is wanted at each of `wanted`.
    fn starts(wanted: impl Iterator<Item = u32>) -> Vec<u32> {
        let (mut pace, zero) = (SweepPace::default(), Instant::now());
        let begins = |second: &u32| {
            let now = zero + SECOND * *second;
            pace.allows(now).then(|| pace.record(now + SECOND, SECOND)).is_some()
        };
        wanted.filter(begins).collect()
    }

    #[test]
    fn two_may_follow_at_once_and_then_they_take_a_fifth_of_the_time() {
        assert_eq!(starts(0..21), [0, 1, 5, 10, 15, 20]);
    }

    #[test]
    fn a_quiet_spell_saves_up_no_more_than_that() {
        assert_eq!(starts((0..2).chain(100..111)), [0, 1, 100, 101, 105, 110]);
    }
}
