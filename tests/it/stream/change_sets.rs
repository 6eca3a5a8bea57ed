//! The change sets, as the stream leaves them in Redis.

use std::collections::BTreeMap;

use super::*;

const SET: &str = "walcache:~changes:orders";
const ORDERS: &str = "create table orders (id int primary key, shop int, status text, n int);
    alter table orders alter status set storage external;
    insert into orders values (1, 7, 'new', 0), (2, 8, repeat('x', 5000), 0)";

async fn started(column: &str) -> (Rig, Daemon) {
    let rig = Rig::new().await;
    rig.pg.sql(ORDERS).await;
    let config =
        Config::from(["t"]).table("orders", &format!("lists = ['{column}']")).set("max_staleness", "60s");
    let daemon = rig.start(config).await;
    (rig, daemon)
}

async fn stamp(rig: &Rig) -> u64 {
    u64::from_str_radix(rig.raw("~fresh:orders").await.unwrap().split(' ').nth(6).unwrap(), 16).unwrap()
}

/// The table's stamp from before the change, and the set's scores after it.
async fn after(rig: &Rig, change: &str) -> (u64, BTreeMap<String, u64>) {
    let before = stamp(rig).await;
    rig.pg.sql(change).await;
    rig.settle().await;
    let scores: Vec<(String, f64)> = rig.redis.query(&["ZRANGE", SET, "0", "-1", "WITHSCORES"]).await;
    (before, scores.into_iter().map(|(member, score)| (member, score as u64)).collect())
}

async fn mark(rig: &Rig, column: &str, value: &str) -> String {
    let text = format!("convert_to(salt || ' {column} {value}', 'UTF8')");
    rig.pg.one(&format!("select left(encode(sha256({text}), 'hex'), 16) from walcache.manifest")).await
}

#[tokio::test]
async fn a_change_leaves_its_own_marks_and_extends_the_span() {
    let (rig, _daemon) = started("shop").await;
    let first = stamp(&rig).await;
    for (change, marks, rewritten) in [
        ("insert into orders values (3, 9)", vec![("shop", "9")], false),
        ("insert into orders values (4)", vec![("shop is null", "")], false),
        ("update orders set n = 1 where id = 1", vec![("", "1"), ("shop", "7")], true),
        ("update orders set id = 5, shop = 8 where id = 3", vec![("", "3"), ("shop", "8")], true),
        ("delete from orders where id = 2", vec![("", "2")], true),
    ] {
        let (before, mut scores) = after(&rig, change).await;
        assert_eq!(scores["from:shop"], first);
        let end = scores.extract_if(.., |member, _| member.starts_with("to:")).map(|(_, score)| score);
        assert_eq!(end.collect::<Vec<_>>(), [stamp(&rig).await]);
        let mut expected = Vec::from_iter(rewritten.then(|| "rewritten".to_owned()));
        for (column, value) in marks {
            expected.push(mark(&rig, column, value).await);
        }
        expected.sort();
        scores.retain(|_, score| *score > before);
        assert_eq!(Vec::from_iter(scores.into_keys()), expected, "{change}");
    }
    assert!(!rig.redis.exists("walcache:~changes:tick").await, "no column of that table is tracked");
}

#[tokio::test]
async fn the_span_leaves_out_every_change_that_left_no_marks() {
    let (rig, daemon) = started("status").await;
    // The stream leaves out the unchanged status, which is stored out of line.
    for unmarked in
        ["update orders set n = 1 where id = 2", "insert into orders select generate_series(10, 5000)"]
    {
        let (before, scores) = after(&rig, "update orders set n = 1 where id = 1").await;
        assert!(scores["from:status"] <= before);
        let (_, scores) = after(&rig, unmarked).await;
        assert_eq!((scores["from:status"], scores.len()), (stamp(&rig).await, 3), "{unmarked}");
    }

    rig.redis.run(&["SET", SET, "another type"]).await;
    rig.pg.sql("update orders set n = 2 where id = 1").await;
    rig.settle().await;
    let (before, scores) = after(&rig, "update orders set n = 3 where id = 1").await;
    assert_eq!(scores["from:status"], before);

    for lists in ["[]", "['status']"] {
        rig.configure(rig.config().table("orders", &format!("lists = {lists}")));
        let fresh = rig.raw("~fresh:orders").await.unwrap();
        rig.cli(&["setup"]).await.success();
        let catalog = fresh.rsplit(' ').next().unwrap();
        until("the daemon follows", || async { !rig.raw("~fresh:orders").await.unwrap().ends_with(catalog) })
            .await;
        let (before, scores) = after(&rig, "update orders set n = n + 1 where id = 1").await;
        assert_eq!(scores["from:status"] == before, lists != "[]");
    }
    assert_eq!(daemon.metric("walcache_errors_total", &[("server", "redis")]).await, 0.0);
}

#[tokio::test]
async fn a_full_set_loses_its_oldest_marks_and_the_start_of_its_span() {
    let (rig, _daemon) = started("shop").await;
    let first = stamp(&rig).await;
    for start in (10..40_000).step_by(2000) {
        rig.pg
            .sql(&format!("insert into orders select i, i from generate_series({start}, {start} + 1999) i"))
            .await;
        rig.settle().await;
    }
    let (before, scores) = after(&rig, "insert into orders values (0, 0)").await;
    assert!((20_000..=32_768).contains(&scores.len()), "{}", scores.len());
    assert!((first + 1..before).contains(&scores["from:shop"]));
    assert!(!scores.contains_key(&mark(&rig, "shop", "10").await));
    assert_eq!(scores.values().min(), Some(&scores["from:shop"]));
}

#[tokio::test]
async fn a_user_without_sorted_sets_streams_and_is_told_the_rule() {
    let rig = Rig::new().await;
    rig.redis.run(&["ACL", "SETUSER", "daemon", "on", ">pw", "+@all", "-@sortedset", "~*", "&*"]).await;
    let url = format!("redis://daemon:pw@127.0.0.1:{}", rig.redis.port);
    let _daemon = rig.start(Config::new().table("t", "lists = ['v']").set("redis", url)).await;
    rig.pg.sql("insert into t values (1, 'a')").await;
    until_cached(&rig, "t:1", "t", "id = 1").await;
    assert_mentions(&rig.cli(&["check"]).await.success(), &["+zmscore"]);
}
