//! What the cache costs when it does not help.

use std::time::Duration;

use futures_util::future::join_all;

use super::orders::*;
use super::*;

const BY_ID: &str = "select rank from orders where id = $1";

#[tokio::test]
async fn a_miss_sends_one_statement_and_concurrent_ones_share_it() {
    let (rig, _daemon, _) = shop("").await;
    rig.pg
        .sql("create role app login; grant select on orders to app; alter role app set log_statement = 'all'")
        .await;
    let cache = connect_with(patient().pool_size(1), &rig.pg.url_as("app"), &rig.redis_url).await;
    let by_rank = |rank: i32| cache.table::<Value>("orders").unwrap().list().eq("rank", rank);
    until_hit(|| cache.query(BY_ID, (0,))).await;
    until_hit(|| by_rank(0)).await;
    let statements = || {
        rig.pg.log().lines().filter(|line| line.contains("statement: ") || line.contains("execute ")).count()
    };
    let next = std::cell::Cell::new(0);
    // A new catalog epoch has the manifest read again in the background.
    until_eq(2, || async {
        let (before, value) = (statements(), next.replace(next.get() + 1) + 1);
        let queries = join_all((0..200).map(|_| reason(cache.query(BY_ID, (value,)))));
        let (queries, lists) = tokio::join!(queries, join_all((0..200).map(|_| reason(by_rank(value)))));
        assert!(queries.contains(&"cold") && lists.contains(&"cold"));
        statements() - before
    })
    .await;
    assert!(next.get() < 10, "{next:?}");
}

#[tokio::test]
async fn values_that_never_repeat_and_entries_that_die_unread_back_off() {
    let (rig, _daemon, cache) = shop("").await;
    until_hit(|| cache.query(BY_ID, (0,))).await;
    let looks = calls(&rig.redis, "mget").await;
    for id in 1..=64 + 160 {
        cache.query::<Value>(BY_ID, (id,)).await.unwrap();
    }
    assert_eq!(cache.stats().queries.fallbacks.backed_off, 150);
    assert!(calls(&rig.redis, "mget").await - looks < 2 * 74 + 10, "with a few of the daemon's own");
    assert_eq!(
        [reason(cache.query(BY_ID, (200,))).await, reason(cache.query(BY_ID, (200,))).await],
        ["cold", "hit"]
    );

    let sum = || cache.query("select sum(rank) from orders", ());
    until_hit(sum).await;
    for _ in 0..8 {
        change(&rig, "update orders set rank = rank + 1").await;
        assert_eq!(reason(sum()).await, "outdated");
    }
    assert_eq!(reason(sum()).await, "backed_off");
    until_hit(sum).await;
}

#[tokio::test]
async fn a_plan_is_wanted_once_and_a_refusal_leaves_redis_out() {
    let (rig, daemon, cache) = shop("").await;
    let clock = || cache.query("select now() from orders", ());
    until_eq("volatile", || reason(clock())).await;
    daemon.kill();
    let redis = Proxy::to(rig.redis.port).await;
    let cache = connect_with(patient(), &rig.postgres_url, &rig.redis.url_via(redis.port)).await;
    let clock = || cache.query("select now() from orders", ());
    assert_eq!(reason(clock()).await, "volatile");
    let (requests, wants, began) =
        (redis.count_requests(""), redis.count_requests("\"statement\":"), std::time::Instant::now());
    for _ in 0..50 {
        assert_eq!(reason(clock()).await, "volatile");
    }
    assert!(requests.get() < 10, "{}", requests.get());
    for id in 0..50 {
        assert_eq!(reason(cache.query(BY_ID, (id,))).await, "no_plan");
    }
    assert!((1..=1 + began.elapsed().as_secs() as usize).contains(&wants.get()), "{}", wants.get());
}

#[tokio::test]
async fn while_redis_holds_writes_back_hits_go_on_and_no_read_waits_for_a_store() {
    let (rig, daemon, patient_cache) = shop("").await;
    let builder = patient().redis_timeout(Duration::from_secs(1));
    let cache = connect_with(builder, &rig.postgres_url, &rig.redis_url).await;
    let orders = Rows::of(&cache, "orders");
    until("the row is a hit", || async { orders.read(1).await.0 == Source::Cache }).await;
    until_hit(|| patient_cache.query(BY_ID, (1,))).await;
    daemon.kill();
    rig.redis.run(&["CLIENT", "PAUSE", "600000", "WRITE"]).await;

    // This reader would wait for Redis longer than the test does.
    let misses = async {
        [reason(patient_cache.query(BY_ID, (2,))).await, reason(patient_cache.query(BY_ID, (3,))).await]
    };
    assert_eq!(tokio::time::timeout(PATIENCE / 2, misses).await, Ok(["cold"; 2]));
    let before = orders.stats();
    stays(Duration::from_secs(3), "hits go on among misses", || async {
        orders.read(100).await.0 == Source::Postgres && orders.read(1).await.0 == Source::Cache
    })
    .await;
    let slow = |stats: &TableStats| stats.latency.count - stats.latency.buckets[&Duration::from_secs(1)];
    assert_eq!(
        (slow(&orders.stats()) - slow(&before), orders.stats().fallbacks.redis_down),
        (1, before.fallbacks.redis_down)
    );

    rig.redis.run(&["CLIENT", "UNPAUSE"]).await;
    until("rows are stored again", || async { orders.read(2).await.0 == Source::Cache }).await;
}

#[tokio::test]
async fn a_redis_that_is_slower_than_postgres_is_left_out_until_it_is_not() {
    let (rig, _daemon, _) = shop("").await;
    let redis = Proxy::to(rig.redis.port).await;
    let cache = connect_with(patient(), &rig.postgres_url, &rig.redis.url_via(redis.port)).await;
    let orders = Rows::of(&cache, "orders");
    let is_hit = || async { orders.read(1).await.0 == Source::Cache };
    until("the row is a hit", is_hit).await;
    until_hit(|| cache.query(BY_ID, (1,))).await;

    redis.delay_replies(Duration::from_millis(250), Duration::from_millis(300));
    until_eq("redis_down", || reason(cache.query(BY_ID, (1,)))).await;
    let looks = redis.count_requests("MGET");
    stays(Duration::from_secs(1), "reads go to Postgres", || async { !is_hit().await }).await;
    assert_eq!(looks.get(), 0);
    redis.delay_replies(Duration::ZERO, Duration::ZERO);
    until("the row is a hit again", is_hit).await;
}
