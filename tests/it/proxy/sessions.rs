//! What a session is served, and that its hits leave Postgres's idea of it true.

use std::time::{Duration, Instant};

use super::*;
use crate::reader::pooler::PgBouncer;

const BY_ID: &str = "select name from items where id = $1";

#[tokio::test]
async fn a_hit_has_every_commit_before_it_and_outlives_other_rows_changes() {
    let scene = Scene::new().await;
    let mut wire = scene.wire().await;
    // In binary with no declared type, as asyncpg and pgx send it.
    wire.prepare("s", BY_ID).await;
    let read = all![bind_with("", "s", &[b"\0\0\0\x01"], [1, 1]), execute("", 0), SYNC];
    for round in 0..20 {
        scene.until_hit(&mut wire, &read).await;
        scene.rig.pg.sql(&format!("update items set name = '{round}' where id = 1")).await;
        assert_eq!(wire.ask(&read).await.value(), round.to_string());
    }
    scene.until_hit(&mut wire, &read).await;
    let misses = || async { scene.proxy.reads("outdated").await + scene.proxy.reads("cold").await };
    let before = misses().await;
    scene.rig.pg.sql("update items set name = 'other' where id = 2").await;
    scene.until_hit(&mut wire, &read).await;
    assert_eq!(misses().await, before);
}

#[tokio::test]
async fn a_write_among_hits_has_its_position_taken_before_any_read_adds_to_the_wal() {
    let scene = Scene::new().await;
    let mut wire = scene.wire().await;
    scene.until_hit(&mut wire, &query(NAME)).await;
    let before = scene.rig.pg.one("select clock_timestamp()").await;
    wire.sql("update items set name = 'mine' where id = 2").await;
    let is_asked = format!(
        "select count(*) > 0 from pg_stat_activity where query like '%.position() END' and query_start > '{before}'"
    );
    until("the position is asked for", || scene.rig.pg.holds(&is_asked)).await;
}

#[tokio::test]
async fn a_transaction_hits_until_it_writes_or_keeps_a_snapshot() {
    let scene = Scene::new().await;
    let (mut wire, mut other) = (scene.wire().await, scene.wire().await);
    scene.until_hit(&mut wire, &query(NAME)).await;
    wire.sql("create function rename() returns void language sql as $$ update items set name = 'mine' $$")
        .await;
    for write in ["update items set name = 'mine'", "select rename()"] {
        wire.sql("begin").await;
        scene.until_hit(&mut wire, &query(NAME)).await;
        wire.sql(write).await;
        assert_eq!(
            [wire.value(NAME).await, wire.value(NAME).await, other.value(NAME).await],
            ["mine", "mine", "n1"]
        );
        wire.sql("rollback").await;
    }
    wire.sql("begin isolation level repeatable read").await;
    assert_eq!(wire.value(NAME).await, "n1");
    other.sql("update items set name = 'later'").await;
    assert_eq!(scene.until_hit(&mut other, &query(NAME)).await.value(), "later");
    assert_eq!(wire.value(NAME).await, "n1");

    // What was learned under a level that was named does not hold under the default one.
    let mut strict = scene.wire().await;
    strict.sql("set default_transaction_isolation = 'repeatable read'").await;
    strict.sql("begin isolation level read committed").await;
    scene.until_hit(&mut strict, &query(NAME)).await;
    strict.sql("commit").await;
    strict.sql("begin").await;
    let before = scene.proxy.hits().await;
    assert_eq!((strict.value(NAME).await, scene.proxy.hits().await), ("later".into(), before));

    // As JDBC does, with no Sync between the BEGIN and the read.
    let begin = all![parse("", "BEGIN", &[]), bind("", &[]), execute("", 0)];
    let (read, commit) = (all![begin, parse("", BY_ID, &[]), call("", &["1"])], query("commit"));
    let other = tokio::sync::Mutex::new(other);
    until("a read behind a BEGIN hits", || async {
        let (mut other, before) = (other.lock().await, scene.proxy.hits().await);
        assert_eq!(other.ask(&read).await.value(), "later");
        other.ask(&commit).await;
        scene.proxy.hits().await > before
    })
    .await;
}

