//! The statements that readers have met: what each one's plan needs, and what came of its reads.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::daemon::tracked::TrackedColumns;
use crate::protocol::plan::Refusal;
use crate::protocol::want::{Counts, PlanWant};

const MOST_PLANS: usize = 10_000;
const MOST_BYTES: usize = 32 << 20;
/// About what a record costs beyond its texts, with its counts.
const OVERHEAD: usize = 1024;
/// A plan that nobody has reported using for this long is dropped, and with it the columns that it tracks.
pub(super) const LIFETIME: Duration = Duration::from_secs(3600);

/// What the daemon remembers of a plan.
#[derive(Clone, Default)]
pub(super) struct PlanNote {
    pub catalog: String,
    /// Tables and columns.
    pub tracked: Vec<(String, String)>,
    pub refusal: Option<Refusal>,
    /// The tables that it reads and that are not configured.
    pub unmanaged: Vec<String>,
    /// Of the plan in Redis.
    pub bytes: usize,
}

pub(super) struct Record {
    pub counts: Counts,
    pub plan: PlanNote,
    used_at: Instant,
}

/// By the plan's key.
#[derive(Default)]
pub(crate) struct Registry {
    records: HashMap<String, Record>,
    bytes: usize,
}

pub(super) fn size(want: &PlanWant) -> usize {
    OVERHEAD + want.statement.len() + want.schemas.iter().map(|schema| 32 + schema.len()).sum::<usize>()
}

impl Record {
    pub fn reads(&self) -> u64 {
        self.counts.misses.values().fold(self.counts.hits, |sum, &misses| sum.saturating_add(misses))
    }

    fn size(&self) -> usize {
        size(&self.counts.of) + self.plan.bytes
    }
}

impl Registry {
    fn record(&mut self, key: &str, want: &PlanWant, now: Instant) -> &mut Record {
        let record = self.records.entry(key.to_owned()).or_insert_with(|| {
            self.bytes += size(want);
            let counts = Counts { of: want.clone(), ..Counts::default() };
            Record { counts, plan: PlanNote::default(), used_at: now }
        });
        record.used_at = now;
        record
    }

    pub(super) fn planned(&mut self, key: &str, want: &PlanWant, plan: PlanNote, now: Instant) {
        self.bytes += plan.bytes;
        self.bytes -= std::mem::replace(&mut self.record(key, want, now).plan, plan).bytes;
    }

    /// Adds to a statement's counts, and gives its plan. `None` if there is no room for another statement.
    pub(super) fn count(&mut self, key: &str, counts: &Counts, now: Instant) -> Option<&PlanNote> {
        if self.is_full() && !self.records.contains_key(key) {
            return None;
        }
        let Record { counts: total, plan, .. } = self.record(key, &counts.of, now);
        total.hits = total.hits.saturating_add(counts.hits);
        total.postgres_ms += counts.postgres_ms;
        for (totals, more) in
            [(&mut total.misses, &counts.misses), (&mut total.outdated_by, &counts.outdated_by)]
        {
            for (name, &count) in more {
                let total = totals.entry(name.clone()).or_default();
                *total = total.saturating_add(count);
            }
        }
        Some(plan)
    }

    pub(super) fn is_full(&self) -> bool {
        self.records.len() >= MOST_PLANS || self.bytes >= MOST_BYTES
    }

    /// Drops the statements that are no longer used, and if it is full the least used tenth. Gives their keys.
    pub(super) fn evict(&mut self, now: Instant) -> Vec<String> {
        let mut evicted: Vec<_> =
            self.records.extract_if(|_, record| record.used_at + LIFETIME < now).collect();
        self.bytes -= evicted.iter().map(|(_, record)| record.size()).sum::<usize>();
        if self.is_full() {
            let mut by_use: Vec<_> =
                self.records.iter().map(|(key, r)| (r.reads(), r.used_at, key.clone())).collect();
            by_use.sort_unstable();
            for (_, _, key) in by_use {
                if self.records.len() <= MOST_PLANS / 10 * 9 && self.bytes <= MOST_BYTES / 10 * 9 {
                    break;
                }
                evicted.extend(
                    self.records.remove_entry(&key).inspect(|(_, record)| self.bytes -= record.size()),
                );
            }
        }
        evicted.into_iter().map(|(key, _)| key).collect()
    }

    /// What the plans of this catalog epoch need. Of `now`, those come first, so that none loses its place.
    pub(super) fn tracked(&self, catalog: &str, now: &TrackedColumns) -> TrackedColumns {
        let plans = self.records.values().map(|record| &record.plan).filter(|plan| plan.catalog == catalog);
        let mut tracked = TrackedColumns::default();
        for (table, column) in plans.flat_map(|plan| &plan.tracked) {
            if now.has_room_for(table, column) {
                tracked.add(table, column);
            }
        }
        tracked
    }

    pub(super) fn records(&self) -> impl ExactSizeIterator<Item = &Record> {
        self.records.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn want(text: &str) -> PlanWant {
        PlanWant { statement: text.into(), schemas: Vec::new() }
    }

    #[test]
    fn a_flood_of_new_texts_is_bounded_and_leaves_what_is_used() {
        let (mut registry, now) = (Registry::default(), Instant::now());
        registry.count("used", &Counts { of: want("used"), hits: 1, ..Counts::default() }, now);
        for (texts, length) in [(3 * MOST_PLANS, 1), (2000, 60_000)] {
            for number in 0..texts {
                registry.planned(
                    &format!("{length} {number}"),
                    &want(&"x".repeat(length)),
                    PlanNote::default(),
                    now,
                );
                if registry.is_full() {
                    registry.evict(now);
                }
                assert!(!registry.is_full());
            }
        }
        assert!(registry.records.contains_key("used"));
        assert_eq!(registry.bytes, registry.records().map(Record::size).sum::<usize>());
    }

    #[test]
    fn a_column_is_tracked_while_a_current_plan_needs_it() {
        let (mut registry, now, none) = (Registry::default(), Instant::now(), TrackedColumns::default());
        let plan =
            PlanNote { catalog: "a".into(), tracked: vec![("t".into(), "g".into())], ..PlanNote::default() };
        registry.planned("key", &want("text"), plan, now);
        assert_ne!(registry.tracked("a", &none), none);
        assert_eq!(registry.tracked("b", &none), none);
        assert_eq!(registry.evict(now + 2 * LIFETIME), ["key"]);
        assert_eq!(registry.tracked("a", &none), none);
    }
}
