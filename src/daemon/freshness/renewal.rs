//! Which probes the stream has passed, and when that is worth writing down.
//!
//! A probe reads Redis's clock and then Postgres's position. Once the checkpoint is past that position, Redis
//! reflects every commit that had finished by that time, so a fresh key may live until that time plus
//! `max_staleness`. Neither Postgres's clock nor ours comes into it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::{Manifest, Options};

const MOST_WAITING: usize = 1024;
/// Spaces renewals out so that they take a small share of Redis's time, however many keys there are.
const PAUSE_PER_KEY: Duration = Duration::from_micros(50);
/// Each bucket after the first takes a script call of its own.
const PAUSE_PER_BUCKET: Duration = Duration::from_millis(2);

/// What freshness needs of a probe.
#[derive(Clone, Debug)]
pub(crate) struct ProbePoint {
    /// A later look at the catalog has a higher number.
    pub number: u64,
    pub began: Instant,
    /// Read before the position. An older reading only makes the fresh keys expire sooner.
    pub clocks: Clocks,
    pub position: Lsn,
}

#[derive(Clone, Debug)]
pub(crate) struct Clocks {
    pub read_at: Instant,
    /// For each Redis node.
    pub millis: Arc<[u64]>,
}

/// The tables with a `max_staleness` of their own are probed and renewed apart, so that the others do not pay for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Group {
    General,
    OwnBound,
}

impl Group {
    pub const ALL: [Self; 2] = [Self::General, Self::OwnBound];

    pub fn of(options: &Options) -> Self {
        if options.max_staleness_ms.is_some() { Self::OwnBound } else { Self::General }
    }

    pub fn tables(self, manifest: &Manifest) -> impl Iterator<Item = &Options> {
        let all = manifest.tables.values().map(|entry| &entry.definition.options);
        all.filter(move |options| Self::of(options) == self)
    }

    /// The lowest that any of its tables has.
    pub fn bound(self, manifest: &Manifest) -> Duration {
        let own = self.tables(manifest).filter_map(|options| options.max_staleness_ms);
        Duration::from_millis(own.fold(manifest.settings.max_staleness_ms, u64::min))
    }
}

/// Of one group of tables.
#[derive(Default)]
pub(crate) struct Renewals {
    /// Several, or a steady lag would count twice against the bound.
    waiting: VecDeque<ProbePoint>,
    passed: Option<ProbePoint>,
    /// The fresh keys lack the position or the clocks of `passed`.
    has_news: bool,
    no_renewal_before: Option<Instant>,
}

impl Renewals {
    pub fn expect(&mut self, point: ProbePoint) {
        if self.waiting.len() == MOST_WAITING {
            self.waiting.pop_back();
        }
        self.waiting.push_back(point);
    }

    /// Whether `checkpoint` passes another probe.
    pub fn advance(&mut self, checkpoint: Lsn) -> bool {
        let before = self.waiting.len();
        let news = |point: &ProbePoint| (point.position, point.clocks.read_at);
        while let Some(point) = self.waiting.pop_front_if(|point| point.position <= checkpoint) {
            self.has_news |= self.passed.as_ref().map(news) != Some(news(&point));
            self.passed = Some(point);
        }
        self.waiting.len() < before
    }

    /// The newest probe that the stream has passed.
    pub fn passed(&self) -> Option<&ProbePoint> {
        self.passed.as_ref()
    }

    pub fn behind_since(&self) -> Option<Instant> {
        self.waiting.front().map(|point| point.began)
    }

    /// When a renewal that had to wait is due.
    pub fn renewal_due(&self) -> Option<Instant> {
        self.no_renewal_before.filter(|_| self.has_news)
    }

    /// Whether to renew the fresh keys now, and notes it if so. `size` gives the number of tables and their bound.
    pub fn renew(&mut self, now: Instant, buckets: usize, size: impl FnOnce() -> (usize, Duration)) -> bool {
        let is_due = self.has_news && self.no_renewal_before.is_none_or(|earliest| now >= earliest);
        if is_due {
            let (tables, bound) = size();
            let pause = PAUSE_PER_KEY.saturating_mul((tables * buckets) as u32)
                + PAUSE_PER_BUCKET * buckets.saturating_sub(1) as u32;
            let pause = pause.min(bound / 4);
            (self.has_news, self.no_renewal_before) = (false, Some(now + pause));
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(start: Instant, millis: u64, position: u64) -> ProbePoint {
        let began = start + Duration::from_millis(millis);
        ProbePoint {
            number: millis,
            began,
            clocks: Clocks { read_at: began, millis: [millis].into() },
            position: Lsn(position),
        }
    }

    #[test]
    fn the_newest_probe_that_the_checkpoint_has_reached_counts() {
        let (mut renewals, start) = (Renewals::default(), Instant::now());
        for (millis, position) in [(1, 10), (2, 20), (3, 30)] {
            renewals.expect(point(start, millis, position));
        }
        assert!(!renewals.advance(Lsn(9)) && renewals.passed.is_none());
        assert!(renewals.advance(Lsn(29)));
        assert_eq!(*renewals.passed.unwrap().clocks.millis, [2]);
    }

    #[test]
    fn only_news_is_renewed_and_many_keys_wait_their_turn() {
        let size = || (1000, Duration::from_secs(30));
        let (mut renewals, start) = (Renewals::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let due = [(0, 0, 10), (200, 0, 10), (400, 0, 20), (600, 600, 20), (610, 600, 30)].map(
            |(now, clock, position)| {
                renewals.expect(point(start, clock, position));
                renewals.advance(Lsn(position)) && renewals.renew(at(now), 1, size)
            },
        );
        assert_eq!(due, [true, false, true, true, false]);
        assert_eq!(renewals.renewal_due(), Some(at(650)));
        assert!(renewals.renew(at(650), 1, size) && renewals.renewal_due().is_none());
    }
}
