//! A large transaction costs the other tables neither their hits nor their rows.

use super::scene::*;
use crate::support::*;

const ROWS: i32 = 8000;

/// Postgres streams it. `Early` is in its first piece, and rows 1 and 2 are in its last.
fn large_transaction() -> String {
    format!(
        "insert into big values (3, 'Early');
        insert into big select id, repeat('x', 1000) from generate_series(4, {ROWS}) id;
        update big set v = 'Final' where id < 3"
    )
}

async fn scene() -> (Scene, Daemon, Proxy) {
    let rig = rig_with(&[("logical_decoding_work_mem", "64kB")]).await;
    rig.pg.sql("create table big (like t including all)").await;
    let config = Config::from(["t", "big"]).set("max_staleness", "60s");
    let (scene, daemon, proxy) = Scene::with_redis_proxy(rig, config).await;
    scene.pg.sql("insert into big values (1, 'old'), (2, 'old')").await;
    scene.until_served("big").await;
    (scene, daemon, proxy)
}

/// Commits `later` while the daemon is at the large transaction's first rows, and holds the write of its last.
async fn commit_behind_it(scene: &Scene, proxy: &Proxy, later: &str) -> Hold {
    let (mut first_piece, mut last_piece) = (proxy.hold_request("Early"), proxy.hold_request("Final"));
    scene.pg.sql(&large_transaction()).await;
    first_piece.reached().await;
    scene.pg.sql(later).await;
    let sent = "(select sent_lsn >= pg_current_wal_flush_lsn() from pg_stat_replication)";
    until("Postgres has sent it", || scene.pg.holds(sent)).await;
    first_piece.release();
    last_piece.reached().await;
    last_piece
}

#[tokio::test]
async fn later_commits_remove_their_keys_at_once_and_their_rows_follow_its_last() {
    let (scene, _daemon, proxy) = scene().await;
    scene.plant_canary("big").await;
    let later = "update t set v = 'new' where id = 1; insert into t values (3, 'new');
        update big set v = 'later' where id = 1; delete from big where id = 7000";
    let last_piece = commit_behind_it(&scene, &proxy, later).await;
    assert_eq!([scene.raw("t:1").await, scene.raw("t:3").await], [None, None]);
    assert_eq!(scene.read("t", 2).await, (Source::Cache, row(2, "old")));
    assert_eq!(scene.read("big", 2).await, (Source::Postgres, row(2, "Final")));

    last_piece.release();
    until_eq(row(3, "new"), || scene.row("t:3")).await;
    assert_eq!([scene.row("big:1").await, scene.row("big:2").await], [row(1, "later"), row(2, "Final")]);
    assert_eq!([scene.raw("big:7000").await, scene.raw("t:1").await].map(|it| it.is_some()), [false, true]);
    assert!(scene.raw("big:7999").await.is_some() && !scene.was_swept("big").await);
}

#[tokio::test]
async fn it_outdates_the_results_of_its_table() {
    let (scene, _daemon, _proxy) = scene().await;
    let cache = scene.cache().await;
    let read =
        || async { cache.query::<Value>("select v from big where id = 1", ()).with_outcome().await.unwrap() };
    until("the result is cached", || async { read().await.1.is_hit() }).await;
    scene.pg.sql(&large_transaction()).await;
    until_eq(row(1, "Final"), || scene.row("big:1")).await;
    scene.until_fresh("big").await;
    until_eq(vec![json!({"v": "Final"})], || async { read().await.0 }).await;
}

#[tokio::test]
async fn a_successor_sweeps_the_table_whose_rows_were_still_to_come() {
    let (scene, daemon, proxy) = scene().await;
    let _last_piece = commit_behind_it(&scene, &proxy, CHANGE_ROWS).await;
    daemon.kill();
    proxy.refuse();
    assert_eq!(scene.row("big:1").await, row(1, "old"));

    let _successor = scene.spawn_again();
    scene.until_fresh("big").await;
    assert_eq!(scene.read("big", 1).await.1, row(1, "Final"));
}

#[tokio::test]
async fn near_the_memory_limit_it_only_refreshes_what_is_cached() {
    let (scene, daemon, _proxy) = scene().await;
    scene.redis.limit_memory("allkeys-lru", 4 << 20).await;
    scene.pg.sql(&large_transaction()).await;
    until_eq(row(2, "Final"), || scene.row("big:2")).await;

    assert_eq!(scene.redis.query::<redis::InfoDict>(&["INFO", "stats"]).await.get("evicted_keys"), Some(0));
    assert_eq!(scene.row("big:3").await, row(3, "Early"));
    assert!(daemon.metric("walcache_rows_without_room_total", &[]).await > 4000.0);
    scene.pg.sql("insert into t values (3, 'small')").await;
    until_eq(row(3, "small"), || scene.row("t:3")).await;
}