#[tokio::test]
async fn a_session_sees_its_own_writes_and_everyone_its_migrations_at_once() {
    let scene = Scene::with(&["--proxy-allow-stale", "20s"]).await;
    let (mut wire, mut owner) = (scene.wire().await, Wire::connect(scene.proxy.port, "postgres").await);
    wire.sql("set synchronous_commit = off").await;
    for round in 0..5 {
        scene.until_hit(&mut wire, &query(NAME)).await;
        wire.sql(&format!("update items set name = '{round}' where id = 1")).await;
        assert_eq!(wire.value(NAME).await, round.to_string());
    }
    owner
        .sql("create view shown as select 0 as n from items where id = 1; grant select on shown to app")
        .await;
    for round in 1..4 {
        scene.until_hit(&mut wire, &query("table shown")).await;
        owner
            .sql(&format!("create or replace view shown as select {round} as n from items where id = 1"))
            .await;
        assert_eq!(wire.value("table shown").await, round.to_string());
    }
}

#[tokio::test]
async fn a_named_statement_outlives_a_catalog_change_only_if_postgres_would_run_it() {
    let scene = Scene::new().await;
    let (mut wire, mut owner) = (scene.wire().await, Wire::connect(scene.proxy.port, "postgres").await);
    let every_column = "select * from items where id = $1";
    for (name, sql) in [("one", BY_ID), ("all", every_column)] {
        wire.prepare(name, sql).await;
        scene.until_hit(&mut wire, &call(name, &["1"])).await;
    }
    owner.sql("alter table items add extra int").await;
    let mut newer = scene.wire().await;
    scene.until_hit(&mut newer, &all![parse("", every_column, &[]), call("", &["1"])]).await;
    assert_eq!(
        wire.ask(&call("all", &["1"])).await.value(),
        "0A000",
        "cached plan must not change result type"
    );
    scene.until_hit(&mut wire, &call("one", &["1"])).await;
}

#[tokio::test]
async fn a_named_statement_keeps_its_constants_as_they_were_read() {
    let scene = Scene::new().await;
    let sql = "select '01/02/2026'::date from items where id = 1";
    let (mut wire, mut other) = (scene.wire().await, scene.wire().await);
    wire.prepare("s", sql).await;
    for wire in [&mut wire, &mut other] {
        wire.sql("set datestyle = 'ISO, DMY'").await;
    }
    other.prepare("s", sql).await;
    assert_eq!(scene.until_hit(&mut other, &call("s", &[])).await.value(), "2026-02-01");
    assert_eq!(wire.ask(&call("s", &[])).await.value(), "2026-01-02");
}

#[tokio::test]
async fn a_hit_makes_no_later_statement_wait_for_its_table() {
    let scene = Scene::new().await;
    let (mut wire, mut locker) = (scene.wire().await, scene.wire().await);
    wire.prepare("other", "select name from other.items").await;
    scene.until_hit(&mut wire, &all![parse("", BY_ID, &[]), call("", &["1"])]).await;
    locker.sql("begin; lock table items").await;
    assert_eq!(wire.ask(&call("other", &[])).await.value(), "theirs");
    locker.sql("commit").await;
    assert_eq!(wire.ask(&call("", &["2"])).await.value(), "n2");
}

#[tokio::test]
async fn a_session_gets_the_notices_that_another_has_turned_off() {
    let scene = Scene::new().await;
    let read = query("select plainto_tsquery('english', 'the') from items where id = 1");
    let mut quiet = scene.wire().await;
    quiet.sql("set client_min_messages = warning").await;
    scene.until_hit(&mut quiet, &read).await;
    assert!(scene.wire().await.ask(&read).await.0.iter().any(|(kind, _)| *kind == b'N'));
}

#[tokio::test]
async fn a_failed_question_leaves_the_transaction_alone() {
    let scene = Scene::new().await;
    scene.until_hit(&mut scene.wire().await, &query(NAME)).await;
    scene.rig.pg.sql("revoke execute on function walcache.session from public").await;
    let mut wire = scene.wire().await;
    wire.sql("begin").await;
    assert_eq!(
        [wire.value(NAME).await, wire.value("select count(*) from pg_prepared_statements").await],
        ["n1", "0"]
    );
    assert_eq!(scene.rig.pg.log().matches("permission denied for function session").count(), 1);
}

