//! Whether the daemon is ready, how long ago it last renewed the fresh keys, and each table's condition.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::condition::{Condition, Facts};
use crate::lock;
use crate::protocol::cached_table::CachedTable;

/// A standby is ready for this long after it last saw another daemon hold the slot.
const STANDBY_READINESS: Duration = Duration::from_secs(2);

/// A table, and when its fresh key expires. The leader may be stuck by then, so its condition is worked out on demand.
type Shown = (Arc<CachedTable>, Facts, Option<Instant>);

pub(crate) struct Health(Mutex<Record>);

struct Record {
    fresh_at: Instant,
    ready_until: Option<Instant>,
    has_served_all: bool,
    tables: Vec<Shown>,
    /// New tables that have no entry in the manifest yet.
    waiting: Vec<String>,
}

fn condition((_, facts, fresh_until): &Shown, now: Instant) -> Condition {
    facts.condition(fresh_until.is_some_and(|until| now < until))
}

impl Health {
    pub fn new() -> Self {
        let (fresh_at, tables, waiting) = (Instant::now(), Vec::new(), Vec::new());
        Self(Mutex::new(Record { fresh_at, ready_until: None, has_served_all: false, tables, waiting }))
    }

    /// `passed` is when the newest probe that the stream has passed began.
    pub fn lead(&self, tables: Vec<Shown>, passed: Option<Instant>, max_staleness: Duration) {
        let (mut record, now) = (lock(&self.0), Instant::now());
        if let Some(began) = passed {
            record.fresh_at = began;
            record.has_served_all |= tables
                .iter()
                .all(|table| table.1.is_set_aside() || condition(table, now) == Condition::Serving);
            if record.has_served_all {
                record.ready_until = Some(began + max_staleness);
            }
        }
        record.tables = tables;
    }

    pub fn stop_leading(&self) {
        lock(&self.0).tables.clear();
    }

    pub fn wait_for(&self, tables: Vec<String>) {
        lock(&self.0).waiting = tables;
    }

    pub fn stand_by(&self) {
        let mut record = lock(&self.0);
        record.fresh_at = Instant::now();
        record.ready_until = Some(record.fresh_at + STANDBY_READINESS);
    }

    /// When the last probe passed began, or another daemon was last seen to lead.
    pub fn fresh_at(&self) -> Instant {
        lock(&self.0).fresh_at
    }

    pub fn is_ready(&self) -> bool {
        lock(&self.0).ready_until.is_some_and(|until| Instant::now() < until)
    }

    /// Of the tables that this daemon leads or waits for.
    pub fn conditions(&self) -> HashMap<String, Condition> {
        let (record, now) = (lock(&self.0), Instant::now());
        let waiting = record.waiting.iter().map(|label| (label.clone(), Condition::Suspended));
        waiting
            .chain(record.tables.iter().map(|table| (table.0.label.clone(), condition(table, now))))
            .collect()
    }
}
