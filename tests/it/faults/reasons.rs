//! Every suspension and reset is logged once with its reason, and counted by it.

use super::scene::*;
use crate::support::*;

/// How often the metric has counted the reason, and how many log lines give it.
async fn tally(daemon: &Daemon, metric: &str, labels: &[(&str, &str)]) -> (f64, usize) {
    let has_labels = |line: &&str| {
        labels.iter().all(|(name, value)| line.replace('"', "").contains(&format!("{name}={value}")))
    };
    (daemon.metric(metric, labels).await, daemon.log().lines().filter(has_labels).count())
}

async fn suspensions(daemon: &Daemon, reason: &str) -> (f64, usize) {
    tally(daemon, "walcache_suspensions_total", &[("table", "t"), ("reason", reason)]).await
}

#[tokio::test]
async fn each_is_logged_once_and_counted() {
    let (scene, daemon) = Scene::new().await;
    let changes = [
        ("truncate", "truncate t; insert into t values (1, 'old')"),
        ("schema", "alter table t add n int; update t set n = 1"),
        ("publication", "alter publication walcache drop table t; alter publication walcache add table t"),
    ];
    for (reason, change) in changes {
        assert_eq!(suspensions(&daemon, reason).await, (0.0, 0), "before `{change}`");
        scene.pg.sql(change).await;
        scene.until_served("t").await;
        assert_eq!(suspensions(&daemon, reason).await, (1.0, 1), "after `{change}`");
    }

    scene.cli(&["flush", "t"]).await.success();
    scene.until_served("t").await;
    assert_eq!(suspensions(&daemon, "flush").await, (1.0, 1));

    let _standby = scene.spawn(Config::new().table("t", "ttl = '1m'"));
    until_eq((1.0, 1), || suspensions(&daemon, "configuration")).await;

    scene.pg.sql("create table child () inherits (t)").await;
    until_eq((1.0, 1), || suspensions(&daemon, "unservable")).await;
    scene.outlast_the_bound().await;
    assert_eq!(suspensions(&daemon, "unservable").await, (1.0, 1), "many probes later");

    let resets = || tally(&daemon, "walcache_resets_total", &[("reason", "state_missing")]);
    assert_eq!(resets().await, (1.0, 1), "the first start");
    assert_eq!(suspensions(&daemon, "reset").await.0, 1.0);
}
