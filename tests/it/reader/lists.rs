//! Lists. `random_changes` checks that they follow the table.

use futures_util::future::join_all;
use walcache::List;

use super::orders::*;
use super::*;

fn top(cache: &Cache, customer: impl Key) -> List<Value> {
    cache.table("orders").unwrap().list().eq("customer", customer).desc("rank").limit(2)
}

async fn source_and_ids(cache: &Cache, list: List<Value>) -> (Source, Vec<i64>) {
    let (source, rows) = read(cache, list).await;
    (source, ids(&rows))
}

fn stats(cache: &Cache) -> TableStats {
    cache.stats().lists["orders"].clone()
}

#[tokio::test]
async fn only_a_grouped_list_survives_changes_to_other_groups() {
    let (rig, _daemon, cache) = shop(GROUPED).await;
    let by_note = || cache.table("orders").unwrap().list().eq("note", "").limit(1);
    for source in [Source::Postgres, Source::Cache] {
        assert_eq!(source_and_ids(&cache, top(&cache, 1)).await, (source, vec![8, 6]));
        assert_eq!(source_and_ids(&cache, by_note()).await, (source, vec![1]));
    }
    rig.pg.sql("insert into orders values (9, 2, 99, 'x')").await;
    rig.settle().await;
    assert_eq!(source_and_ids(&cache, top(&cache, 1)).await, (Source::Cache, vec![8, 6]));
    assert_eq!(source_and_ids(&cache, by_note()).await, (Source::Postgres, vec![1]));
    let TableStats { hits, misses, queries, .. } = stats(&cache);
    assert_eq!((hits, misses, queries), (3, 3, 3));
}

#[tokio::test]
async fn a_token_a_pause_and_a_flush_reach_lists_and_queries() {
    let (rig, daemon, cache) = shop(GROUPED).await;
    let count = || cache.query("select count(*) from orders", ());
    let assert_both_hit = async || {
        let rows =
            oracle(&rig.pg, "select * from orders where customer = 1 order by rank desc limit 2").await;
        assert_comes_to_hit(&cache, &rows, || top(&cache, 1)).await;
        assert_comes_to_hit(&cache, &oracle(&rig.pg, "select count(*) from orders").await, count).await;
    };
    let sources = async || (read(&cache, top(&cache, 1)).await.0, read(&cache, count()).await.0);
    assert_both_hit().await;

    rig.cli(&["pause", "orders"]).await.success();
    assert_eq!(sources().await, (Source::Postgres, Source::Postgres));
    assert_eq!((stats(&cache).fallbacks.not_fresh, cache.stats().queries.fallbacks.not_fresh), (1, 1));
    rig.cli(&["resume", "orders"]).await.success();
    assert_both_hit().await;

    let version =
        async || rig.raw("~fresh:orders").await.map(|fresh| fresh.split(' ').nth(1).map(str::to_owned));
    let before = version().await;
    rig.cli(&["flush", "orders"]).await.success();
    until("the flush is done", || async { version().await.is_some_and(|now| Some(now) != before) }).await;
    assert_eq!(sources().await, (Source::Postgres, Source::Postgres));
    assert_both_hit().await;

    daemon.kill();
    rig.pg.sql("insert into orders values (9, 1, 99, '')").await;
    let token = cache.token().await.unwrap();
    assert_eq!(sources().await, (Source::Cache, Source::Cache));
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
    let entry = rig.redis.get(&rig.redis.keys("walcache:~list:*").await[0]).await.unwrap();
    assert!(!entry.contains("orders:8\""), "{entry}");
    assert_fails(top(&cache, 1).eq("note", "").await, Error::Table, &["note"]);
    assert_fails(top(&cache, 1).asc("note").await, Error::Table, &["note"]);
}

#[tokio::test]
async fn bad_columns_and_values_are_errors_that_name_them() {
    let (_rig, _daemon, cache) = shop(GROUPED).await;
    assert_fails(top(&cache, 1).asc("rank; drop table orders").await, Error::Table, &["drop table"]);
    assert_fails(top(&cache, "seven").await, Error::Key, &["seven"]);
    assert_fails(top(&cache, (1, 2)).await, Error::Key, &["customer", "once for each"]);
    assert_fails(top(&cache, "7".repeat(100_000)).await, Error::Key, &[]);
    assert_eq!(top(&cache, 1).eq("note", "' or ''='").await, Ok(Vec::new()));

    #[derive(Debug, serde::Deserialize)]
    #[expect(dead_code, reason = "it never fits")]
    struct Wrong {
        rank: String,
    }
    let wrong = cache.table::<Wrong>("orders").unwrap().list().limit(1);
    for _ in 0..2 {
        let error = wrong.clone().await.unwrap_err();
        assert!(
            matches!(&error, Error::Decode { table, column, .. } if table == "orders" && column == "rank")
        );
    }
    assert_eq!(stats(&cache).fallbacks.undecodable, 1);
}

