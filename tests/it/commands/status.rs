//! `status`, for people and for scripts.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

async fn status(rig: &Rig) -> Value {
    serde_json::from_str(&rig.cli(&["status", "--json"]).await.success()).unwrap()
}

/// Tables are listed by name, so `t` comes first.
async fn until_t_is(rig: &Rig, state: &str) -> Value {
    until_some(&format!("t is {state}"), || async {
        Some(status(rig).await).filter(|status| status["tables"][0]["state"] == state)
    })
    .await
}

#[tokio::test]
async fn the_json_has_exactly_the_promised_fields() {
    let rig = Rig::new().await;
    let _daemon = rig.start(Config::new().table("t", "mode = 'invalidate'\nttl = '1h'")).await;
    let mut status = until_t_is(&rig, "serving").await;
    for varying in ["/lag_bytes", "/retained_wal_bytes", "/tables/0/version", "/tables/0/staleness_seconds"] {
        assert!(status.pointer_mut(varying).unwrap().take().is_number(), "{varying}");
    }
    assert_eq!(status["tables"].as_array_mut().unwrap().pop().unwrap()["name"], "tick");
    let t = json!({
        "name": "t", "state": "serving", "reason": null, "mode": "invalidate", "ttl_seconds": 3600.0,
        "version": null, "staleness_seconds": null, "serves": ["rows", "lists", "queries"], "groupings": [],
    });
    let expected = json!({
        "running": true, "slot": "walcache", "slot_exists": true, "slot_temporary": false,
        "lag_bytes": null, "retained_wal_bytes": null,
        "max_retained_wal_bytes": 10_000_000_000_u64, "max_staleness_seconds": 2.0, "tables": [t],
        "wants": "on", "warnings": [],
    });
    assert_eq!(status, expected);
}

#[tokio::test]
async fn it_says_which_kinds_of_read_can_hit() {
    let rig = Rig::new().await;
    rig.pg.sql("create table u (id int primary key, a int, b int, secret text)").await;
    let _daemon =
        rig.start(Config::from(["t"]).table("u", "lists = ['a', ['a', 'b']]\nexclude = ['secret']")).await;
    let u = status(&rig).await["tables"][2].take();
    assert_eq!(
        [&u["serves"], &u["groupings"]],
        [&json!(["rows", "lists", "queries"]), &json!([["a"], ["a", "b"]])]
    );
    assert_mentions(
        &rig.cli(&["status"]).await.success(),
        &["rows, lists, queries", "rows, lists (a; a + b), queries\n"],
    );

    rig.cli(&["pause", "t"]).await.success();
    until_eq(json!([]), || async { status(&rig).await["tables"][0]["serves"].take() }).await;
}

#[tokio::test]
async fn a_table_that_is_not_served_comes_with_the_reason() {
    let (rig, _daemon) = cached_rows(1).await;
    rig.cli(&["pause", "t", "tick"]).await.success();
    until_t_is(&rig, "paused").await;
    rig.pg.sql("alter table t drop constraint t_pkey").await;
    until_t_is(&rig, "suspended").await;

    let text = rig.cli(&["status"]).await.success();
    let row = |table: &str| text.lines().find(|line| line.starts_with(table)).expect(&text);
    assert_mentions(row("t "), &["suspended", "primary key"]);
    assert_mentions(row("tick "), &["paused", "walcache resume"]);
}

#[tokio::test]
async fn with_no_daemon_it_says_so_and_shows_the_growing_lag() {
    let (rig, daemon) = cached_rows(1).await;
    daemon.terminate().await;
    rig.pg.sql("create table filler as select repeat('x', 100) from generate_series(1, 20000)").await;
    let status = until_t_is(&rig, "stale").await;
    assert_eq!(status["running"], false);
    for field in ["lag_bytes", "retained_wal_bytes"] {
        assert!(status[field].as_u64() > Some(2_000_000), "{status}");
    }
    assert_mentions(&rig.cli(&["status"]).await.success(), &["not running"]);
}

#[tokio::test]
async fn with_redis_down_it_fails_but_still_shows_the_retained_wal() {
    let (rig, _daemon) = cached_rows(1).await;
    rig.redis.kill();
    let output = rig.cli(&["status"]).await.failure(1, &[&rig.redis.port.to_string()]);
    assert_mentions(&output.stdout, &["Retained WAL"]);
}

#[tokio::test]
async fn before_any_setup_it_says_what_to_run() {
    let rig = Rig::new().await;
    rig.configure(["t"]);
    rig.cli(&["status"]).await.failure(1, &["walcache run"]);
}

#[tokio::test]
async fn watching_follows_changes_and_ends_with_its_reader() {
    let (rig, daemon) = cached_rows(1).await;
    let mut command = tokio::process::Command::from(rig.command(&["status", "--watch", "--json"]));
    let mut watcher =
        command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    let mut is_running = async || {
        let line = lines.next_line().await.unwrap().expect("it goes on");
        serde_json::from_str::<Value>(&line).unwrap()["running"] == true
    };
    assert!(in_time("the first status comes", is_running()).await);
    daemon.terminate().await;
    in_time("the watcher notices", async { while is_running().await {} }).await;
    drop(lines);
    in_time("the watcher ends", watcher.wait()).await.unwrap();
}
