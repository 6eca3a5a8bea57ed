//! Concurrent misses share a query, as far as that is safe.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::orders::calls;
use super::*;

/// Its digits pick its queries out of the traffic.
const KEY: i64 = 987_654_321;

/// Row `KEY` is not cached, and Postgres is reached through a proxy.
async fn cold(config: Config) -> (Rig, Daemon, Proxy) {
    let mut rig = Rig::new().await;
    rig.pg.sql(&format!("insert into t values ({KEY}, 'earlier')")).await;
    let daemon = rig.start(config).await;
    let postgres = Proxy::to(rig.pg.port).await;
    rig.postgres_url = rig.pg.url_via(postgres.port);
    (rig, daemon, postgres)
}

type Read = JoinHandle<Result<Value, Error>>;

fn stampede(rows: &Rows, readers: usize) -> Vec<Read> {
    (0..readers).map(|_| rows.spawn(KEY)).collect()
}

async fn assert_all_answered(reads: Vec<Read>) {
    for answer in in_time("every read ends", try_join_all(reads)).await.unwrap() {
        assert_eq!(answer, Ok(row(KEY, "earlier")));
    }
}

/// Starts a read, and keeps Postgres's answer from it.
async fn held_read(postgres: &Proxy, rows: &Rows) -> (Hold, Read) {
    let mut hold = postgres.hold_reply("earlier");
    let read = rows.spawn(KEY);
    hold.reached().await;
    (hold, read)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_misses_cost_one_query() {
    let (rig, _daemon, postgres) = cold(steady(["t"])).await;
    let t = Rows::of(&connect(&rig).await, "t");
    let queries = postgres.count_requests(KEY.to_string());
    assert_all_answered(stampede(&t, 1000)).await;
    assert_eq!((queries.get(), t.stats().queries), (1, 1));
}

#[tokio::test]
async fn a_thousand_misses_in_four_caches_cost_one_query() {
    let (rig, _daemon, postgres) = cold(steady(["t"])).await;
    let mut others = Vec::new();
    for _ in 0..3 {
        let redis = Proxy::to(rig.redis.port).await;
        let cache = connect_with(patient(), &rig.postgres_url, &rig.redis.url_via(redis.port)).await;
        others.push((redis, Rows::of(&cache, "t")));
    }
    let first = Rows::of(&connect(&rig).await, "t");
    let queries = postgres.count_requests(KEY.to_string());
    let (query, leader) = held_read(&postgres, &first).await;
    let mut reads = stampede(&first, 249);

    // They wait only briefly, so Redis's "the lease is taken" is kept from them until the row is there.
    let mut refusals = Vec::new();
    for (redis, rows) in &others {
        let mut refusal = redis.hold_reply(":2\r\n");
        reads.extend(stampede(rows, 250));
        refusal.reached().await;
        refusals.push(refusal);
    }
    query.release();
    assert_all_answered(vec![leader]).await;
    drop(refusals);
    assert_all_answered(reads).await;
    assert_eq!(queries.get(), 1);
}

#[tokio::test]
async fn a_stuck_lease_holder_does_not_hold_another_cache_up() {
    let (rig, _daemon, postgres) = cold(steady(["t"])).await;
    let (stuck, other) = (Rows::of(&connect(&rig).await, "t"), Rows::of(&connect(&rig).await, "t"));
    let _held = held_read(&postgres, &stuck).await;
    assert_all_answered(stampede(&other, 100)).await;
    assert_eq!(rig.raw(&format!("t:{KEY}")).await, None, "a row was stored without the lease");
}

#[tokio::test]
async fn those_who_joined_a_query_outlive_the_one_who_began_it() {
    let (rig, _daemon, postgres) = cold(steady(["t"])).await;
    let t = Rows::of(&connect(&rig).await, "t");
    let (hold, leader) = held_read(&postgres, &t).await;
    let joined = stampede(&t, 10);
    leader.abort();
    assert!(leader.await.unwrap_err().is_cancelled());
    hold.release();
    assert_all_answered(joined).await;
    assert_eq!(t.stats().queries, 1);
}

/// Changes the row while a query that has read it is under way, and then reads through `later`.
async fn assert_not_shared(rig: &Rig, postgres: &Proxy, rows: &Rows, later: impl AsyncFnOnce() -> Rows) {
    let (hold, first) = held_read(postgres, rows).await;
    rig.pg.sql("update t set v = 'later'").await;
    let mut second = later().await.spawn(KEY);
    // Time for it to find the first one's query. It may wait for that or not.
    let early = timeout(Duration::from_millis(300), &mut second).await;
    hold.release();
    assert_all_answered(vec![first]).await;
    let answer = if let Ok(answer) = early { answer } else { second.await };
    assert_eq!(answer.unwrap(), Ok(row(KEY, "later")));
}

#[tokio::test]
async fn a_shared_answer_is_never_older_than_the_token() {
    let (rig, daemon, postgres) = cold(steady(["t"])).await;
    let t = Rows::of(&connect(&rig).await, "t");
    daemon.kill();
    assert_not_shared(&rig, &postgres, &t, async || t.after(&t.cache.token().await.unwrap())).await;
}

#[tokio::test]
async fn a_shared_answer_is_never_older_than_the_bound() {
    let (rig, daemon, postgres) = cold(Config::from(["t"])).await;
    let t = Rows::of(&connect(&rig).await, "t");
    daemon.kill();
    let past_the_bound = async || {
        sleep(MAX_STALENESS).await;
        t.clone()
    };
    assert_not_shared(&rig, &postgres, &t, past_the_bound).await;
}

#[tokio::test]
async fn a_table_that_is_not_cached_shares_no_older_answer_at_all() {
    let (rig, _daemon, postgres) = cold(steady(Config::new())).await;
    let t = Rows::of(&connect(&rig).await, "t");
    assert_not_shared(&rig, &postgres, &t, async || t.clone()).await;
}

/// Rows 1 to 200 are cached, and the reader reaches Redis through a proxy.
async fn warm() -> (Rig, Daemon, Proxy, Rows) {
    let rig = Rig::new().await;
    let daemon = rig.start(steady(["t"])).await;
    rig.pg.sql("insert into t select id, 'row ' || id from generate_series(1, 200) id").await;
    rig.settle().await;
    let redis = Proxy::to(rig.redis.port).await;
    let t = Rows::of(&connect_with(patient(), &rig.postgres_url, &rig.redis.url_via(redis.port)).await, "t");
    t.until_hit(1, row(1, "row 1")).await;
    (rig, daemon, redis, t)
}

#[tokio::test]
async fn a_crowd_of_hits_shares_commands_and_each_gets_its_own_row() {
    let (rig, daemon, _redis, t) = warm().await;
    daemon.kill();
    // Redis counts them, since a proxy sees many commands as one chunk.
    let (before, hits) = (calls(&rig.redis, "mget").await, t.stats().hits);
    let answers = try_join_all((1..=201).map(|id| t.spawn(id))).await.unwrap();
    let rows = (1..=200).map(|id| row(id, &format!("row {id}"))).chain([Value::Null]);
    assert_eq!(answers, Vec::from_iter(rows.map(Ok)));
    assert_eq!(t.stats().hits - hits, 200);
    let commands = calls(&rig.redis, "mget").await - before;
    assert!((1..20).contains(&commands), "{commands} commands");
}

#[tokio::test]
async fn a_hit_never_joins_a_command_that_has_been_sent() {
    let (rig, _daemon, redis, t) = warm().await;
    let mut hold = redis.hold_reply("row 40");
    let crowd: Vec<_> = (1..=40).map(|id| t.spawn(id)).collect();
    hold.reached().await;
    rig.pg.sql("update t set v = 'later' where id = 40").await;
    rig.settle().await;

    let (later, ()) = tokio::join!(biased; t.get(40), async { hold.release() });
    assert_eq!(later, row(40, "later"));
    assert_eq!(try_join_all(crowd).await.unwrap().pop(), Some(Ok(row(40, "row 40"))));
}
