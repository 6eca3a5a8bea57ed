//! A Redis Cluster at rest.

use futures_util::future::join_all;
use walcache::Cache;

use super::*;

pub(super) async fn rig() -> Rig<Cluster> {
    let (pg, redis) = tokio::join!(Postgres::new(), Cluster::new());
    Rig::on(pg, redis).await
}

/// Has nodes say that they are at these ports.
pub(super) async fn announce<'a>(cluster: &Cluster, ports: impl Iterator<Item = (&'a Redis, u16)>) {
    for (node, port) in ports {
        node.run(&["CONFIG", "SET", "cluster-announce-port", &port.to_string()]).await;
        for other in &cluster.nodes {
            let view = || other.query::<String>(&["CLUSTER", "NODES"]);
            until("the node hears of the port", || async { view().await.contains(&format!(":{port}@")) })
                .await;
        }
    }
}

/// Has each primary announce a proxy in its place.
pub(super) async fn proxies(rig: &mut Rig<Cluster>) -> Vec<Proxy> {
    let proxies = join_all(rig.redis.primaries().iter().map(|primary| Proxy::to(primary.port))).await;
    announce(&rig.redis, rig.redis.primaries().into_iter().zip(proxies.iter().map(|proxy| proxy.port))).await;
    rig.redis_url = rig.redis.primary(0).url_via(proxies[0].port);
    proxies
}

#[tokio::test]
async fn keys_follow_the_rule_and_spread_evenly() {
    let rig = rig().await;
    let _daemon = rig.start(["t"]).await;
    write_rows(&rig, 3000, "a").await;

    let mut expected = Vec::from_iter((1..=3000).map(|id| Cluster::tagged(&format!("walcache:t:{id}"))));
    expected.sort();
    until_eq(expected, || rig.redis.keys("walcache:t:*")).await;
    assert_eq!(rig.raw("t:42").await, rig.pg.oracle("t", "id = 42").await);
    for primary in rig.redis.primaries() {
        let held = primary.keys("walcache:t:*").await.len();
        assert!((850..=1150).contains(&held), "one of three shards holds {held} of 3000 rows");
    }
    for key in ["walcache:~state*", "walcache:~fresh:t{*"] {
        until_eq(64, || async { rig.redis.keys(key).await.len() }).await;
    }
}

#[tokio::test]
async fn get_many_asks_every_node_once_and_all_at_once() {
    let mut rig = rig().await;
    let proxies = proxies(&mut rig).await;
    let daemon = rig.start(Config::from(["t"]).set("max_staleness", "4m")).await;
    write_rows(&rig, 100, "a").await;
    until_eq(100, || async { rig.redis.keys("walcache:t:*").await.len() }).await;
    daemon.kill();

    let cache =
        Cache::builder().redis_timeout(PATIENCE).connect(&rig.postgres_url, &rig.redis_url).await.unwrap();
    let table = cache.table::<Value>("t").unwrap();
    let hits = || cache.stats().tables["t"].hits;
    until("the library hits", || async { table.get(1).await.is_ok() && hits() > 0 }).await;

    let (before, requests) =
        (hits(), Vec::from_iter(proxies.iter().map(|proxy| proxy.count_requests("GET"))));
    let mut holds = Vec::from_iter(proxies.iter().map(|proxy| proxy.hold_request("GET")));
    let (rows, ()) = tokio::join!(table.get_many(1..=100), async move {
        join_all(holds.iter_mut().map(Hold::reached)).await;
    });
    assert_eq!(rows.unwrap(), Vec::from_iter((1..=100).map(|id| Some(row(id, "a")))));
    assert_eq!((hits() - before, Vec::from_iter(requests.iter().map(Counter::get))), (100, vec![1; 3]));
}

