//! A sharded Redis behind one address, as Redis Enterprise is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

const IS_RECORDED: &str = "select settings @> '{\"sharded\": true}' from walcache.manifest";

/// While `sharded`, a script or a deletion must keep to one hash tag. `MGET` need not, as in Redis Enterprise.
async fn behind_one_address(sharded: &Arc<AtomicBool>) -> (Rig, FrontEnd) {
    let (mut rig, sharded) = (Rig::new().await, sharded.clone());
    let front = FrontEnd::before(&rig.redis, move |words| {
        let keys = match words[0].as_str() {
            "EVALSHA" => &words[3..3 + words[2].parse::<usize>().unwrap()],
            "UNLINK" => &words[1..],
            _ => &[],
        };
        let tag = |key: &String| key[key.find('{').unwrap_or(0)..].to_owned();
        if sharded.load(SeqCst) && keys.iter().any(|key| tag(key) != tag(&keys[0])) {
            return refusal("ERR CROSSSLOT Keys in request don't hash to the same slot");
        }
        words
    })
    .await;
    rig.redis_url = front.url.clone();
    (rig, front)
}

async fn start(rig: &Rig) -> Daemon {
    let daemon = rig.spawn(["t"]);
    daemon.until_ready().await;
    daemon
}

#[tokio::test]
async fn the_daemon_the_commands_and_the_reader_use_tags() {
    let (rig, _front) = behind_one_address(&Arc::new(true.into())).await;
    rig.pg.sql("insert into t select i, 'old' from generate_series(1, 20) i").await;
    rig.configure(["t"]);
    assert_mentions(&rig.cli(&["check"]).await.success(), &["sharded behind one address"]);
    let daemon = start(&rig).await;
    assert!(rig.pg.holds(IS_RECORDED).await);

    rig.pg.sql("update t set v = 'new' where id = 1").await;
    let key = Cluster::tagged("walcache:t:1");
    until_eq(rig.pg.oracle("t", "id = 1").await, || rig.redis.get(&key)).await;
    rig.cli(&["warm", "t"]).await.success();
    assert_eq!(rig.redis.keys("walcache:t:*}").await.len(), 20);
    rig.reader(&["t"]).until_hit(json!({"id": 1, "v": "new"})).await;
    rig.cli(&["verify", "t"]).await.success();
    assert_mentions(&rig.cli(&["status"]).await.success(), &["serving"]);

    // Neither of these may take `sharded` out of the manifest, which would empty the cache.
    rig.cli(&["setup"]).await.success();
    daemon.terminate().await;
    let daemon = start(&rig).await;
    assert_eq!(rig.redis.keys("walcache:t:*").await.len(), 20);

    rig.cli(&["flush", "t"]).await.success();
    until("the table is swept", || async { rig.redis.keys("walcache:t:*").await.is_empty() }).await;
    daemon.terminate().await;
    rig.cli(&["teardown", "--yes"]).await.success();
    assert_eq!(rig.redis.keys("*").await, [""; 0]);
}

#[tokio::test]
async fn a_change_of_sharding_empties_the_cache() {
    let sharded = Arc::new(AtomicBool::new(false));
    let (rig, _front) = behind_one_address(&sharded).await;
    rig.redis.run(&["SET", "someone:walcache:t:1", "kept"]).await;
    let daemon = start(&rig).await;
    change_is_served(&rig, 1).await;
    let mut reader = rig.reader(&["t"]);
    assert_eq!(reader.get(1).await.1["id"], 1);

    sharded.store(true, SeqCst);
    until("the manifest says so", || rig.pg.holds(IS_RECORDED)).await;
    assert_eq!(rig.redis.keys("walcache:*[^}]").await, [""; 0]);
    rig.pg.sql("insert into t values (2, 'tagged')").await;
    let key = Cluster::tagged("walcache:t:2");
    until("the row has a tag", || rig.redis.exists(&key)).await;
    reader.until_hit(json!({"id": 2, "v": "tagged"})).await;

    daemon.terminate().await;
    sharded.store(false, SeqCst);
    let _daemon = start(&rig).await;
    assert!(!rig.pg.holds(IS_RECORDED).await);
    assert_eq!(rig.redis.keys("*}").await, [""; 0]);
    reader.until_hit(json!({"id": 2, "v": "tagged"})).await;
    assert!(rig.redis.exists("someone:walcache:t:1").await);
}

#[tokio::test]
async fn a_key_template_is_refused() {
    let (rig, _front) = behind_one_address(&Arc::new(true.into())).await;
    rig.configure(Config::new().table("t", "key = 'thing:{id}'"));
    rig.cli(&["run"]).await.failure(2, &["sharded", "Remove the template"]);
}
