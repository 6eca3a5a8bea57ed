//! Which probes the stream has passed, and when that is worth writing down.
//!
//! A probe reads Redis's clock and then Postgres's position. Once the checkpoint is past that position, Redis
//! reflects every commit that had finished by that time, so a fresh key may live until that time plus
//! `max_staleness`. Neither Postgres's clock nor ours comes into it.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::lsn::Lsn;

const MOST_WAITING: usize = 1024;
/// Spaces renewals out so that they take a small share of Redis's time, however many keys there are.
const PAUSE_PER_KEY: Duration = Duration::from_micros(50);

/// What freshness needs of a probe.
#[derive(Clone, Debug)]
pub(crate) struct Mark {
    /// Later probes have higher numbers.
    pub number: u64,
    pub began: Instant,
    /// In milliseconds, for each Redis node.
    pub clocks: Vec<u64>,
    pub position: Lsn,
}

#[derive(Default)]
pub(crate) struct Freshness {
    /// Several, or a steady lag would count twice against the bound.
    waiting: VecDeque<Mark>,
    pub passed: Option<Mark>,
    renewed: Option<(Instant, Lsn)>,
}

impl Freshness {
    pub fn expect(&mut self, mark: Mark) {
        if self.waiting.len() == MOST_WAITING {
            self.waiting.pop_back();
        }
        self.waiting.push_back(mark);
    }

    /// Whether `checkpoint` passes another probe.
    pub fn advance(&mut self, checkpoint: Lsn) -> bool {
        let before = self.waiting.len();
        while let Some(mark) = self.waiting.pop_front_if(|mark| mark.position <= checkpoint) {
            self.passed = Some(mark);
        }
        self.waiting.len() < before
    }

    pub fn behind_since(&self) -> Option<Instant> {
        self.waiting.front().map(|mark| mark.began)
    }

    /// Whether to renew all the `keys` fresh keys from the last probe passed, and notes it if so. Tokens
    /// wait for a new position, so that is written soon; a new expiry alone can wait.
    pub fn renew(&mut self, keys: usize, max_staleness: Duration) -> bool {
        let Some(passed) = &self.passed else { return false };
        let busy = PAUSE_PER_KEY.saturating_mul(keys as u32).min(max_staleness / 4);
        let idle = (max_staleness / 8).min(Duration::from_secs(1)).max(busy);
        let due = self.renewed.is_none_or(|(at, position)| {
            passed.began >= at + if position == passed.position { idle } else { busy }
        });
        if due {
            self.renewed = Some((passed.began, passed.position));
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(start: Instant, millis: u64, position: u64) -> Mark {
        Mark {
            number: millis,
            began: start + Duration::from_millis(millis),
            clocks: vec![millis],
            position: Lsn(position),
        }
    }

    #[test]
    fn the_newest_probe_that_the_checkpoint_has_reached_counts() {
        let (mut freshness, start) = (Freshness::default(), Instant::now());
        for (millis, position) in [(1, 10), (2, 20), (3, 30)] {
            freshness.expect(mark(start, millis, position));
        }
        assert!(!freshness.advance(Lsn(9)) && freshness.passed.is_none());
        assert!(freshness.advance(Lsn(29)));
        assert_eq!(freshness.passed.unwrap().clocks, [2]);
    }

    #[test]
    fn an_idle_database_is_renewed_less_often() {
        let (mut freshness, start) = (Freshness::default(), Instant::now());
        let renewals = [(0, 10), (200, 10), (400, 20), (600, 20), (1400, 20)].map(|(millis, position)| {
            freshness.expect(mark(start, millis, position));
            freshness.advance(Lsn(position)) && freshness.renew(1, Duration::from_secs(30))
        });
        assert_eq!(renewals, [true, false, true, false, true]);
    }
}
