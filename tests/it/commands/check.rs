//! `check` reports every prerequisite at once, and changes nothing.

use super::*;
use crate::reader::pooler::PgBouncer;

/// The lines of the report with this outcome, each with the fix below it.
fn findings(output: &Output, outcome: &str) -> String {
    let mut wanted = false;
    let lines = output.stdout.lines().filter(|line| {
        if !line.starts_with(' ') {
            wanted = line.to_lowercase().starts_with(outcome);
        }
        wanted
    });
    lines.collect::<Vec<_>>().join("\n")
}

async fn check(rig: &Rig, config: impl Into<Config>, code: i32) -> Output {
    rig.configure(config);
    rig.cli(&["check"]).await.failure(code, &[])
}

#[tokio::test]
async fn sound_servers_pass_and_are_left_untouched() {
    let pg = Postgres::new().await;
    let redis = Redis::with(&["--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"]).await;
    let rig = Rig::on(pg, redis).await;
    let report = check(&rig, ["t"], 0).await;
    assert_mentions(
        &findings(&report, "pass"),
        &["wal_level", "max_slot_wal_keep_size", "volatile-lru", "tick"],
    );
    assert_eq!(findings(&report, "warn"), "");
    assert_eq!(count_objects(&rig).await, 0);
    assert_eq!(rig.redis.keys("*").await, [""; 0]);
}

#[tokio::test]
async fn risks_are_warnings_and_do_not_fail_it() {
    let redis = Redis::with(&["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-random"]).await;
    let rig = Rig::on(Postgres::with(&[("max_slot_wal_keep_size", "-1")]).await, redis).await;
    let report = check(&rig, ["t"], 0).await;
    assert_mentions(
        &findings(&report, "warn"),
        &["max_slot_wal_keep_size", "temporary", "keep it warm", "allkeys-random"],
    );

    rig.pg.sql("alter system set max_slot_wal_keep_size = '1GB'").await;
    rig.pg.reload().await;
    until_eq("1GB".to_owned(), || rig.pg.one("show max_slot_wal_keep_size")).await;
    assert_mentions(&findings(&check(&rig, ["t"], 0).await, "warn"), &["1.0 GiB is below max_retained_wal"]);
}

#[tokio::test]
async fn every_failure_is_reported_at_once() {
    let pg = Postgres::with(&[
        ("wal_level", "replica"),
        ("synchronous_commit", "local"),
        ("synchronous_standby_names", "*"),
    ])
    .await;
    let rig = Rig::on(pg, Redis::new().await).await;
    rig.pg
        .sql(
            "create table keyless (id int);
              create table anonymous (id int primary key); alter table anonymous replica identity nothing",
        )
        .await;
    rig.redis.kill();
    let report = check(&rig, ["t", "keyless", "anonymous", "absent"], 1).await;
    let port = rig.redis.port.to_string();
    assert_mentions(
        &findings(&report, "fail"),
        &["wal_level", "synchronous_standby_names", "keyless", "anonymous", "absent", &port],
    );
}

#[tokio::test]
async fn its_fixes_can_be_pasted() {
    let rig = Rig::on(Postgres::with(&[("wal_level", "replica")]).await, Redis::new().await).await;
    rig.pg
        .sql(
            r#"create role "cache-daemon" login; create schema "Billing";
                create table "Billing"."Open items" (id int primary key);
                alter table "Billing"."Open items" replica identity nothing"#,
        )
        .await;
    let config = Config::from(["Billing.Open items"]).set("postgres", rig.pg.url_as("cache-daemon"));
    // Twice, because a table's grants are tried only once it can be published.
    for _ in 0..2 {
        let failures = findings(&check(&rig, config.clone(), 1).await, "fail");
        for piece in failures.split([';', '\n']).filter(|piece| !piece.contains("rds_replication")) {
            if let Some(start) = piece.find("ALTER ").or(piece.find("GRANT ")) {
                rig.pg.sql(&piece[start..]).await;
            }
        }
    }
    rig.pg.restart().await;
    let failures = findings(&check(&rig, config.clone(), 1).await, "fail");
    assert!(failures.lines().all(|line| line.contains("walcache setup --print")), "{failures}");
    rig.pg.sql(&rig.cli(&["setup", "--print"]).await.success()).await;
    check(&rig, config, 0).await;
}

#[tokio::test]
async fn no_free_slot_fails_it_but_our_own_slot_does_not() {
    let rig = Rig::on(Postgres::with(&[("max_replication_slots", "1")]).await, Redis::new().await).await;
    rig.pg.sql("select pg_create_physical_replication_slot('theirs')").await;
    assert_mentions(&findings(&check(&rig, ["t"], 1).await, "fail"), &["max_replication_slots"]);

    rig.pg.sql("select pg_drop_replication_slot('theirs')").await;
    let _daemon = rig.start(["t"]).await;
    check(&rig, ["t"], 0).await;
}

#[tokio::test]
async fn no_free_sender_fails_it() {
    let rig = Rig::on(Postgres::with(&[("max_wal_senders", "0")]).await, Redis::new().await).await;
    assert_mentions(&findings(&check(&rig, ["t"], 1).await, "fail"), &["max_wal_senders"]);
}

#[tokio::test]
async fn an_encoding_that_cannot_promise_utf_8_fails_it() {
    let rig = Rig::on(Postgres::with_encoding("SQL_ASCII").await, Redis::new().await).await;
    assert_mentions(&findings(&check(&rig, ["t"], 1).await, "fail"), &["SQL_ASCII"]);
}

#[tokio::test]
async fn row_level_security_that_binds_the_role_is_reported() {
    let rig = Rig::new().await;
    rig.pg
        .sql(
            "create role daemon login replication; grant select on t, tick to daemon;
              alter table t enable row level security",
        )
        .await;
    rig.configure(Config::from(["t"]).set("postgres", rig.pg.url_as("daemon")));
    let report = rig.cli(&["check"]).await;
    assert_mentions(&(findings(&report, "warn") + &findings(&report, "fail")), &["row-level security"]);
}

#[tokio::test]
async fn a_redis_user_that_may_not_do_the_work_fails_it() {
    let rig = Rig::new().await;
    let url = format!("redis://limited:secret@127.0.0.1:{}", rig.redis.port);
    for (rules, code) in [
        ("~walcache:* -@admin -@dangerous +info", 0),
        ("~other:*", 1),
        ("~* -@scripting", 1),
        ("~* -scan", 1),
    ] {
        let command = format!("ACL SETUSER limited reset on >secret +@all {rules}");
        rig.redis.run(&Vec::from_iter(command.split(' '))).await;
        let report = check(&rig, Config::from(["t"]).set("redis", &*url), code).await;
        assert_eq!(findings(&report, "fail").contains("ACL"), code == 1, "{rules}: {}", report.stdout);
    }
}

#[tokio::test]
async fn a_listen_address_that_run_would_refuse_fails_it() {
    let rig = Rig::new().await;
    let report = check(&rig, Config::from(["t"]).set("listen", "everywhere"), 1).await;
    assert_mentions(&findings(&report, "fail"), &["everywhere"]);
}

#[tokio::test]
async fn a_pooler_in_the_way_fails_it() {
    let rig = Rig::new().await;
    let pooler = PgBouncer::start(&rig, "postgres").await;
    let report = check(&rig, Config::from(["t"]).set("postgres", &*pooler.url), 1).await;
    assert_mentions(&findings(&report, "fail"), &["pooler", "direct or unpooled URL"]);
}
