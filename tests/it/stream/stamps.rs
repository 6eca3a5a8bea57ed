//! The stamps that lists and queries are checked against, as the stream leaves them in Redis.

use sha2::{Digest, Sha256};

use super::*;

const ORDERS: &str =
    "create table orders (id int primary key, shop int, placed timestamptz, status text, n int);
    alter table orders alter status set storage external;
    insert into orders values (1, 7, '2026-01-01 01:00+01', 'new', 0), (2, 8, null, repeat('x', 5000), 0)";

async fn started(lists: &str) -> (Rig, Daemon) {
    let rig = Rig::new().await;
    rig.pg.sql(ORDERS).await;
    let config = Config::from(["t"]).table("orders", &format!("lists = {lists}")).set("max_staleness", "60s");
    let daemon = rig.start(config).await;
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

fn group_key(texts: &[Option<&str>]) -> String {
    let mut digest = Sha256::new();
    for text in texts {
        digest.update(text.map_or(u64::MAX, |text| text.len() as u64).to_be_bytes());
        digest.update(text.unwrap_or_default());
    }
    format!("walcache:~group:orders:{}", hex::encode(&digest.finalize()[..16]))
}

#[tokio::test]
async fn the_table_stamp_changes_with_the_tables_own_rows() {
    let (rig, _daemon) = started("[]").await;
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
async fn a_change_deletes_the_stamps_of_the_groups_that_its_row_is_then_in() {
    let (rig, _daemon) = started(r#"["shop", ["placed", "shop"]]"#).await;
    let keys = [
        group_key(&[Some("shop"), Some("7")]),
        group_key(&[Some("shop"), Some("8")]),
        group_key(&[Some("placed"), Some("2026-01-01T00:00:00+00:00"), Some("shop"), Some("7")]),
        group_key(&[Some("placed"), None, Some("shop"), Some("8")]),
    ];
    for (change, kept) in [
        ("update orders set n = 1 where id = 1", [false, true, false, true]),
        ("insert into orders values (3, 8)", [true, false, true, false]),
        ("update orders set shop = 7 where id = 3", [false, true, true, true]),
        ("delete from orders", [true; 4]),
    ] {
        for key in &keys {
            rig.redis.run(&["SET", key, "stamp"]).await;
        }
        rig.pg.sql(change).await;
        rig.settle().await;
        for (key, kept) in keys.iter().zip(kept) {
            assert_eq!(rig.redis.exists(key).await, kept, "{key} after {change}");
        }
    }
}

#[tokio::test]
async fn a_new_epoch_begins_when_a_group_is_unknown_or_the_table_was_suspended() {
    let (rig, _daemon) = started(r#"["status"]"#).await;
    let first = stamps(&rig, "orders").await.0;
    assert_eq!(stamps_after(&rig, "orders", "update orders set n = 1 where id = 1").await.0, first);
    // The stream leaves out the unchanged status, which is stored out of line.
    let second = stamps_after(&rig, "orders", "update orders set n = 1 where id = 2").await.0;
    assert_ne!(second, first);
    let third = stamps_after(&rig, "orders", "truncate orders").await.0;
    assert!(third != first && third != second);
}

#[tokio::test]
async fn a_handover_keeps_the_stamps_and_a_crash_keeps_the_epoch() {
    let (rig, daemon) = started("[]").await;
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
