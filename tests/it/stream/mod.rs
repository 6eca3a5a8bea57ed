//! The main job: every committed change reaches Redis, whole and under the right key, and a miss loads lazily.

mod bad_input;
mod change_sets;
mod changes;
mod keys;
mod lazy;
mod lifecycle;
mod random_values;
mod rendering;
mod settings;
mod stamps;
mod tables;

use crate::support::*;

async fn reloads(daemon: &Daemon, table: &str) -> f64 {
    daemon.metric("walcache_reloads_queued_total", &[("table", table)]).await
}

/// Waits for a key to hold exactly what Postgres says of a row, which must exist.
async fn until_cached(rig: &Rig, key: &str, from: &str, condition: &str) {
    let row = rig.pg.oracle(from, condition).await.expect("the row exists");
    until_eq(Some(row), || rig.raw(key)).await;
}

/// Reads until the cache answers. On a busy machine a fresh key can lapse, which rightly causes a miss.
async fn until_hit(rig: &Rig, arguments: &[&str], row: Value) {
    until_eq((Source::Cache, row), || rig.get(arguments)).await;
}
