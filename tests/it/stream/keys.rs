//! How a row's key is spelled, by the stream and by readers alike.

use super::*;

#[tokio::test]
async fn composite_keys_follow_the_keys_order_and_never_collide() {
    let rig = Rig::new().await;
    rig.pg.sql("create table pair (second text, first text, primary key (first, second))").await;
    let _daemon = rig.start(["pair"]).await;
    let rows = [
        ("a:b", "c", "a%3Ab:c"),
        ("a", "b:c", "a:b%3Ac"),
        ("a%3Ab", "c", "a%253Ab:c"),
        ("", "", ":"),
        ("{tag}", "[*?]", "%7Btag%7D:[*?]"),
        ("\"q\" \\", "línea\n2", "\"q\" \\:línea\n2"),
    ];
    for (first, second, key) in rows {
        rig.pg.sql(&format!("insert into pair values ({}, {})", literal(second), literal(first))).await;
        let row = json!({"first": first, "second": second});
        let key = format!("pair:{key}");
        until_eq(row.clone(), || rig.row(&key)).await;
        until_hit(&rig, &["pair", first, second], row).await;
    }
    assert_eq!(rig.redis.keys("walcache:pair:*").await.len(), rows.len());
}

#[tokio::test]
async fn a_key_is_spelled_as_in_the_rows_json_and_no_other_spelling_is_stored() {
    // The type, a spelling that Postgres accepts, and the one in the row's JSON.
    let cases = [
        ("bigint", "007", "7"),
        ("numeric(4, 2)", "1.5", "1.50"),
        ("float8", "1000000000000000000000", "1e+21"),
        ("bool", "yes", "true"),
        ("uuid", "A0EEBC999C0B4EF8BB6D6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("char(4)", "ab", "ab  "),
        ("citext", "MIXED", "Mixed"),
        ("bytea", "A", "\\x41"),
        ("date", "2024-2-9", "2024-02-09"),
        ("timestamp", "2024-02-09 01:02:03", "2024-02-09T01:02:03"),
        ("timestamptz", "2024-02-09 03:02:03+02", "2024-02-09T01:02:03+00:00"),
        ("inet", "2001:DB8:0::1", "2001:db8::1"),
    ];
    let rig = Rig::new().await;
    rig.pg.sql("create extension citext").await;
    for (n, (kind, ..)) in cases.iter().enumerate() {
        rig.pg.sql(&format!("create table k{n} (id {kind} primary key)")).await;
    }
    let _daemon = rig.start((0..cases.len()).map(|n| format!("k{n}"))).await;
    for (n, (kind, accepted, spelled)) in cases.into_iter().enumerate() {
        let (table, key) = (format!("k{n}"), format!("k{n}:{}", spelled.replace(':', "%3A")));
        assert_eq!(rig.get(&[&table, accepted]).await.1, Value::Null, "{kind}");
        rig.pg.sql(&format!("insert into {table} values ({})", literal(spelled))).await;
        until_cached(&rig, &key, &table, "true").await;
        let row = rig.row(&key).await;
        until_hit(&rig, &[&table, spelled], row.clone()).await;
        assert_eq!(rig.get(&[&table, accepted]).await.1, row, "{kind}");

        rig.pg.sql(&format!("delete from {table}")).await;
        rig.settle().await;
        assert_eq!(rig.redis.keys(&format!("walcache:{table}:*")).await, [""; 0], "{kind}");
        assert_eq!(rig.get(&[&table, accepted]).await.1, Value::Null, "{kind}");
    }
}

#[tokio::test]
async fn templates_place_the_parts_anywhere() {
    let rig = Rig::new().await;
    rig.pg.sql("create table seats (flight text, seat int, primary key (flight, seat))").await;
    let _daemon =
        rig.start(Config::new().table("seats", "key = 'app[1]:seat:{seat}:on:{flight}:json'")).await;
    rig.pg.sql("insert into seats values ('X:1', 14)").await;
    rig.settle().await;
    let (key, row) = ("app[1]:seat:14:on:X%3A1:json", json!({"flight": "X:1", "seat": 14}));
    assert_eq!(rig.redis.keys("app*").await, [key]);

    rig.redis.run(&["DEL", key]).await;
    until_hit(&rig, &["seats", "X:1", "14"], row).await;
    assert_eq!(rig.redis.keys("app*").await, [key]);

    // The brackets are text, not a pattern.
    rig.redis.run(&["SET", "app1:seat:14:on:X:json", "not ours"]).await;
    rig.pg.sql("truncate seats").await;
    until_eq(["app1:seat:14:on:X:json"], || rig.redis.keys("app*")).await;
}

#[tokio::test]
async fn a_hashed_key_is_in_neither_the_key_nor_the_value() {
    let rig = Rig::new().await;
    rig.pg.sql("create table logins (visits int unique, token text primary key, note json)").await;
    let _daemon = rig.start(Config::new().table("logins", "hash_key = true\nlookups = ['visits']")).await;
    rig.pg.sql("insert into logins values (1, 'secret-1', ' [] ')").await;
    let key = format!("logins:{}", rig.pg.one("select encode(sha256('secret-1'), 'hex')").await);
    let stored = Some(r#"{"visits":1,"note": [] }"#.to_owned());
    let whole = json!({"visits": 1, "token": "secret-1", "note": []});
    until_eq(stored.clone(), || rig.raw(&key)).await;

    for fill in [&["get", "logins", "secret-1"][..], &["warm", "logins"]] {
        rig.redis.run(&["DEL", &format!("walcache:{key}")]).await;
        rig.cli(fill).await.success();
        assert_eq!(rig.raw(&key).await, stored, "{fill:?}");
    }
    until_hit(&rig, &["logins", "secret-1"], whole.clone()).await;
    until_hit(&rig, &["logins", "secret-2"], Value::Null).await;
    assert_eq!(rig.get(&["--by", "visits", "logins", "1"]).await, (Source::Postgres, whole));
    assert_eq!(rig.redis.keys("*~hint*").await, [""; 0]);
    assert_eq!(rig.redis.keys("*secret*").await, [""; 0]);

    rig.pg.sql("delete from logins").await;
    until_eq(None, || rig.raw(&key)).await;
}

#[tokio::test]
async fn a_key_large_enough_to_be_stored_out_of_line_still_names_its_row() {
    let rig = Rig::new().await;
    rig.pg
        .sql("create table big (id text primary key, n int); alter table big alter id set storage external")
        .await;
    let _daemon = rig.start(["big"]).await;
    let id = "k".repeat(2400);
    let key = format!("big:{id}");
    for statement in [&format!("insert into big values ('{id}', 1)"), "update big set n = 2"] {
        rig.pg.sql(statement).await;
        until_cached(&rig, &key, "big", "true").await;
    }
    assert!(
        rig.pg.holds("select pg_relation_size(reltoastrelid) > 0 from pg_class where relname = 'big'").await
    );

    rig.pg.sql("update big set id = id || '2'").await;
    until_cached(&rig, &format!("{key}2"), "big", "true").await;
    rig.pg.sql("delete from big").await;
    rig.settle().await;
    assert_eq!(rig.redis.keys("walcache:big:*").await, [""; 0]);
}
