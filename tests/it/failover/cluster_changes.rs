//! A Redis Cluster that fails over or reshards.

use super::cluster::{announce, proxies, rig};
use super::*;

/// Enough for every bucket to hold some.
const ROWS: u32 = 300;

async fn until_all_cached(rig: &Rig<Cluster>, value: &str) {
    for id in 1..=ROWS {
        let key = format!("t:{id}");
        until_eq(row(id, value), || rig.row(&key)).await;
    }
}

#[tokio::test]
async fn the_only_seed_dies_with_writes_and_they_are_replayed() {
    let rig = rig().await;
    let daemon = rig.start(["t"]).await;
    let mut reader = rig.reader(&["t"]);
    write_rows(&rig, ROWS, "old").await;
    reader.until_hit(row(1, "old")).await;
    let before = sweeps(&daemon).await;

    let (seed, heir) = (rig.redis.primary(0), rig.redis.replica(0));
    heir.catch_up_with(seed).await;
    heir.fall_behind().await;
    write_rows(&rig, ROWS, "new").await;
    seed.kill();
    rig.redis.fail_over(0).await;

    until_all_cached(&rig, "new").await;
    assert_eq!(sweeps(&daemon).await, before);
    for id in 1..=30 {
        reader.until_hit(row(id, "new")).await;
    }
}

#[tokio::test]
async fn a_half_moved_slot_costs_hits_and_no_more() {
    let rig = rig().await;
    let daemon = rig.start(["t"]).await;
    let mut reader = rig.reader(&["t"]);
    write_rows(&rig, ROWS, "old").await;
    until_all_cached(&rig, "old").await;
    let before = sweeps(&daemon).await;

    let migration = rig.redis.start_migration(5).await;
    assert!(migration.move_keys(3).await);
    rig.pg.sql(&upsert(ROWS, "new")).await;
    tokio::time::sleep(MAX_STALENESS).await;
    for id in 1..=ROWS {
        assert_eq!(reader.get(id).await.1, row(id, "new"));
    }
    migration.finish().await;
    rig.redis.reshard([6, 7, 8]).await;

    until_all_cached(&rig, "new").await;
    for id in 1..=ROWS {
        reader.until_hit(row(id, "new")).await;
    }
    assert_eq!(sweeps(&daemon).await, before);
}

#[tokio::test]
async fn keys_that_move_behind_a_sweep_are_swept_too() {
    let mut rig = rig().await;
    let proxies = proxies(&mut rig).await;
    let _daemon = rig.start(["t"]).await;
    write_rows(&rig, ROWS, "truncated").await;
    until_all_cached(&rig, "truncated").await;
    let mut in_the_middle = Vec::new();
    for bucket in 0..Cluster::BUCKETS {
        if rig.redis.shard_of(bucket).await == 1 {
            in_the_middle.push(bucket);
        }
    }

    // Whichever way the sweep goes round, one neighbour of the middle shard is done when it gets there.
    let mut scan = proxies[1].hold_request("*walcache:t:*");
    rig.pg.sql("truncate t").await;
    scan.reached().await;
    rig.redis.reshard([in_the_middle[0], in_the_middle[1], in_the_middle[1]]).await;
    scan.release();

    rig.until_fresh("t").await;
    assert_eq!(rig.redis.keys("walcache:t:*").await, [""; 0]);
}

#[tokio::test]
async fn the_daemon_finds_members_that_it_has_met_only_since_it_connected() {
    let mut rig = rig().await;
    let mut proxies = Vec::new();
    for node in &rig.redis.nodes {
        proxies.push(Proxy::to(node.port).await);
    }
    announce(&rig.redis, rig.redis.nodes.iter().zip(proxies.iter().map(|proxy| proxy.port))).await;
    rig.redis_url = rig.redis.nodes[0].url_via(proxies[0].port);
    let _daemon = rig.start(["t"]).await;

    announce(&rig.redis, rig.redis.nodes.iter().map(|node| (node, node.port))).await;
    let questions = Vec::from_iter(proxies.iter().map(|proxy| proxy.count_requests("SLOTS")));
    until("the daemon has asked twice", || async { questions.iter().map(|it| it.get()).sum::<usize>() > 1 })
        .await;
    proxies.iter().for_each(Proxy::refuse);
    write_rows(&rig, ROWS, "new").await;
    until_all_cached(&rig, "new").await;
}
