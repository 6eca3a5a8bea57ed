//! Reads that reflect every commit which finished before they began.

use std::time::Duration;

use futures_util::future::join_all;

use super::orders::*;
use super::*;

const RANK: &str = "select rank from orders where id = 8";

/// Reads the rank of order 8, or of customer 1, in each way that there is.
async fn read_all(cache: &Cache) -> [Value; 4] {
    let (orders, customers) =
        (cache.table::<Value>("orders").unwrap(), cache.table::<Value>("customers").unwrap());
    let (row, found, listed, queried) = tokio::join!(
        async { orders.exact().get(8).await.unwrap().unwrap() },
        async { customers.exact().get_by("email", "a").await.unwrap().unwrap() },
        async { orders.list().eq("id", 8).exact().await.unwrap().remove(0) },
        async { cache.query::<Value>(RANK, ()).exact().await.unwrap().remove(0) },
    );
    [row, found, listed, queried].map(|row| row["rank"].clone())
}

async fn until_all_hit(cache: &Cache) {
    let hits = || {
        let stats = cache.stats();
        stats
            .tables
            .values()
            .chain(stats.lists.values())
            .chain([&stats.queries])
            .map(|it| it.hits)
            .sum::<u64>()
    };
    until_eq(4, || async {
        let before = hits();
        read_all(cache).await;
        hits() - before
    })
    .await;
}

/// With a proxy between the reader and Postgres.
async fn ranked_shop(builder: Builder) -> (Rig, Daemon, Cache, Proxy) {
    let rig = Rig::new().await;
    rig.pg.sql(SHOP).await;
    rig.pg.sql("alter table customers add rank int default 80").await;
    let daemon = rig.start(config("")).await;
    let postgres = Proxy::to(rig.pg.port).await;
    let cache = connect_with(builder, &rig.pg.url_via(postgres.port), &rig.redis_url).await;
    until_all_hit(&cache).await;
    (rig, daemon, cache, postgres)
}

fn set_ranks(rank: i64) -> String {
    format!("update orders set rank = {rank} where id = 8; update customers set rank = {rank} where id = 1")
}

#[tokio::test]
async fn each_has_the_commit_that_a_stranger_just_made_even_with_the_daemon_hung() {
    for commits in ["on", "off"] {
        let (rig, daemon, cache, _postgres) = ranked_shop(patient().local(1 << 20)).await;
        rig.pg.sql(&format!("alter database postgres set synchronous_commit = {commits}")).await;
        let stranger = rig.pg.connect().await;
        for rank in 0..30 {
            if rank <= 10 {
                until_all_hit(&cache).await;
            }
            if rank == 10 {
                daemon.signal(Signal::SIGSTOP);
            }
            stranger.sql(&set_ranks(rank)).await;
            assert_eq!(read_all(&cache).await, [rank; 4].map(Value::from));
        }
        daemon.signal(Signal::SIGCONT);
        until_all_hit(&cache).await;
    }
}

#[tokio::test]
async fn a_read_uses_no_token_that_was_asked_for_before_it_began() {
    let (rig, daemon, cache, postgres) = ranked_shop(patient()).await;
    daemon.signal(Signal::SIGSTOP);
    // All else hits, so this is the answer to the question for a token.
    let mut answer = postgres.hold_reply("SELECT 1");
    let (_, later) = tokio::join!(cache.query::<Value>(RANK, ()).exact().into_future(), async {
        answer.reached().await;
        rig.pg.sql(&set_ranks(5)).await;
        tokio::join!(read_all(&cache), async { answer.release() }).0
    });
    assert_eq!(later, [5; 4].map(Value::from));
}

