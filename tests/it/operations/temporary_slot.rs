//! Where nothing limits the WAL that a slot retains, the slot ends with its daemon.

use super::*;

async fn unlimited(settings: &[(&str, &str)]) -> Rig {
    let settings = [&[("max_slot_wal_keep_size", "-1")], settings].concat();
    Rig::on(Postgres::with(&settings).await, Redis::new().await).await
}

async fn until_no_slot(rig: &Rig) {
    until("there is no slot", || rig.pg.holds("select not exists (select from pg_replication_slots)")).await;
}

#[tokio::test]
async fn a_dead_or_hung_daemon_leaves_no_slot_and_its_successor_nothing_stale() {
    let rig = unlimited(&[("wal_sender_timeout", "2s")]).await;
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let daemon = rig.start(["t"]).await;
        assert_mentions(&daemon.log(), &["the slot is temporary", "keep it warm"]);
        assert_eq!(rig.raw("t:1").await, None, "it missed a delete");
        rig.pg.sql("insert into t values (1, 'a')").await;
        until("the row is cached", || rig.redis.exists("walcache:t:1")).await;
        daemon.signal(signal);
        until_no_slot(&rig).await;
        rig.pg.sql("delete from t").await;
    }
    assert_eq!(rig.pg.one("show max_slot_wal_keep_size").await, "-1");
}

#[tokio::test]
async fn a_standby_takes_over_and_the_commands_work() {
    let rig = unlimited(&[]).await;
    let leader = rig.start(["t"]).await;
    let standby = rig.start(["t"]).await;
    assert_eq!(standby.metric("walcache_leader", &[]).await, 0.0);
    let shown = status(&rig).await;
    assert_eq!([&shown["running"], &shown["slot_temporary"]], [true, true]);
    rig.cli(&["teardown", "--yes"]).await.failure(1, &["a daemon is running"]);

    leader.kill();
    until_streamed(&rig, "t").await;
    assert_eq!(standby.metric("walcache_resets_total", &[("reason", "slot_gap")]).await, 1.0);
    standby.terminate().await;
    until_no_slot(&rig).await;
    assert_eq!(status(&rig).await["running"], false);
    rig.cli(&["teardown", "--yes"]).await.success();
}

#[tokio::test]
async fn it_carries_on_from_a_permanent_slot_which_a_setting_asks_for() {
    let rig = unlimited(&[]).await;
    let daemon = rig.start(Config::from(["t"]).set("permanent_slot", true)).await;
    rig.pg.sql("insert into t values (1, 'kept'), (2, 'old')").await;
    rig.settle().await;
    daemon.terminate().await;
    assert!(rig.pg.slot_is("not temporary").await);
    assert_mentions(&rig.cli(&["check"]).await.success(), &["can fill the disk"]);
    rig.pg.sql("update t set v = 'new' where id = 2").await;

    let daemon = rig.start(["t"]).await;
    assert_eq!([&rig.row("t:1").await["v"], &rig.row("t:2").await["v"]], ["kept", "new"]);
    assert_eq!(daemon.metric("walcache_resets_total", &[]).await, 0.0);
    assert_eq!(
        rig.pg.one("select string_agg(slot_name || temporary, ',') from pg_replication_slots").await,
        "walcachetrue"
    );
}

#[tokio::test]
async fn with_no_slot_to_spare_it_starts_afresh() {
    let rig = unlimited(&[("max_replication_slots", "1")]).await;
    rig.start(Config::from(["t"]).set("permanent_slot", true)).await.terminate().await;
    let _daemon = rig.start(["t"]).await;
    assert!(rig.pg.slot_is("temporary").await);
}

#[tokio::test]
async fn it_is_given_up_at_max_retained_wal_too() {
    let rig = unlimited(&[]).await;
    let daemon = rig.start(Config::from(["t"]).set("max_retained_wal", "16MB")).await;
    let long = rig.pg.connect().await;
    long.sql("begin; insert into t values (1, 'early')").await;
    rig.pg.sql("select pg_logical_emit_message(true, 'test', repeat('x', 20 << 20))").await;
    until_eq(1.0, || daemon.metric("walcache_slots_dropped_total", &[("reason", "retained_wal")])).await;
    daemon.until_logged("creating the slot waits for open transactions").await;
    long.sql("commit").await;
    until_streamed(&rig, "t").await;
}