#[tokio::test]
async fn a_client_that_only_hits_is_not_idle() {
    let scene = Scene::new().await;
    let mut wire = scene.wire().await;
    scene.until_hit(&mut wire, &query(NAME)).await;
    wire.sql("set idle_in_transaction_session_timeout = '2s'").await;
    wire.sql("begin").await;
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(3) {
        assert_eq!(scene.until_hit(&mut wire, &query(NAME)).await.value(), "n1");
    }
    assert_eq!(wire.replies(b"E").await.value(), "25P03", "once it is idle, the timeout holds");
}

#[tokio::test]
async fn a_read_that_waits_for_anothers_miss_can_be_cancelled() {
    let scene = Scene::new().await;
    let (mut first, mut second) = (scene.wire().await, scene.wire().await);
    for wire in [&mut first, &mut second] {
        scene.until_hit(wire, &query(NAME)).await;
    }
    let locker = scene.rig.pg.connect().await;
    locker.sql("begin; lock items").await;
    let cold = query("select name from items where id = 2");
    first.send(&cold).await;
    let waiting = "select count(*) from pg_stat_activity where usename = 'app' and wait_event_type = 'Lock'";
    until_eq(1, || scene.rig.pg.number(waiting)).await;
    second.send(&cold).await;
    stays(Duration::from_millis(300), "the miss is shared", || async {
        scene.rig.pg.number(waiting).await == 1
    })
    .await;
    // Under load, Postgres can get even a direct client's request before its statement.
    let key = second.key.clone();
    let cancelling = async {
        for _ in 0..3 {
            cancel(scene.proxy.port, &key).await;
        }
    };
    assert_eq!(tokio::join!(second.replies(b"Z"), cancelling).0.value(), "57014");
    locker.sql("rollback").await;
    assert_eq!(first.replies(b"Z").await.value(), "n2");

    first.sql("listen news").await;
    scene.rig.pg.sql("notify news, 'hello'").await;
    assert!(first.next().await.unwrap().1.ends_with(b"news\0hello\0"));
}

#[tokio::test]
async fn a_statement_that_waits_for_a_lock_can_be_cancelled_although_it_was_to_be_compared() {
    let scene = Scene::new().await;
    let (mut wire, locker) = (scene.wire().await, scene.rig.pg.connect().await);
    wire.prepare("s", BY_ID).await;
    scene.until_hit(&mut wire, &call("s", &["1"])).await;
    wire.sql("set extra_float_digits = 2").await;
    locker.sql("begin; lock items").await;
    wire.send(&call("s", &["1"])).await;
    let waiting = "select count(*) from pg_locks where not granted and waitstart < now() - interval '200 ms'";
    until_eq(1, || scene.rig.pg.number(waiting)).await;
    cancel(scene.proxy.port, &wire.key.clone()).await;
    assert_eq!(wire.replies(b"Z").await.value(), "57014");
    locker.sql("rollback").await;
    wire.sql("begin").await;
    scene.until_hit(&mut wire, &call("s", &["1"])).await;
    assert_eq!(wire.value("show lock_timeout").await, "0");
}

#[tokio::test]
async fn behind_a_pooler_a_result_from_anothers_session_is_not_stored() {
    let scene = Scene::new().await;
    let pooler = PgBouncer::start(&scene.rig, "app").await;
    let scene = Scene { proxy: scene.rig.proxy(&["--postgres", &pooler.url]).await, ..scene };
    let (mut wire, mut careless) = (scene.wire().await, scene.wire().await);
    let text = |group: u8| format!("select min(name) from items where g = {group} -- end");
    let extended = |group| all![parse("", &text(group), &[]), call("", &[])];
    for (warm, cold) in [(extended(0), extended(1)), (query(&text(0)), query(&text(1)))] {
        assert_eq!(scene.until_hit(&mut wire, &warm).await.value(), "n3");
        careless.sql("set search_path = other").await;
        assert_eq!(wire.ask(&cold).await.value(), "theirs");
        careless.sql("reset search_path").await;
        assert_eq!(
            scene.until_hit(&mut wire, &cold).await.0,
            Wire::connect(scene.rig.pg.port, "app").await.ask(&cold).await.0
        );
    }
}