#[tokio::test]
async fn a_read_takes_no_result_from_a_miss_that_began_before_a_commit() {
    let (rig, _daemon, cache, postgres) = ranked_shop(patient()).await;
    change(&rig, &set_ranks(70707)).await;
    let rank = async || cache.query::<Value>(RANK, ()).exact().await.unwrap().remove(0)["rank"].clone();
    let mut result = postgres.hold_reply("70707");
    let ranks = tokio::join!(rank(), async {
        result.reached().await;
        rig.pg.sql(&set_ranks(5)).await;
        let looks = calls(&rig.redis, "mget").await;
        let release = async {
            until("the second read has looked", || async { calls(&rig.redis, "mget").await >= looks + 2 })
                .await;
            rig.settle().await;
            result.release();
        };
        tokio::join!(rank(), release).0
    });
    assert_eq!(ranks, (json!(70707), json!(5)));
}

#[tokio::test]
async fn reads_that_wait_together_share_one_token_and_a_hung_daemon_is_waited_for_once() {
    let (rig, daemon, cache, postgres) = ranked_shop(patient()).await;
    let requests = postgres.count_requests("");
    until("a hundred reads hit for one question", || async {
        let before = requests.get();
        let reasons = join_all((0..100).map(|_| reason(cache.query(RANK, ()).exact()))).await;
        reasons == ["hit"; 100] && requests.get() == before + 1
    })
    .await;

    daemon.signal(Signal::SIGSTOP);
    rig.pg.sql(&set_ranks(5)).await;
    assert_eq!(reason(cache.query(RANK, ()).exact()).await, "token");
    let (sent, looks) = (requests.get(), calls(&rig.redis, "mget").await);
    for _ in 0..20 {
        assert_eq!(reason(cache.query(RANK, ()).exact()).await, "token");
    }
    assert_eq!(requests.get() - sent, 20, "each sent its statement, and asked for no token");
    assert!(calls(&rig.redis, "mget").await - looks <= 20);
}

#[tokio::test]
async fn with_no_token_reads_go_to_postgres_until_there_is_one_again() {
    let (rig, daemon, cache, _postgres) = ranked_shop(patient()).await;
    daemon.signal(Signal::SIGSTOP);
    rig.pg.sql("alter function walcache.position rename to gone").await;
    rig.pg
        .sql("select pg_terminate_backend(pid) from pg_stat_activity where query like 'SELECT%.position()'")
        .await;
    rig.pg.sql(&set_ranks(5)).await;
    assert_eq!(read_all(&cache).await, [5; 4].map(Value::from));
    let stats = cache.stats();
    let counted =
        [&stats.tables["orders"], &stats.tables["customers"], &stats.lists["orders"], &stats.queries];
    assert_eq!(counted.map(|one| one.fallbacks.no_token), [1; 4]);
    rig.pg.sql("alter function walcache.gone rename to position").await;
    daemon.signal(Signal::SIGCONT);
    until_all_hit(&cache).await;
}

#[tokio::test]
async fn allow_stale_spares_postgres_for_that_long_and_no_longer() {
    let allowance = Duration::from_secs(1);
    let (rig, daemon, cache, postgres) = ranked_shop(patient().allow_stale(allowance)).await;
    let requests = postgres.count_requests("");
    until("a hundred reads in turn hit for one question at most", || async {
        let (before, mut hits) = (requests.get(), 0);
        for _ in 0..100 {
            hits += usize::from(reason(cache.query(RANK, ()).exact()).await == "hit");
        }
        hits == 100 && requests.get() <= before + 1
    })
    .await;
    daemon.signal(Signal::SIGSTOP);
    rig.pg.sql(&set_ranks(5)).await;
    let token = cache.token().await.unwrap();
    assert_eq!(cache.query(RANK, ()).exact().after(&token).await, Ok(vec![json!({ "rank": 5 })]));
    let mine = cache.table::<Value>("orders").unwrap().exact().after(&token).get(8).await;
    assert_eq!(mine.unwrap().unwrap()["rank"], 5);
    tokio::time::sleep(allowance).await;
    assert_eq!(read_all(&cache).await, [5; 4].map(Value::from));
}
