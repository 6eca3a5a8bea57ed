//! Changes to the catalog that the daemon has not seen yet, or that were undone before it could.

use super::*;

const DENIED: &str = "42501";

/// Holds the daemon still, so that no probe falls inside `work`.
async fn between_probes(scene: &Scene, work: impl Future<Output = ()>) {
    scene.daemon.signal(Signal::SIGSTOP);
    work.await;
    scene.daemon.signal(Signal::SIGCONT);
}

#[tokio::test]
async fn a_right_that_was_lent_between_two_probes_leaves_no_hit_behind() {
    let scene = Scene::new().await;
    let mut loans = vec![["grant select on items to visitor", "revoke select on items from visitor"]];
    if scene.rig.pg.holds("select current_setting('server_version_num')::int >= 150000").await {
        loans.push(["grant app to visitor", "revoke app from visitor"]);
        loans.push(["alter role visitor superuser", "alter role visitor nosuperuser"]);
    }
    let read = async || Wire::connect(scene.proxy.port, "visitor").await.value(NAME).await;
    let epochs = || scene.daemon.metric("walcache_catalog_epochs_total", &[]);
    for [lend, take_back] in loans {
        scene.until_hit(&mut scene.wire().await, &query(NAME)).await;
        let before = epochs().await;
        between_probes(&scene, async {
            // Postgres counts a session's changes when it ends, or else some seconds later.
            let owner = scene.rig.pg.connect().await;
            owner.sql(lend).await;
            assert_eq!(read().await, "n1");
            owner.sql(take_back).await;
        })
        .await;
        until(take_back, || async { epochs().await > before && read().await == DENIED }).await;
    }
}

#[tokio::test]
async fn nothing_is_stored_until_the_daemon_has_seen_a_clients_migration() {
    let scene = Scene::new().await;
    let (mut wire, mut owner) = (scene.wire().await, Wire::connect(scene.proxy.port, "postgres").await);
    let second = NAME.replace('1', "2");
    wire.sql("set search_path = other, public").await;
    owner.sql("alter table other.items rename to unused").await;
    scene.until_hit(&mut wire, &query(NAME)).await;
    between_probes(&scene, async {
        owner.sql("create view other.items as select 2 as id, 'passing' as name").await;
        owner.sql("grant select on other.items to app").await;
        assert_eq!(wire.value(&second).await, "passing");
        owner.sql("drop view other.items").await;
    })
    .await;
    assert_eq!(scene.until_hit(&mut wire, &query(&second)).await.value(), "n2");
}

#[tokio::test]
async fn a_table_that_a_select_has_made_is_seen_at_once() {
    let scene = Scene::new().await;
    let mut wire = scene.wire().await;
    Wire::connect(scene.proxy.port, "postgres").await.sql("create schema app authorization app").await;
    let make = "select 1 as id, 'made' as name into items";
    for (messages, rows) in [
        (query("create table items as select 1 as id, 'made' as name where false"), "0"),
        (all![parse("", make, &[]), bind("", &[]), execute("", 0), SYNC], "1"),
    ] {
        assert_eq!(scene.until_hit(&mut wire, &query("select count(*) from items")).await.value(), "9");
        wire.ask(&messages).await;
        assert_eq!(wire.value("select count(*) from items").await, rows);
        wire.sql("drop table app.items").await;
    }
}

#[tokio::test]
async fn a_client_sees_at_once_that_it_has_truncated_a_partition() {
    let rig = Rig::new().await;
    rig.pg
        .sql(
            "create table events (id int primary key) partition by range (id);
            create table all_events partition of events default; insert into events values (1)",
        )
        .await;
    let daemon = rig.start(Config::from(["events"]).set("max_staleness", "30s")).await;
    let scene = Scene { proxy: rig.proxy(&[]).await, daemon, rig };
    let mut wire = Wire::connect(scene.proxy.port, "postgres").await;
    scene.until_hit(&mut wire, &query("select count(*) from events")).await;
    wire.sql("truncate all_events").await;
    assert_eq!(wire.value("select count(*) from events").await, "0");
}

#[tokio::test]
async fn a_named_statement_with_a_constant_fails_as_it_would_once_its_columns_change() {
    let scene = Scene::new().await;
    let mut wire = scene.wire().await;
    wire.prepare("s", "select g from items where id = $1 and name <> ''").await;
    scene.until_hit(&mut wire, &call("s", &["1"])).await;
    between_probes(&scene, async {
        scene.rig.pg.sql("alter table items alter g type real").await;
        assert_eq!(wire.ask(&call("s", &["2"])).await.value(), "0A000");
    })
    .await;
}