#[tokio::test]
async fn a_batch_goes_to_the_nodes_in_parallel() {
    let mut rig = rig().await;
    let proxies = proxies(&mut rig).await;
    let _daemon = rig.start(["t"]).await;
    let mut holds = Vec::from_iter(proxies.iter().map(|proxy| proxy.hold_request("in-one-batch")));
    let connections = proxies.iter().map(Proxy::connections).sum::<usize>();
    rig.pg.sql(&upsert(100, "in-one-batch")).await;
    join_all(holds.iter_mut().map(Hold::reached)).await;
    // A daemon that waited for one node would reach the next only by timing out and connecting anew.
    assert_eq!(proxies.iter().map(Proxy::connections).sum::<usize>(), connections);
}

#[tokio::test]
async fn any_one_live_seed_will_do() {
    let rig = rig().await;
    let _daemon = rig.start(["t"]).await;
    write_rows(&rig, 1, "a").await;
    let dead = Port::reserve().unwrap();
    let several = format!("redis://127.0.0.1:{},127.0.0.1:{}", dead.number, rig.redis.primary(2).port);
    for url in [rig.redis.replica(1).url.clone(), several] {
        rig.configure(rig.config().set("redis", url));
        rig.reader(&["t"]).until_hit(row(1, "a")).await;
    }
}

#[tokio::test]
async fn a_key_template_is_refused_with_the_reason() {
    let rig = rig().await;
    rig.configure(Config::new().table("t", "key = 'thing:{id}'"));
    rig.cli(&["run"]).await.failure(2, &["Cluster", "hash tag"]);
    assert_eq!(rig.redis.keys("*").await, [""; 0]);
}

#[tokio::test]
async fn every_command_reaches_every_shard() {
    let rig = rig().await;
    let cached = || async { rig.redis.keys("walcache:t:*").await.len() };
    rig.pg.sql("create unique index by_v on t (v); insert into t select n, 'v' || n from generate_series(1, 200) n").await;
    let daemon = rig.start(Config::new().table("t", "lookups = ['v']")).await;
    rig.cli(&["check"]).await.success();
    assert!(rig.cli(&["status"]).await.success().contains("serving"));

    rig.cli(&["warm", "t"]).await.success();
    assert_eq!(cached().await, 200);
    until_eq((Source::Cache, row(7, "v7")), || rig.get(&["--by", "v", "t", "v7"])).await;
    rig.pg.sql("update t set v = 'changed' where id = 8").await;
    let token = rig.pg.one("select walcache.token()").await;
    assert_eq!(rig.get(&["--after", &token, "t", "8"]).await.1, row(8, "changed"));

    rig.cli(&["verify", "t"]).await.success();
    for primary in rig.redis.primaries() {
        let key = primary.keys("walcache:t:*").await.remove(0);
        primary.run(&["SET", &key, "{}", "KEEPTTL"]).await;
        assert_eq!(rig.cli(&["verify", "t"]).await.code, Some(1));
        rig.cli(&["verify", "--repair", "t"]).await;
        rig.cli(&["verify", "t"]).await.success();
    }

    rig.cli(&["pause", "t"]).await.success();
    assert_eq!(rig.redis.keys("walcache:~fresh:t{*").await, [""; 0]);
    rig.cli(&["resume", "t"]).await.success();
    rig.until_fresh("t").await;
    rig.cli(&["flush", "t"]).await.success();
    until_eq(0, cached).await;

    assert!(daemon.terminate().await.success());
    rig.cli(&["teardown", "--yes"]).await.success();
    assert_eq!(rig.redis.keys("*").await, [""; 0]);
}

#[tokio::test]
async fn truncate_empties_every_shard_of_that_table_alone() {
    let rig = rig().await;
    let _daemon = rig.start(["t"]).await;
    write_rows(&rig, 500, "a").await;
    let ticks = rig.redis.keys("walcache:tick:*").await;
    rig.pg.sql("truncate t").await;
    until_eq([""; 0], || rig.redis.keys("walcache:t:*")).await;
    rig.until_fresh("t").await;
    assert_eq!(rig.get(&["t", "1"]).await.1, Value::Null);
    assert_eq!(rig.redis.keys("walcache:tick:*").await, ticks);
}
