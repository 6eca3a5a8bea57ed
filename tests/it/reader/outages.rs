//! Reads while Redis, Postgres or the daemon is away or overwhelmed.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::*;

const BRIEF: Duration = Duration::from_millis(300);

async fn one_cached_row(config: Config, builder: Builder) -> (Rig, Daemon, Rows) {
    let rig = Rig::new().await;
    rig.pg.sql("insert into t values (1, 'a'), (2, 'b')").await;
    let daemon = rig.start(config).await;
    let t = Rows::of(&connect_with(builder, &rig.pg.url, &rig.redis.url).await, "t");
    t.until_hit(1, row(1, "a")).await;
    (rig, daemon, t)
}

#[tokio::test]
async fn only_the_first_read_waits_for_a_hung_redis() {
    let (rig, daemon, t) = one_cached_row(steady(["t"]), patient().redis_timeout(BRIEF)).await;
    daemon.kill();
    rig.redis.run(&["CONFIG", "RESETSTAT"]).await;
    rig.redis.pause();
    let before = t.stats().fallbacks.redis_down;
    for _ in 0..30 {
        assert_eq!(t.read(1).await, (Source::Postgres, row(1, "a")));
    }
    assert_eq!(t.stats().fallbacks.redis_down - before, 30);

    rig.redis.resume();
    let commands = || rig.redis.query::<String>(&["INFO", "commandstats"]);
    let asked = until_some("Redis has worked off what it was sent", || async {
        commands().await.lines().find(|line| line.starts_with("cmdstat_mget:")).map(str::to_owned)
    });
    assert!(asked.await.contains(":calls=1,"), "{}", commands().await);
    t.until_hit(1, row(1, "a")).await;
}

#[tokio::test]
async fn readers_old_and_new_do_without_a_dead_redis_and_return_to_it() {
    let (rig, _daemon, old) = one_cached_row(steady(["t"]), patient()).await;
    rig.redis.kill();
    let new = Rows::of(&Cache::connect(&rig.pg.url, &rig.redis.url).await.unwrap(), "t");
    rig.pg.sql("update t set v = 'c' where id = 1").await;
    for t in [&old, &new] {
        assert_eq!(t.read(1).await, (Source::Postgres, row(1, "c")));
    }
    rig.redis.start().await;
    for t in [&old, &new] {
        t.until_hit(1, row(1, "c")).await;
    }
}

#[tokio::test]
async fn past_the_cap_reads_fail_as_overloaded_and_hits_go_on() {
    let builder = patient().pool_size(8).max_queries(2).queue_timeout(BRIEF);
    let (rig, daemon, t) = one_cached_row(steady(["t"]), builder).await;
    daemon.kill();
    let migration = rig.pg.connect().await;
    migration.sql("begin; lock table t").await;

    let queries = t.stats().queries;
    let mut reads: FuturesUnordered<_> = (100..120).map(|id| t.spawn(id)).collect();
    for _ in 0..18 {
        assert_eq!(in_time("a read gives up", reads.next()).await.unwrap().unwrap(), Err(Error::Overloaded));
    }
    until_eq(2, || blocked_queries(&rig)).await;
    assert_eq!(t.read(1).await, (Source::Cache, row(1, "a")));

    migration.sql("rollback").await;
    while let Some(read) = reads.next().await {
        assert_eq!(read.unwrap(), Ok(Value::Null));
    }
    assert_eq!(t.stats().queries - queries, 2, "a read that was turned away made no query");
    assert_eq!(t.stats().errors, 18);
    assert_eq!(t.get(2).await, row(2, "b"));
}

#[tokio::test]
async fn a_query_that_takes_too_long_is_ended_in_postgres_too() {
    let rig = Rig::new().await;
    let t =
        Rows::of(&patient().query_timeout(Duration::from_secs(2)).direct(&rig.pg.url).await.unwrap(), "t");
    let migration = rig.pg.connect().await;
    migration.sql("begin; lock table t").await;
    assert_fails(t.try_get(1).await, Error::Postgres, &[]);
    until_eq(0, || blocked_queries(&rig)).await;
    migration.sql("rollback").await;
    until_eq(Ok(Value::Null), || t.try_get(1)).await;
}

#[tokio::test]
async fn hits_are_served_while_postgres_is_down() {
    let (rig, _daemon, t) = one_cached_row(steady(["t"]), patient()).await;
    let unused = connect(&rig).await;
    rig.pg.stop().await;
    assert_fails(t.try_get(2).await, Error::Postgres, &[]);
    assert_fails(t.cache.token().await, Error::Postgres, &[]);
    assert_fails(Cache::connect(&rig.pg.url, &rig.redis.url).await, Error::Postgres, &[]);
    assert_eq!(t.read(1).await, (Source::Cache, row(1, "a")));
    // Only Postgres can say whether this one's role may see the table.
    assert_fails(Rows::of(&unused, "t").try_get(1).await, Error::Postgres, &[]);
    rig.pg.start().await;
    t.until_hit(2, row(2, "b")).await;
}

#[tokio::test]
async fn hits_end_with_the_bound_while_postgres_is_down() {
    let (rig, _daemon, t) = one_cached_row(Config::from(["t"]), patient()).await;
    rig.pg.stop().await;
    tokio::time::sleep(MAX_STALENESS + Duration::from_millis(10)).await;
    assert!(rig.raw("t:1").await.is_some());
    assert_fails(t.try_get(1).await, Error::Postgres, &[]);
}

#[tokio::test]
async fn a_fresh_key_that_is_missing_or_of_an_unknown_format_serves_and_stores_nothing() {
    let (rig, daemon, t) = one_cached_row(steady(["t"]), patient()).await;
    daemon.kill();
    rig.pg.sql("update t set v = 'unstreamed' where id = 1").await;
    let fresh = rig.raw("~fresh:t").await.unwrap();
    let (key, later_format) = ("walcache:~fresh:t", format!("2{}", &fresh[1..]));
    let spoilers: [&[&str]; 5] = [
        &["SET", key, &later_format],
        &["SET", key, &format!("1{fresh}")],
        &["SET", key, "1"],
        &["DEL", key],
        &["LPUSH", key, &fresh],
    ];
    for spoiler in spoilers {
        rig.redis.run(spoiler).await;
        let before = t.stats().fallbacks.not_fresh;
        assert_eq!(t.table.get_many([1, 2]).await, Ok(vec![Some(row(1, "unstreamed")), Some(row(2, "b"))]));
        assert_eq!((t.stats().fallbacks.not_fresh - before, rig.raw("t:2").await), (2, None), "{spoiler:?}");
    }
    rig.redis.run(&["SET", key, &format!("{fresh} a-later-field")]).await;
    t.until_hit(1, row(1, "a")).await;
}
