//! A change of settings costs a table its keys only if they could be wrong, or stay too long.

use super::*;

/// Each line replaces the one before as the settings of `t`.
const CHANGES: [(&str, bool); 8] = [
    ("ttl = '2h'", false),
    ("ttl = '2h'\nmode = 'invalidate'\nlists = ['v']\nmax_staleness = '1s'", false),
    ("ttl = '2h'\nlookups = ['v']\ncolumns = ['v', 'id']", false),
    ("ttl = '2h'", true),
    ("ttl = '1h'", true),
    ("ttl = '1h'\nexclude = ['v']", true),
    ("ttl = '1h'", true),
    ("ttl = '1h'\nhash_key = true", true),
];

#[tokio::test]
async fn only_some_changes_sweep() {
    let rig = Rig::new().await;
    rig.pg.sql("alter table t add unique (v)").await;
    let _leader = rig.start(["t"]).await;
    for (settings, sweeps) in CHANGES {
        plant_canary(&rig).await;
        rig.configure(Config::new().table("t", settings));
        rig.cli(&["setup"]).await.success();
        let entry = rig.pg.one("select format('1 %s ', version) from walcache.tables where name = 't'").await;
        let revision = rig.pg.one("select format(' %s ', xmin) from walcache.tables where name = 't'").await;
        until("the leader serves the new entry", || async {
            rig.raw("~fresh:t")
                .await
                .is_some_and(|fresh| fresh.starts_with(&entry) && fresh.contains(&revision))
        })
        .await;
        assert_eq!(!rig.redis.exists(CANARY).await, sweeps, "{settings}");
    }
}

#[tokio::test]
async fn a_restart_with_a_higher_ttl_and_warm_keeps_the_keys_and_logs_one_line() {
    let rig = Rig::new().await;
    rig.pg.sql("create table u (id int primary key); insert into t values (1, 'cold')").await;
    rig.start(Config::from(["t", "u"]).set("ttl", "1h")).await.terminate().await;
    plant_canary(&rig).await;
    let daemon = rig.start(Config::from(["u"]).table("t", "warm = true").set("ttl", "2h")).await;
    until("the row is warmed", || rig.redis.exists("walcache:t:1")).await;
    assert!(rig.redis.exists(CANARY).await);
    assert_mentions(
        &daemon.log(),
        &["ttl from 1h to 2h table=tick, u\n", "warm from false to true table=t\n"],
    );
}

/// The first sweep is held up, so it books a long time. The second is let through, and the third must wait.
#[tokio::test]
async fn a_table_that_is_swept_again_and_again_has_to_wait() {
    let rig = Rig::new().await;
    let proxy = Proxy::to(rig.redis.port).await;
    let _daemon = rig.start(Config::from(["t"]).set("redis", rig.redis.url_via(proxy.port))).await;
    let sweeps = proxy.count_requests("*walcache:t:*");
    let mut slow = proxy.hold_request("*walcache:t:*");
    rig.cli(&["flush", "t"]).await.success();
    slow.reached().await;
    tokio::time::sleep(MAX_STALENESS).await;
    slow.release();
    until_streamed(&rig, "t").await;

    rig.cli(&["flush", "t"]).await.success();
    until_eq(2, || async { sweeps.get() }).await;
    until_streamed(&rig, "t").await;
    rig.cli(&["flush", "t"]).await.success();
    stays(MAX_STALENESS, "the third sweep waits", || async { sweeps.get() == 2 }).await;
    until_streamed(&rig, "t").await;
}
