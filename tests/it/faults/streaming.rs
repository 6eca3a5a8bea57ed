//! Transactions that Postgres sends in blocks before they commit.

use super::scene::*;
use crate::support::*;

const SMALL_BLOCKS: [(&str, &str); 1] = [("logical_decoding_work_mem", "64kB")];

fn many(first: i32, v: &str) -> String {
    format!(
        "insert into t select id, '{v}' || repeat('.', 200) from generate_series({first}, {first} + 2999) id"
    )
}

/// Returns once the daemon has received all that has been written, committed or not.
async fn until_sent(rig: &Rig) {
    rig.settle().await;
    let streamed = "(select stream_count > 0 from pg_stat_replication_slots)";
    until("Postgres has streamed a block", || rig.pg.holds(streamed)).await;
}

async fn assert_redis_equals_postgres(rig: &Rig) {
    rig.settle().await;
    let rows = rig.pg.rows("select 'walcache:t:' || id, row_to_json(t) from t").await;
    let keys = rows.iter().map(|row| row[0].as_deref().unwrap());
    let cached: Vec<Option<String>> =
        rig.redis.query(&Vec::from_iter(["MGET"].into_iter().chain(keys))).await;
    assert!(rows.iter().map(|row| &row[1]).eq(&cached), "a row is missing or wrong");
    assert_eq!(rig.redis.keys("walcache:t:*").await.len(), rows.len());
}

async fn suspensions(daemon: &Daemon) -> f64 {
    daemon.metric("walcache_suspensions_total", &[("table", "t")]).await
}

#[tokio::test]
async fn each_arrives_whole_at_its_commit_less_what_it_rolled_back() {
    let rig = rig_with(&SMALL_BLOCKS).await;
    let daemon = rig.start(["t"]).await;
    let before = suspensions(&daemon).await;
    let (early, late, aborted) = (rig.pg.connect().await, rig.pg.connect().await, rig.pg.connect().await);
    late.sql(&format!("begin; {}; savepoint a; {}", many(10_000, "kept"), many(20_000, "undone"))).await;
    early.sql(&format!("begin; {}", many(30_000, "early"))).await;
    aborted.sql(&format!("begin; {}", many(40_000, "never"))).await;
    late.sql(&format!("savepoint b; update t set v = 'undone'; {}; release b", many(50_000, "undone"))).await;
    rig.pg.sql("insert into t values (1, 'between')").await;
    until_sent(&rig).await;
    assert_redis_equals_postgres(&rig).await;

    aborted.sql("rollback").await;
    early.sql("commit").await;
    late.sql(&format!(
        "rollback to a; savepoint c; {}; delete from t where id < 10100",
        many(60_000, "kept")
    ))
    .await;
    assert_redis_equals_postgres(&rig).await;
    late.sql("commit").await;
    assert_redis_equals_postgres(&rig).await;
    assert_eq!(suspensions(&daemon).await, before);
}

#[tokio::test]
async fn a_migration_that_is_rolled_back_inside_one_leaves_no_trace() {
    let rig = rig_with(&SMALL_BLOCKS).await;
    let daemon = rig.start(["t"]).await;
    let (before, writer) = (suspensions(&daemon).await, rig.pg.connect().await);
    let undone = format!("savepoint a; alter table t add extra int; {}", many(20_000, "undone"));
    writer.sql(&format!("begin; {}; {undone}", many(10_000, "kept"))).await;
    until_sent(&rig).await;
    writer.sql("rollback to a; insert into t values (1, 'after'); commit").await;
    rig.pg.sql("insert into t values (2, 'later')").await;
    assert_redis_equals_postgres(&rig).await;
    assert_eq!(suspensions(&daemon).await, before);
}

#[tokio::test]
async fn one_that_outlives_the_daemon_is_sent_again() {
    let rig = rig_with(&SMALL_BLOCKS).await;
    let (daemon, writer) = (rig.start(["t"]).await, rig.pg.connect().await);
    writer.sql(&format!("begin; {}", many(10_000, "before"))).await;
    until_sent(&rig).await;
    daemon.terminate().await;
    let _successor = rig.start(["t"]).await;
    writer.sql(&format!("{}; commit", many(20_000, "after"))).await;
    assert_redis_equals_postgres(&rig).await;
}

/// After the restart Postgres spills the first subtransaction to disk, and then never reports its abort.
#[tokio::test]
async fn a_rollback_that_postgres_does_not_report_leaves_no_trace() {
    let rig = rig_with(&SMALL_BLOCKS).await;
    let (daemon, writer) = (rig.start(["t"]).await, rig.pg.connect().await);
    let undone = [20_000, 30_000, 40_000].map(|first| many(first, "undone")).join("; ");
    writer.sql(&format!("begin; insert into t values (1, 'kept'); savepoint a; {undone}")).await;
    until_sent(&rig).await;
    daemon.terminate().await;
    let _successor = rig.start(["t"]).await;
    writer.sql(&format!("savepoint b; {}", many(50_000, "undone"))).await;
    rig.settle().await;
    writer.sql("rollback to a; commit").await;
    assert_redis_equals_postgres(&rig).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn no_excluded_value_can_be_read_from_the_daemons_files() {
    let rig = rig_with(&SMALL_BLOCKS).await;
    let (daemon, writer) =
        (rig.start(Config::new().table("t", "exclude = ['v']")).await, rig.pg.connect().await);
    writer.sql(&format!("begin; {}", many(10_000, "a card number"))).await;
    until_sent(&rig).await;

    let open =
        std::fs::read_dir(format!("/proc/{}/fd", daemon.id())).unwrap().flatten().map(|entry| entry.path());
    let files: Vec<_> = open.filter(|path| path.is_file()).flat_map(std::fs::read).collect();
    assert!(files.iter().any(|bytes| bytes.len() > 300_000), "nothing was spooled");
    assert!(!files.iter().any(|bytes| bytes.windows(11).any(|text| text == b"card number")));
}

#[tokio::test]
async fn with_no_room_on_disk_it_arrives_all_the_same() {
    let rig = rig_with(&SMALL_BLOCKS).await;
    rig.configure(["t"]);
    let mut command = rig.command(&["run"]);
    command.env("TMPDIR", rig.folder.path().join("missing"));
    let daemon = Daemon::spawn(command, rig.folder.path());
    daemon.until_ready().await;
    rig.pg.sql(&many(10_000, "kept")).await;
    daemon.until_logged("TMPDIR").await;
    assert_redis_equals_postgres(&rig).await;
}
