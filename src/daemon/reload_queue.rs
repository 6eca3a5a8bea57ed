//! The rows that wait to be loaded from Postgres, because the stream could not give them whole.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::fill::MOST_KEYS;
use crate::lock;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::Parts;
use crate::protocol::manifest::Manifest;

const CAPACITY: usize = 16 << 20;
/// About what a key costs beyond its text.
const OVERHEAD: usize = 96;

/// The keys that wait. They survive a reconnection of the stream. When it is full, new keys are turned away.
#[derive(Default)]
pub(crate) struct ReloadQueue {
    state: Mutex<Waiting>,
    wake: Notify,
}

#[derive(Default)]
struct Waiting {
    keys: HashMap<String, HashSet<Parts>>,
    bytes: usize,
    /// The tables that have a fresh key, without which there is no lease.
    served: HashMap<String, Arc<CachedTable>>,
}

fn cost(key: &Parts) -> usize {
    OVERHEAD + key.iter().map(String::len).sum::<usize>()
}

impl ReloadQueue {
    /// Whether the key is now waiting.
    pub fn push(&self, table: &str, key: &Parts) -> bool {
        let mut state = lock(&self.state);
        if state.bytes + cost(key) > CAPACITY {
            return false;
        }
        if state.keys.entry(table.to_owned()).or_default().insert(key.clone()) {
            state.bytes += cost(key);
        }
        self.wake.notify_one();
        true
    }

    /// Names all the tables whose rows may be loaded now.
    pub fn serve<'a>(&self, cached_tables: impl IntoIterator<Item = &'a Arc<CachedTable>>) {
        let mut state = lock(&self.state);
        state.served = cached_tables
            .into_iter()
            .map(|cached_table| (cached_table.label.clone(), cached_table.clone()))
            .collect();
        if !state.keys.is_empty() {
            self.wake.notify_one();
        }
    }

    pub fn is_served(&self, table: &str) -> bool {
        lock(&self.state).served.contains_key(table)
    }

    pub fn served(&self, table: &str) -> Option<Arc<CachedTable>> {
        lock(&self.state).served.get(table).cloned()
    }

    /// Forgets the keys of tables that will not be served soon.
    pub fn retain(&self, manifest: &Manifest) {
        let mut state = lock(&self.state);
        let has_prospects = |label: &String| manifest.tables.get(label).is_some_and(|entry| !entry.paused);
        state.keys.retain(|label, _| has_prospects(label));
        state.bytes = state.keys.values().flatten().map(cost).sum();
    }

    /// A batch of one table that is served and not `busy`.
    pub fn take(&self, busy: &HashSet<String>) -> Option<(Arc<CachedTable>, Vec<Parts>)> {
        let state = &mut *lock(&self.state);
        let mut idle = state.keys.keys().filter(|label| !busy.contains(*label));
        let cached_table = idle.find_map(|label| state.served.get(label))?.clone();
        let waiting = state.keys.get_mut(&cached_table.label)?;
        let keys: Vec<_> = waiting.extract_if(|_| true).take(MOST_KEYS).collect();
        if waiting.is_empty() {
            state.keys.remove(&cached_table.label);
        }
        state.bytes -= keys.iter().map(cost).sum::<usize>();
        Some((cached_table, keys))
    }

    /// Returns once there may be something to take.
    pub async fn changed(&self) {
        self.wake.notified().await;
    }
}
