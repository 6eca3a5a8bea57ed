//! Takes readers' wants for plans, and their counts, for the task that plans.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::Notify;
use tokio::time::Instant;

use super::registry::{Registry, size};
use crate::daemon::freshness::probe::Probe;
use crate::daemon::observe::statements::{StatementMeters, known_outcome};
use crate::daemon::observe::wants::Outcome;
use crate::lock;
use crate::protocol::key::InternalKeys;
use crate::protocol::manifest::Manifest;
use crate::protocol::want::{Counts, PlanWant};

const CAPACITY: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Inbox {
    waiting: Mutex<Waiting>,
    arrived: Notify,
    pub(super) registry: Mutex<Registry>,
    /// Counts have arrived since they were last written to Redis.
    pub(super) has_counts: AtomicBool,
}

#[derive(Default)]
struct Waiting {
    wants: VecDeque<(String, PlanWant)>,
    keys: HashSet<String>,
    bytes: usize,
}

/// `None` if the schema lacks what readers need to cache statements.
fn plan_key(manifest: &Manifest, want: &PlanWant) -> Option<String> {
    let keys = InternalKeys::new(&manifest.settings.prefix);
    Some(keys.plan(manifest.salt.as_ref()?, &want.statement, &want.schemas))
}

impl Inbox {
    /// The error says why it was dropped.
    pub fn want(&self, want: PlanWant, manifest: &Manifest) -> Result<(), Outcome> {
        let (key, mut waiting) = (plan_key(manifest, &want).ok_or(Outcome::Skipped)?, lock(&self.waiting));
        if waiting.bytes + size(&want) > CAPACITY {
            return Err(Outcome::Overflow);
        }
        if !waiting.keys.insert(key.clone()) {
            return Err(Outcome::Duplicate);
        }
        waiting.bytes += size(&want);
        waiting.wants.push_back((key, want));
        self.arrived.notify_one();
        Ok(())
    }

    pub fn count(&self, counts: Counts, probe: &Probe, meters: &StatementMeters) {
        let Some(key) = plan_key(&probe.manifest, &counts.of) else { return };
        let counts = with_known_names(counts, &probe.manifest);
        meters.reads.with_label_values(&["hit"]).inc_by(counts.hits);
        for (meter, by_name) in [(&meters.reads, &counts.misses), (&meters.outdated, &counts.outdated_by)] {
            by_name.iter().for_each(|(name, &count)| meter.with_label_values(&[name]).inc_by(count));
        }
        self.has_counts.store(true, Relaxed);
        let is_current = lock(&self.registry)
            .count(&key, &counts, Instant::now())
            .map(|plan| plan.catalog == probe.catalog_epoch.name);
        // The reader's plan is an earlier daemon's. Planning it again tracks its columns again.
        if is_current != Some(true) {
            let _ = self.want(counts.of, &probe.manifest);
        }
    }

    /// The oldest want with its plan's key, and how many more are waiting. Safe to cancel.
    pub(super) async fn next(&self) -> (String, PlanWant, usize) {
        loop {
            if let Some(next) = self.take() {
                return next;
            }
            self.arrived.notified().await;
        }
    }

    fn take(&self) -> Option<(String, PlanWant, usize)> {
        let mut waiting = lock(&self.waiting);
        let (key, want) = waiting.wants.pop_front()?;
        waiting.keys.remove(&key);
        waiting.bytes -= size(&want);
        Some((key, want, waiting.wants.len()))
    }
}

/// Anyone may publish counts, and their names become metric labels.
fn with_known_names(mut counts: Counts, manifest: &Manifest) -> Counts {
    let mut misses = BTreeMap::<String, u64>::new();
    for (reason, count) in counts.misses {
        let total = misses.entry(known_outcome(&reason).to_owned()).or_default();
        *total = total.saturating_add(count);
    }
    counts.outdated_by.retain(|table, _| manifest.tables.contains_key(table));
    Counts { misses, postgres_ms: counts.postgres_ms.clamp(0.0, 1e12), ..counts }
}
