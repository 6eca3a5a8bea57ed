//! Redis stops, forgets, goes back in time, or fills up.

use super::scene::*;
use crate::support::*;

#[tokio::test]
async fn hung_and_then_down() {
    let (scene, daemon) = Scene::new().await;
    scene.plant_canary("t").await;
    scene.redis.pause();
    scene.change_rows().await;
    scene.outlast_the_bound().await;
    assert_eq!(scene.read("t", 1).await, (Source::Postgres, row(1, "new")));
    scene.redis.resume();
    until("the cache is back", || scene.assert_reads_are_right("t")).await;
    assert!(!scene.was_swept("t").await);

    scene.redis.kill();
    scene.pg.sql("update t set v = 'newer'").await;
    assert_eq!(scene.read("t", 1).await, (Source::Postgres, row(1, "newer")));
    until("the daemon is not ready", || async { !daemon.is_ready().await }).await;
    assert!(daemon.metric("walcache_errors_total", &[("server", "redis")]).await > 0.0);
    scene.redis.start().await;
    scene.heals(&["t"]).await;
    daemon.until_ready().await;
}

#[tokio::test]
async fn scripts_and_then_keys_flushed() {
    let (scene, daemon) = Scene::new().await;
    scene.plant_canary("t").await;
    scene.redis.run(&["SCRIPT", "FLUSH"]).await;
    scene.change_rows().await;
    until_eq(row(1, "new"), || scene.row("t:1")).await;
    assert!(!scene.was_swept("t").await);

    scene.redis.run(&["FLUSHALL"]).await;
    scene.heals(&["t"]).await;
    assert_eq!(resets(&daemon, "state_missing").await, 2.0, "the first start, and the flush");
}

#[tokio::test]
async fn a_dump_that_the_slot_still_covers_is_repaired_by_replay() {
    let (scene, daemon) = Scene::new().await;
    scene.plant_canary("t").await;
    scene.redis.run(&["SAVE"]).await;
    let saved = scene.pg.one("select pg_current_wal_flush_lsn()").await;
    scene.change_rows().await;
    until_eq(row(1, "new"), || scene.row("t:1")).await;

    scene.redis.kill();
    scene.redis.start().await;
    // The daemon confirms some seconds behind, which only a stalled machine would use up here.
    let covered = scene.pg.slot_is(&format!("confirmed_flush_lsn < '{saved}'")).await;
    scene.heals(&["t"]).await;
    assert_eq!(resets(&daemon, "slot_gap").await == 0.0, covered);
    assert_eq!(scene.was_swept("t").await, !covered);
}

#[tokio::test]
async fn an_older_dump_is_swept() {
    let (scene, daemon) = Scene::new().await;
    scene.redis.run(&["SAVE"]).await;
    scene.change_rows().await;
    scene.pg.until_slot_is_confirmed().await;
    scene.redis.kill();
    scene.redis.start().await;
    scene.heals(&["t"]).await;
    assert_eq!(resets(&daemon, "slot_gap").await, 1.0);
}

#[tokio::test]
async fn losing_an_internal_key_costs_only_misses() {
    let rig = Rig::new().await;
    rig.pg.sql("alter table t add unique (v, id)").await;
    let (scene, _daemon) = Scene::on(rig, Config::new().table("t", "lookups = ['t_v_id_key']")).await;
    for kind in ["state", "fresh", "guard", "hint"] {
        let pattern = format!("walcache:~{kind}*");
        let keys = until_some(&format!("there is a {kind} key"), || async {
            scene.read("t", 3).await;
            scene.get(&["--by", "t_v_id_key", "t", &scene.pg.one("select min(v) from t").await, "1"]).await;
            Some(scene.redis.keys(&pattern).await).filter(|keys| !keys.is_empty())
        })
        .await;
        for key in keys {
            scene.redis.run(&["DEL", &key]).await;
        }
        scene.pg.sql(&format!("update t set v = 'without {kind}'")).await;
        scene.until_served("t").await;
        scene.assert_reads_are_right("t").await;
    }
}

/// The slot has moved on, so nothing would ever bring the rows up to date.
#[tokio::test]
async fn rows_that_outlive_the_state_are_swept() {
    let (scene, daemon) = Scene::new().await;
    daemon.kill();
    scene.pg.sql("alter table t alter v type text using 'rewritten'").await;
    for key in scene.redis.keys("walcache:~*").await {
        scene.redis.run(&["DEL", &key]).await;
    }
    assert_eq!(scene.read("t", 1).await, (Source::Postgres, row(1, "rewritten")));
    let _daemon = scene.spawn_again();
    scene.heals(&["t"]).await;
}

#[tokio::test]
async fn a_full_redis_drops_rows_rather_than_keep_old_ones() {
    const ROOM: i64 = 1 << 20;
    let (scene, daemon) = Scene::new().await;
    for policy in EVICTION_POLICIES {
        let limit = scene.redis.limit_memory(policy, ROOM).await;
        for batch in 1..=30 {
            let ids = format!("generate_series({batch}00, {batch}99)");
            scene.pg.sql(&format!("insert into t select id, repeat('x', 1500) from {ids} id")).await;
        }
        scene.pg.sql(&format!("update t set v = '{policy}' where id = 1")).await;
        until(&format!("the old row is gone under {policy}"), || async {
            [Value::Null, row(1, policy)].contains(&scene.row("t:1").await)
        })
        .await;
        // An eviction may remove it before the daemon gets there.
        until_eq(row(1, policy), || async { scene.read("t", 1).await.1 }).await;
        until("Redis keeps near its limit", || async { scene.redis.used_memory().await < limit + 2 * ROOM })
            .await;

        scene.redis.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
        scene.until_served("t").await;
        scene.assert_reads_are_right("t").await;
        scene.pg.sql("truncate t; insert into t values (1, 'old')").await;
        scene.until_served("t").await;
    }
    assert!(daemon.metric("walcache_redis_full_batches_total", &[]).await > 0.0);
}
