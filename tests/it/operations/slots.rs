//! Slots that are half made, made by someone else, or left on a former primary.

use super::*;

const SLOTS: &str = "select count(*) from pg_replication_slots";
const TWO_PHASE: &str = "select pg_create_logical_replication_slot('walcache', 'pgoutput', false, true)";

/// A daemon whose first slot waits for the session's transaction.
async fn making_a_slot(rig: &Rig) -> (Daemon, Session) {
    let blocker = rig.pg.connect().await;
    blocker.sql("begin; insert into t values (1, 'open')").await;
    let daemon = rig.spawn(["t"]);
    daemon.until_logged("creating the slot waits").await;
    (daemon, blocker)
}

#[tokio::test]
async fn a_daemon_that_ends_while_it_waits_for_its_slot_leaves_none() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let rig = Rig::new().await;
        let (daemon, _blocker) = making_a_slot(&rig).await;
        daemon.signal(signal);
        daemon.exited().await;
        until_eq(0, || rig.pg.number(SLOTS)).await;
        rig.cli(&["teardown", "--yes"]).await.success();
    }
}

/// The slot may have skipped the commit of such a transaction, and Redis has no checkpoint to show a gap.
#[tokio::test]
async fn a_new_slot_whose_maker_died_still_waits_for_open_transactions() {
    let rig = Rig::new().await;
    let (maker, blocker) = making_a_slot(&rig).await;
    maker.signal(Signal::SIGSTOP);
    blocker.sql("commit").await;
    rig.pg.until_slot_is_free().await;
    maker.kill();

    blocker.sql("begin; insert into t values (2, 'open')").await;
    let successor = rig.spawn(["t"]);
    successor.until_logged("streaming").await;
    stays(MAX_STALENESS, "the table is not served", || async { !rig.is_fresh("t").await }).await;
    blocker.sql("commit").await;
    rig.until_fresh("t").await;
}

#[tokio::test]
async fn a_two_phase_slot_is_refused_at_first_and_replaced_later() {
    let rig = Rig::on(Postgres::with(&[("max_prepared_transactions", "1")]).await, Redis::new().await).await;
    let drop_slot = "select pg_drop_replication_slot('walcache')";
    rig.pg.sql(TWO_PHASE).await;
    rig.configure(["t"]);
    rig.cli(&["run"]).await.failure(2, &["belongs to another"]);
    assert_mentions(&rig.cli(&["check"]).await.failure(1, &[]).stdout, &["belongs to another"]);

    rig.pg.sql(drop_slot).await;
    rig.start(["t"]).await.terminate().await;
    rig.pg.until_slot_is_free().await;
    for sql in [
        drop_slot,
        TWO_PHASE,
        "begin; insert into t values (1, 'a'); prepare transaction 'p'",
        "commit prepared 'p'",
    ] {
        rig.pg.sql(sql).await;
    }
    let daemon = rig.start(["t"]).await;
    until_streamed(&rig, "t").await;
    assert_eq!(daemon.metric("walcache_slots_dropped_total", &[("reason", "two_phase")]).await, 1.0);
}

#[tokio::test]
async fn the_slot_that_a_switchover_leaves_behind_is_reported_and_dropped() {
    let mut rig = Rig::new().await;
    let standby = rig.pg.standby().await;
    rig.postgres_url =
        format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres", rig.pg.port, standby.port);
    rig.start(["t"]).await.terminate().await;
    standby.catch_up_with(&rig.pg).await;
    rig.pg.stop().await;
    standby.promote().await;
    let former = std::mem::replace(&mut rig.pg, standby);
    former.write_file("standby.signal", "");
    former.write_file("postgresql.auto.conf", format!("primary_conninfo = '{}'", rig.pg.url));
    former.start().await;

    let warning = format!("the standby 127.0.0.1:{} still has the slot", former.port);
    assert_mentions(&rig.cli(&["check"]).await.success(), &[&warning]);
    assert_mentions(&rig.cli(&["status"]).await.success(), &[&warning]);
    let _daemon = rig.start(["t"]).await;
    until_eq(0, || former.number(SLOTS)).await;
    assert_eq!(status(&rig).await["warnings"], json!([]));
    assert_eq!(rig.pg.number(SLOTS).await, 1);
}

#[tokio::test]
async fn failover_slot_marks_a_new_or_existing_slot_where_postgres_has_them() {
    let rig = Rig::new().await;
    let config = Config::from(["t"]).set("failover_slot", true);
    if rig.pg.major_version().await < 17 {
        rig.configure(config);
        rig.cli(&["run"]).await.failure(2, &["failover_slot", "17"]);
        return;
    }
    rig.start(["t"]).await.terminate().await;
    assert!(rig.pg.slot_is("not failover").await);
    plant_canary(&rig).await;
    rig.start(config.clone()).await.terminate().await;
    assert!(rig.pg.slot_is("failover").await && rig.redis.exists(CANARY).await);

    rig.cli(&["teardown", "--yes"]).await.success();
    let _daemon = rig.start(config).await;
    assert!(rig.pg.slot_is("failover").await);
}

/// Before Postgres 17 there is no such setting, and this shows that the daemon does not send it.
#[tokio::test]
async fn a_roles_transaction_timeout_ends_none_of_the_daemons_connections() {
    let rig = Rig::new().await;
    let config = unprivileged(&rig, ["t"]).await;
    if rig.pg.major_version().await >= 17 {
        rig.pg.sql("alter role daemon set transaction_timeout = '150ms'").await;
    }
    let blocker = rig.pg.connect().await;
    blocker.sql("begin; insert into t values (0, 'open')").await;
    let daemon = rig.spawn(config);
    daemon.until_logged("creating the slot waits").await;
    blocker.sql("commit").await;
    daemon.until_ready().await;

    // Postgres keeps a transaction open while the stopped daemon takes none of these rows.
    daemon.signal(Signal::SIGSTOP);
    rig.pg.sql("insert into t select i, repeat(md5(i::text), 30) from generate_series(1, 20000) i").await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    daemon.signal(Signal::SIGCONT);
    until("the last row arrives", || rig.redis.exists("walcache:t:20000")).await;
    assert!(!rig.pg.log().contains("transaction timeout"), "{}", rig.pg.log());
}
