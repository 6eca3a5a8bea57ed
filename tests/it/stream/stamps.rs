//! The stamps that lists and queries are checked against, as the stream leaves them in Redis.

use super::*;

async fn started() -> (Rig, Daemon) {
    let rig = Rig::new().await;
    rig.pg
        .sql("create table orders (id int primary key, n int); insert into orders values (1, 0), (2, 0)")
        .await;
    let daemon = rig.start(Config::from(["t", "orders"]).set("max_staleness", "60s")).await;
    (rig, daemon)
}

/// The epoch and the table stamp.
async fn stamps(rig: &Rig, table: &str) -> (String, String) {
    let value =
        until_some("the table is fresh", || async { rig.raw(&format!("~fresh:{table}")).await }).await;
    let fields: Vec<_> = value.split(' ').collect();
    (fields[5].to_owned(), fields[6].to_owned())
}

async fn stamps_after(rig: &Rig, table: &str, change: &str) -> (String, String) {
    rig.pg.sql(change).await;
    rig.settle().await;
    stamps(rig, table).await
}

#[tokio::test]
async fn the_table_stamp_changes_with_the_tables_own_rows() {
    let (rig, _daemon) = started().await;
    let mut seen = vec![stamps(&rig, "orders").await];
    for change in
        ["insert into orders values (3)", "update orders set n = 1", "delete from orders where id = 3"]
    {
        let now = stamps_after(&rig, "orders", change).await;
        assert!(now.0 == seen[0].0 && !seen.contains(&now), "{change}: {now:?} after {seen:?}");
        seen.push(now);
    }
    assert_eq!(Some(&stamps_after(&rig, "orders", "insert into t values (1)").await), seen.last());
}

#[tokio::test]
async fn a_new_epoch_begins_when_the_table_was_suspended() {
    let (rig, _daemon) = started().await;
    let first = stamps(&rig, "orders").await.0;
    assert_ne!(stamps_after(&rig, "orders", "truncate orders").await.0, first);
}

#[tokio::test]
async fn the_position_never_passes_a_commit_before_the_stamp_has_it() {
    let (rig, _daemon) = started().await;
    rig.pg.sql("create table uncached (n int)").await;
    for n in 0..50 {
        let before = stamps(&rig, "orders").await;
        rig.pg.sql(&format!("update orders set n = {n}")).await;
        rig.pg.sql("insert into uncached values (1)").await;
        let hex = |text: &str, field| u64::from_str_radix(text.split(' ').nth(field).unwrap(), 16).unwrap();
        let token = hex(&rig.pg.one("select walcache.position()").await, 1);
        let fresh = until_some("the position is published", || async {
            let (position, fresh): (String, String) =
                rig.redis.query(&["MGET", "walcache:~position", "walcache:~fresh:orders"]).await;
            (hex(&position, 2) >= token).then_some(fresh)
        })
        .await;
        assert_ne!(fresh.split(' ').nth(6), Some(before.1.as_str()));
    }
}

#[tokio::test]
async fn a_handover_keeps_the_stamps_and_a_crash_keeps_the_epoch() {
    let (rig, daemon) = started().await;
    let before = stamps_after(&rig, "orders", "update orders set n = 1").await;
    daemon.terminate().await;
    let daemon = rig.start(rig.config()).await;
    assert_eq!(stamps(&rig, "orders").await, before);

    let changed = stamps_after(&rig, "orders", "update orders set n = 2").await;
    daemon.kill();
    let _daemon = rig.start(rig.config()).await;
    let after = stamps(&rig, "orders").await;
    assert!(after.0 == before.0 && after.1 != before.1, "{before:?}, then {changed:?}, then {after:?}");
}
