//! Lists. `random_changes` checks that they follow the table.

use walcache::List;

use super::orders::*;
use super::*;

async fn source_and_ids(cache: &Cache, list: List<Value>) -> (Source, Vec<i64>) {
    let (source, rows) = read(cache, list).await;
    (source, ids(&rows))
}

fn stats(cache: &Cache) -> TableStats {
    cache.stats().lists["orders"].clone()
}

#[tokio::test]
async fn a_list_on_a_listed_column_outlives_other_groups_from_its_first_entry() {
    let (rig, _daemon, cache) = shop(GROUPED).await;
    until_hit(|| top(&cache, 1)).await;
    change(&rig, "insert into orders values (9, 2, 99, 'x')").await;
    assert_eq!(source_and_ids(&cache, top(&cache, 1)).await, (Source::Cache, vec![8, 6]));
    change(&rig, "update orders set customer = 1 where id = 9").await;
    let (rows, outcome) = top(&cache, 1).with_outcome().await.unwrap();
    assert_eq!(
        (ids(&rows.into()), outcome.to_string()),
        (vec![9, 8], "outdated: a row of orders has changed".into())
    );
    assert_eq!((stats(&cache).hits, stats(&cache).misses), (2, 2));
}

#[tokio::test]
async fn a_token_a_pause_and_a_flush_reach_lists_and_queries() {
    let (rig, daemon, cache) = shop(GROUPED).await;
    let count = || cache.query("select count(*) from orders", ());
    let until_both_hit = async || {
        until_hit(|| top(&cache, 1)).await;
        until_hit(count).await;
    };
    let reasons = async || {
        outlast_fresh_keys().await;
        [reason(top(&cache, 1)).await, reason(count()).await]
    };
    until_both_hit().await;

    rig.cli(&["pause", "orders"]).await.success();
    assert_eq!(reasons().await, ["not_fresh"; 2]);
    rig.cli(&["resume", "orders"]).await.success();
    until_both_hit().await;

    let version =
        async || rig.raw("~fresh:orders").await.map(|fresh| fresh.split(' ').nth(1).map(str::to_owned));
    let before = version().await;
    rig.cli(&["flush", "orders"]).await.success();
    until("the flush is done", || async { version().await.is_some_and(|now| Some(now) != before) }).await;
    assert!(!reasons().await.contains(&"hit"));
    until_both_hit().await;

    daemon.kill();
    rig.pg.sql("insert into orders values (9, 1, 99, '')").await;
    let token = cache.token().await.unwrap();
    assert_eq!(reasons().await, ["hit"; 2]);
    assert_eq!(source_and_ids(&cache, top(&cache, 1).after(&token)).await, (Source::Postgres, vec![9, 8]));
    let of_the_handle =
        cache.table("orders").unwrap().after(&token).list().eq("customer", 1).desc("rank").limit(2);
    assert_eq!(source_and_ids(&cache, of_the_handle).await, (Source::Postgres, vec![9, 8]));
    assert_eq!(read(&cache, count().after(&token)).await, (Source::Postgres, json!([{ "count": 9 }])));
}

#[tokio::test]
async fn a_list_hides_what_its_table_hides() {
    let (rig, _daemon, cache) = shop("lists = ['customer']\nexclude = ['note']\nhash_key = true").await;
    let expected = json!([{ "id": 8, "customer": 1, "rank": 80 }, { "id": 6, "customer": 1, "rank": 60 }]);
    assert_comes_to_hit(&cache, &expected, || top(&cache, 1)).await;
    assert_eq!(entries(&rig).await, [""; 0], "it shows the hashed key");
    assert_fails(top(&cache, 1).eq("note", "").await, Error::Table, &["note"]);
    assert_fails(top(&cache, 1).asc("note").await, Error::Table, &["note"]);
}

