//! What the fresh keys promise, for how long, and what keeping them costs.

use std::time::Duration;

use futures_util::StreamExt;

use super::scene::*;
use crate::support::*;

#[tokio::test]
async fn a_table_with_a_bound_of_its_own_stops_being_served_first() {
    let rig = Rig::new().await;
    rig.pg.sql("create table sessions (like t including all); insert into sessions values (1, 'in')").await;
    let config = Config::from(["t"]).table("sessions", "max_staleness = '1s'").set("max_staleness", "10m");
    let (scene, daemon) = Scene::on(rig, config).await;
    scene.until_served("sessions").await;
    daemon.kill();
    scene.pg.sql("delete from sessions").await;
    tokio::time::sleep(Duration::from_millis(1005)).await;
    assert_eq!(scene.read("sessions", 1).await, (Source::Postgres, Value::Null));
    assert_eq!(scene.read("t", 1).await.0, Source::Cache);
}

#[tokio::test]
async fn status_and_the_metric_agree_that_a_stalled_table_is_stale() {
    let (scene, daemon) = Scene::with_absent_standby().await;
    let writer = scene.pg.connect().await;
    let stalled = async {
        let stale = || daemon.metric("walcache_table_state", &[("table", "t"), ("state", "stale")]);
        until_eq(1.0, stale).await;
        assert_eq!(daemon.metric("walcache_table_state", &[("table", "t")]).await, 1.0);
        until("the fresh key expires", || async { !scene.is_fresh("t").await }).await;
        let status: Value = serde_json::from_str(&scene.cli(&["status", "--json"]).await.success()).unwrap();
        assert_eq!(status["tables"][0]["state"], "stale");
    };
    scene.pg.hold_commit(&writer, CHANGE_ROWS, stalled).await;
}

/// The stream says nothing of either, so a token cannot wait for it.
#[tokio::test]
async fn a_write_that_bypasses_the_stream_is_seen_by_the_next_probe() {
    let (scene, _daemon) = Scene::on(Rig::new().await, Config::from(["t"]).set("max_staleness", "60s")).await;
    let swap = "alter table t rename to old; create table t (like old including all); drop table old; insert into t select 1, '@'";
    for (round, bypass) in
        ["alter publication walcache drop table t; update t set v = '@'", swap].iter().enumerate()
    {
        scene.pg.sql(&bypass.replace('@', &round.to_string())).await;
        scene.until_served("t").await;
        assert_eq!(scene.read("t", 1).await, (Source::Cache, row(1, &round.to_string())), "{bypass}");
    }
}

#[tokio::test]
async fn a_damaged_state_key_is_replaced() {
    let (scene, _daemon) = Scene::new().await;
    for damage in [
        "redis.call('SET', KEYS[1], 'junk')",
        r"redis.call('HSET', KEYS[1], 'fence', '\255', 'applied', '\255', '\254', 1)",
    ] {
        scene.redis.run(&["EVAL", damage, "1", "walcache:~state"]).await;
        scene.pg.sql("update t set v = v || 'er'").await;
        scene.heals(&["t"]).await;
    }
}

#[tokio::test]
async fn an_idle_daemon_sends_fewer_than_one_command_a_second() {
    let rig = Rig::new().await;
    let _daemon = rig.start(Config::from(["t"]).set("max_staleness", "30s")).await;
    let mut monitor = redis::Client::open(&*rig.redis.url).unwrap().get_async_monitor().await.unwrap();
    let mut commands = monitor.on_message::<String>();
    // For a few seconds after the commits of its start, a daemon still samples the rows that they wrote.
    let renewals = commands.by_ref().filter(|line| std::future::ready(line.ends_with("\"TIME\"")));
    tokio::time::timeout(PATIENCE, renewals.take(3).count()).await.unwrap();
    let (window, mut sent) = (Duration::from_secs(15), Vec::new());
    let watch = async {
        while let Some(line) = commands.next().await {
            sent.extend(Some(line).filter(|line| !line.contains(" lua]")));
        }
    };
    tokio::time::timeout(window, watch).await.unwrap_err();
    assert!((1..window.as_secs() as usize).contains(&sent.len()), "{sent:#?}");
}
