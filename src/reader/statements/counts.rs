//! What came of each statement's reads, for `walcache top`.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::lock;
use crate::protocol::want::{self, Counts, PlanWant, Report};
use crate::reader::route::Route;

/// Since the last report.
#[derive(Default)]
pub(super) struct Tally {
    /// It is among those that the next report has.
    pub is_listed: AtomicBool,
    routes: [AtomicU64; Route::COUNT],
    postgres_micros: AtomicU64,
    outdated_by: Mutex<BTreeMap<String, u64>>,
}

impl Tally {
    pub fn count(&self, route: Route) {
        self.routes[route as usize].fetch_add(1, Relaxed);
    }

    pub fn add_postgres(&self, took: Duration) {
        self.postgres_micros.fetch_add(took.as_micros() as u64, Relaxed);
    }

    pub fn outdated_by(&self, table: &str) {
        *lock(&self.outdated_by).entry(table.to_owned()).or_default() += 1;
    }

    pub fn take(&self, of: &PlanWant) -> Counts {
        self.is_listed.store(false, Relaxed);
        let mut counts = Counts {
            of: of.clone(),
            outdated_by: std::mem::take(&mut lock(&self.outdated_by)),
            postgres_ms: self.postgres_micros.swap(0, Relaxed) as f64 / 1000.0,
            ..Counts::default()
        };
        for route in Route::ALL {
            match self.routes[route as usize].swap(0, Relaxed) {
                0 => {}
                reads if route.is_hit() => counts.hits += reads,
                reads => drop(counts.misses.insert(route.name().to_owned(), reads)),
            }
        }
        counts
    }
}

/// Wants that have all the counts, but for one that fits in none.
pub(super) fn reports(all: &[Counts]) -> Vec<Vec<u8>> {
    match serde_json::to_vec(&Report::Counts(all)) {
        Ok(json) if json.len() <= want::LARGEST && !all.is_empty() => vec![json],
        _ if all.len() > 1 => all.chunks(all.len().div_ceil(2)).flat_map(reports).collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_split_into_wants_that_fit() {
        let of = |length| PlanWant { statement: "x".repeat(length), schemas: Vec::new() };
        let mut all = vec![Tally::default().take(&of(1000)); 200];
        all[7].of = of(want::LARGEST);
        let wants = reports(&all);
        assert!(wants.iter().all(|want| want.len() <= want::LARGEST));
        let statements = |want: &Vec<u8>| str::from_utf8(want).unwrap().matches("\"statement\"").count();
        assert_eq!(wants.iter().map(statements).sum::<usize>(), 199);
        assert!(reports(&[]).is_empty());
    }
}