#[tokio::test]
async fn a_list_follows_its_tables_columns_with_a_daemon_or_without() {
    let (rig, daemon, cache) = shop("").await;
    let first = || cache.table::<Value>("customers").unwrap().list().limit(1);
    until_hit(first).await;
    rig.pg.sql("alter table customers add tier int default 3").await;
    let expected = json!([{ "id": 1, "email": "a", "tier": 3 }]);
    assert_eq!(read(&cache, first().eq("tier", 3)).await.1, expected);
    until_eq((Source::Cache, expected), || read(&cache, first())).await;
    daemon.kill();
    rig.pg.sql("alter table customers drop email, add name text").await;
    assert_eq!(read(&cache, first().offset(1)).await.1, json!([{ "id": 2, "tier": 3, "name": null }]));
}

#[tokio::test]
async fn bad_columns_and_values_are_errors_that_name_them() {
    let (_rig, _daemon, cache) = shop(GROUPED).await;
    until_hit(|| top(&cache, 1)).await;
    assert_fails(top(&cache, 1).asc("rank; drop table orders").await, Error::Table, &["drop table"]);
    assert_fails(top(&cache, "seven").await, Error::Key, &["seven"]);
    assert_fails(top(&cache, "7\0").await, Error::Key, &[]);
    assert_fails(top(&cache, (1, 2)).await, Error::Key, &["customer", "once for each"]);
    assert_fails(top(&cache, "7".repeat(100_000)).await, Error::Key, &[]);
    assert_eq!(top(&cache, 1).eq("note", "' or ''='").await, Ok(Vec::new()));
    assert_eq!(top(&cache, 1).limit(u64::MAX).offset(u64::MAX).await, Ok(Vec::new()));

    #[derive(Debug, serde::Deserialize)]
    #[expect(dead_code, reason = "it never fits")]
    struct Wrong {
        rank: String,
    }
    let wrong = cache.table::<Wrong>("orders").unwrap().list().eq("customer", 1).desc("rank").limit(2);
    let error = wrong.await.unwrap_err();
    assert!(matches!(&error, Error::Decode { table, column, .. } if table == "orders" && column == "rank"));
    assert_eq!(stats(&cache).fallbacks.undecodable, 1);
}

#[tokio::test]
async fn both_work_with_no_redis_and_with_no_daemon() {
    let (rig, _daemon, cache) = shop(GROUPED).await;
    rig.redis.kill();
    for cache in [&cache, &patient().direct(&rig.postgres_url).await.unwrap()] {
        assert_eq!(source_and_ids(cache, top(cache, 2).offset(1)).await, (Source::Postgres, vec![5, 3]));
        let last = cache.query("select max(id) as id from orders", ());
        assert_eq!(read(cache, last).await, (Source::Postgres, json!([{ "id": 8 }])));
    }
    assert_eq!((stats(&cache).fallbacks.redis_down, cache.stats().queries.fallbacks.redis_down), (1, 1));
}

#[tokio::test]
async fn the_commands_print_one_array_for_each_line() {
    let (rig, _daemon, _cache) = shop("lists = ['customer']\ncolumns = ['id', 'customer']").await;
    change(&rig, "insert into orders values (9, null)").await;
    let list =
        ["list", "--show-source", "orders", "--where", "customer", "--order-by=-id", "--limit", "1", "-"];
    let (eight, nine) = (r#"[{"id":8,"customer":1}]"#, r#"[{"id":9,"customer":null}]"#);
    let printed = async || run(rig.command(&list), "1\n\\N\n").await.success();
    assert_eq!(printed().await, format!("postgres\t{eight}\npostgres\t{nine}\n"));
    until_eq(format!("cache\t{eight}\ncache\t{nine}\n"), printed).await;
    rig.cli(&["list", "orders", "--where", "customer"]).await.failure(2, &["one value for each --where"]);

    let query =
        ["query", "--why", "--exact", "select email from customers where id = coalesce($1, 2)", "\\N"];
    let why = async || {
        let output = rig.cli(&query).await;
        assert_eq!(output.stdout, "[{\"email\":\"b\"}]\n");
        output.stderr
    };
    assert_eq!(why().await, "no_plan: the daemon has not planned it yet\n");
    until_eq("hit: it was in Redis\n", why).await;
    rig.cli(&["query", "delete from orders"]).await.failure(2, &["writes nothing"]);
}
