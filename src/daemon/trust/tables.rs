//! The tables as this daemon has them, and what Redis must be told about them.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use tokio::time::Instant;

use crate::admin::manifest_diff::cause;
use crate::admin::store::json;
use crate::cached_table::CachedTable;
use crate::daemon::observe::metrics::{Metrics, TableMeters};
use crate::daemon::stream::writer::Bulletin;
use crate::daemon::trust::freshness::Mark;
use crate::daemon::trust::suspension::Standing;
use crate::fresh_value::FreshValue;
use crate::lsn::Lsn;
use crate::manifest::{Definition, Manifest};
use crate::redis::state::{State, TABLE_FIELD, TableRecord};

pub(crate) struct Table {
    pub cached_table: Arc<CachedTable>,
    pub standing: Standing,
    pub meters: TableMeters,
    /// It is to be warmed.
    pub cold: bool,
    /// Part of a transaction is in Redis, so a row there may be a version that was never committed.
    pub torn: bool,
    /// It has left the manifest. Its number stays, since gathered writes refer to it.
    removed: bool,
    /// What the state key says, if that is known.
    recorded: Option<TableRecord>,
    /// Whether we last set or deleted its fresh keys, if we have done either.
    vouched: Option<bool>,
}

impl Table {
    pub fn definition(&self) -> &Definition {
        &self.cached_table.entry.definition
    }

    pub fn is_served(&self) -> bool {
        self.vouched == Some(true)
    }

    /// Whether only a person, or the mending of the publication, can have it served.
    fn is_set_aside(&self) -> bool {
        self.removed || self.cached_table.entry.paused || self.definition().problem.is_some()
    }

    fn record(&self) -> Option<TableRecord> {
        let entry = &self.cached_table.entry;
        let suspended = self.standing.cause().map(str::to_owned);
        (!self.removed).then_some(TableRecord {
            version: entry.version,
            suspended,
            paused: entry.paused,
            cold: self.cold,
        })
    }
}

pub(crate) struct Tables {
    list: Vec<Table>,
    numbers: HashMap<String, usize>,
    metrics: Arc<Metrics>,
    /// Something has changed that Redis may need to be told.
    pub changed: bool,
    /// A suspension waits for probes, so the next should come soon.
    pub wants_probe: bool,
}

impl Tables {
    /// Trusts the tables that `states` record as trusted at their present version. `None` is a reset.
    pub fn new(manifest: &Manifest, states: Option<&[State]>, since: Instant, metrics: Arc<Metrics>) -> Self {
        let mut tables =
            Self { list: Vec::new(), numbers: HashMap::new(), metrics, changed: true, wants_probe: false };
        for cached_table in manifest.tables.keys().filter_map(|label| CachedTable::of(manifest, label)) {
            let record = states.and_then(|states| State::agreed(states, &cached_table.label));
            let is_recorded =
                |states: &[State]| states.iter().any(|state| state.tables.contains_key(&cached_table.label));
            let trouble = match (states, record) {
                (None, _) => Some(cause::RESET),
                (Some(states), None) if is_recorded(states) => Some(cause::INTERRUPTED),
                (_, Some(record)) if record.version == cached_table.entry.version => {
                    match cached_table.entry.definition.problem {
                        Some(_) => Some(cause::UNSERVABLE),
                        None => record.suspended.as_ref().map(|_| cause::INTERRUPTED),
                    }
                }
                _ => Some(cause::known(&cached_table.entry.cause)),
            };
            let number = tables.add(cached_table);
            tables[number].cold = record.is_some_and(|record| record.cold);
            if let Some(cause) = trouble {
                tables.suspend_since(number, cause, since, Lsn(0));
            }
        }
        tables
    }

    fn add(&mut self, cached_table: Arc<CachedTable>) -> usize {
        self.numbers.insert(cached_table.label.clone(), self.list.len());
        let (standing, meters) = (Standing::default(), self.metrics.table(&cached_table.label));
        self.list.push(Table {
            cached_table,
            standing,
            meters,
            cold: false,
            torn: false,
            removed: false,
            recorded: None,
            vouched: None,
        });
        self.list.len() - 1
    }