#[tokio::test]
async fn a_long_list_is_read_whole_and_not_stored() {
    let (rig, _daemon, cache) = shop("").await;
    rig.pg.sql("insert into orders select n, 3, n from generate_series(1001, 2001) n").await;
    rig.settle().await;
    let all = || cache.table::<Value>("orders").unwrap().list().eq("customer", 3);
    for _ in 0..2 {
        assert_eq!(source_and_ids(&cache, all()).await, (Source::Postgres, (1001..=2001).collect()));
        assert_eq!(source_and_ids(&cache, all().offset(1000).limit(5)).await, (Source::Postgres, vec![2001]));
    }
    assert_eq!(stats(&cache).fallbacks.too_large, 4);
    for source in [Source::Postgres, Source::Cache] {
        assert_eq!(source_and_ids(&cache, all().offset(999).limit(1)).await, (source, vec![2000]));
    }
}

#[tokio::test]
async fn concurrent_misses_share_one_query() {
    let (_rig, _daemon, cache) = shop(GROUPED).await;
    let lists = join_all((0..100).map(|_| top(&cache, 1).into_future())).await;
    assert!(lists.into_iter().all(|rows| ids(&rows.unwrap().into()) == [8, 6]));
    let sums = join_all((0..100).map(|_| cache.query("select sum(id) from orders", ()).into_future())).await;
    assert_eq!(sums, vec![Ok(vec![json!({ "sum": 36 })]); 100]);
    assert_eq!((stats(&cache).queries, cache.stats().queries.queries), (1, 1));
}

#[tokio::test]
async fn entries_that_keep_dying_unread_are_no_longer_stored() {
    let (rig, _daemon, cache) = shop("").await;
    let entries = async || {
        let keys =
            [rig.redis.keys("walcache:~list:*").await, rig.redis.keys("walcache:~query:*").await].concat();
        join_all(keys.iter().map(|key| rig.redis.get(key))).await
    };
    let mut last = vec![None, None];
    for change in 0..=8 {
        rig.pg.sql("update orders set rank = rank + 1 where id = 1").await;
        rig.settle().await;
        top(&cache, 1).await.unwrap();
        cache.query::<Value>("select sum(rank) from orders", ()).await.unwrap();
        let now = entries().await;
        let stored: Vec<_> = now.iter().zip(&last).map(|(now, last)| now != last).collect();
        assert_eq!(stored, [change < 8; 2], "after change {change}");
        last = now;
    }
}

#[tokio::test]
async fn one_change_that_outdates_many_entries_does_not_stop_them_being_stored() {
    let (rig, _daemon, cache) = shop("").await;
    for change in ["select", "delete from orders"] {
        rig.pg.sql(change).await;
        rig.settle().await;
        for source in [Source::Postgres, Source::Cache] {
            for customer in 0..12 {
                let count = cache.query("select count(*) from orders where customer = $1", (customer,));
                assert_eq!(
                    (read(&cache, top(&cache, customer)).await.0, read(&cache, count).await.0),
                    (source, source)
                );
            }
        }
    }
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
    rig.pg.sql("insert into orders values (9, null)").await;
    rig.settle().await;
    let list =
        ["list", "--show-source", "orders", "--where", "customer", "--order-by=-id", "--limit", "1", "-"];
    let (eight, nine) = (r#"[{"id":8,"customer":1}]"#, r#"[{"id":9,"customer":null}]"#);
    let printed = run(rig.command(&list), "1\n1\n\\N\n").await.success();
    assert_eq!(printed, format!("postgres\t{eight}\ncache\t{eight}\npostgres\t{nine}\n"));
    rig.cli(&["list", "orders", "--where", "customer"]).await.failure(2, &["one value for each --where"]);

    let query = ["query", "--show-source", "select email from customers where id = coalesce($1, 2)", "\\N"];
    for source in ["postgres", "cache"] {
        assert_eq!(rig.cli(&query).await.success(), format!("{source}\t[{{\"email\":\"b\"}}]\n"));
    }
    rig.cli(&["query", "delete from orders"]).await.failure(2, &["writes nothing"]);
}
