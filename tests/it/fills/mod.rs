//! What loads the cache from Postgres: wants, reloads, `warm`, and the queries that all fills share.

mod key_types;
mod locks;
mod plans;
#[cfg(target_os = "linux")]
mod sizes;
mod wants;

use crate::support::*;

/// Fresh keys and leases outlast a busy machine's delays.
fn steady(config: impl Into<Config>) -> Config {
    config.into().set("max_staleness", "10m")
}

async fn until_cached<S: Store>(rig: &Rig<S>, table: &str, id: i64) {
    let row = rig.pg.oracle(table, &format!("id = {id}")).await;
    assert!(row.is_some());
    let key = format!("{table}:{id}");
    until_eq(row, || rig.raw(&key)).await;
}

/// Returns once the daemon is subscribed to wants.
async fn until_listening(daemon: &Daemon) {
    until_eq(1.0, || daemon.metric("walcache_wants_subscribed", &[])).await;
}

async fn publish(redis: &Redis, want: impl ToString) {
    redis.run(&["PUBLISH", "walcache:~want", &want.to_string()]).await;
}

async fn wants(daemon: &Daemon, outcome: &str) -> f64 {
    daemon.metric("walcache_wants_total", &[("outcome", outcome)]).await
}