    /// Takes up a manifest that a probe which began at `since` has read.
    pub fn follow(&mut self, manifest: &Manifest, since: Instant, frontier: Lsn) {
        self.changed = true;
        for table in
            self.list.iter_mut().filter(|table| !manifest.tables.contains_key(&table.cached_table.label))
        {
            table.removed = true;
            table.standing.suspend(cause::CONFIGURATION, since, frontier);
        }
        for cached_table in manifest.tables.keys().filter_map(|label| CachedTable::of(manifest, label)) {
            let known = self.numbers.get(&cached_table.label).copied();
            let number = known.unwrap_or_else(|| self.add(cached_table.clone()));
            let table = &mut self.list[number];
            let is_news = known.is_none()
                || table.removed
                || table.cached_table.entry.version != cached_table.entry.version;
            let is_new_problem = cached_table.entry.definition.problem.is_some()
                && cached_table.entry.definition.problem != table.definition().problem;
            let cause = cause::known(&cached_table.entry.cause);
            (table.cached_table, table.removed) = (cached_table, false);
            if is_news {
                if is_new_problem && !table.standing.is_trusted() {
                    announce(table, cause, &self.metrics);
                }
                self.suspend_since(number, cause, since, frontier);
                self.list[number].standing.sweep_again(cause);
            }
        }
    }

    /// `frontier` is a checkpoint past everything that has been gathered.
    pub fn suspend(&mut self, number: usize, cause: &'static str, frontier: Lsn) {
        self.suspend_since(number, cause, Instant::now(), frontier);
    }

    fn suspend_since(&mut self, number: usize, cause: &'static str, since: Instant, frontier: Lsn) {
        let table = &mut self.list[number];
        table.cold = table.definition().options.warm;
        if table.standing.suspend(cause, since, frontier) {
            announce(table, cause, &self.metrics);
            (self.changed, self.wants_probe) = (true, true);
        }
    }

    /// `xmin` is from the probe's snapshot.
    pub fn probed(&mut self, probe: &Mark, xmin: u64) {
        for table in &mut self.list {
            let in_order =
                !table.removed && table.definition().problem.is_none() && xmin > table.definition().horizon;
            self.wants_probe |= in_order && table.standing.found_in_order(probe);
        }
    }

    /// Ends the suspensions that are over, and adds what is news to `bulletin`. It counts on that being
    /// written: if it is not, these tables must be dropped.
    pub fn review(
        &mut self,
        passed: Option<(&Mark, FreshValue<'_>)>,
        checkpoint: Lsn,
        renew: bool,
        bulletin: &mut Bulletin,
    ) {
        self.changed = false;
        for table in &mut self.list {
            let cached_table = table.cached_table.clone();
            if passed.as_ref().is_some_and(|(mark, _)| table.standing.resume(mark, checkpoint)) {
                tracing::info!(table = %cached_table.label, "resumed");
                // Even if it is paused: a write to its fresh keys shows that no Cluster slot moved under the sweep.
                table.vouched = None;
            }
            let record = table.record();
            if record != table.recorded {
                bulletin
                    .fields
                    .push((format!("{TABLE_FIELD}{}", cached_table.label), record.as_ref().map(json)));
                table.meters.show(record.as_ref());
                table.recorded = record;
            }
            if !table.standing.is_trusted() || table.torn || cached_table.entry.paused {
                if table.vouched.replace(false) != Some(false) {
                    bulletin.revoked.push(cached_table.fresh_key.clone());
                }
            } else if let Some((_, stamp)) = &passed
                && (table.vouched.replace(true) != Some(true) || renew)
            {
                bulletin
                    .granted
                    .push((cached_table.fresh_key.clone(), stamp.value(&cached_table.fresh_head)));
            }
        }
    }

    pub fn are_all_served(&self) -> bool {
        self.list.iter().all(|table| table.is_served() || table.is_set_aside())
    }

    pub fn with_oid(&self, oid: u32) -> Option<usize> {
        // After a rename, a table that is gone and its successor have the same OID.
        let found = self.iter().filter(|(_, table)| table.definition().shape.oid == oid);
        found.min_by_key(|(_, table)| table.definition().problem.is_some()).map(|(number, _)| number)
    }

    /// Those in the manifest, with their numbers.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Table)> {
        self.list.iter().enumerate().filter(|(_, table)| !table.removed)
    }

    pub fn mark_torn(&mut self, number: usize) {
        self.changed |= !std::mem::replace(&mut self.list[number].torn, true);
    }

    pub fn mark_whole(&mut self) {
        for table in &mut self.list {
            self.changed |= std::mem::take(&mut table.torn);
        }
    }
}

fn announce(table: &Table, reason: &'static str, metrics: &Metrics) {
    let label = &table.cached_table.label;
    metrics.suspensions.with_label_values(&[label, reason]).inc();
    match &table.definition().problem {
        Some(problem) => tracing::warn!(table = %label, %reason, "suspended: {problem}"),
        None => tracing::info!(table = %label, %reason, "suspended"),
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        self.list.iter().for_each(|table| table.meters.show(None));
    }
}

impl Index<usize> for Tables {
    type Output = Table;

    fn index(&self, number: usize) -> &Table {
        &self.list[number]
    }
}

impl IndexMut<usize> for Tables {
    fn index_mut(&mut self, number: usize) -> &mut Table {
        &mut self.list[number]
    }
}
