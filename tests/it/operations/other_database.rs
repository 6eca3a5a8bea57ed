//! Two databases that share a Redis and a name by mistake.

use super::*;

#[tokio::test]
async fn the_second_waits_for_as_long_as_the_first_is_alive() {
    let (production, mut staging) = tokio::join!(Rig::new(), Rig::new());
    let first = production.start(["t"]).await;
    production.pg.sql("insert into t values (1, 'production')").await;
    production.settle().await;
    staging.pg.sql("insert into t values (1, 'staging')").await;
    staging.redis_url = production.redis_url.clone();
    staging.configure(["t"]);
    assert_mentions(&staging.cli(&["check"]).await.failure(1, &[]).stdout, &["another database's daemon"]);
    production.cli(&["check"]).await.success();

    staging.cli(&["setup"]).await.success();
    assert_mentions(&staging.cli(&["teardown", "--yes"]).await.success(), &["0 keys"]);
    assert_eq!(production.row("t:1").await["v"], "production");

    let second = staging.spawn(["t"]);
    second.until_logged("another database's daemon").await;
    let written_by = || async {
        staging.pg.sql("update t set v = v").await;
        production.row("t:1").await["v"].clone()
    };
    stays(2 * MAX_STALENESS, "the row is production's", || async { written_by().await == "production" })
        .await;
    assert!(!second.is_ready().await);
    assert_eq!(staging.pg.number("select count(*) from pg_replication_slots").await, 0);

    first.kill();
    until_eq(json!("staging"), written_by).await;
}

/// Nobody could tell from Redis alone, within the test's patience, that the last writer is gone.
#[tokio::test]
async fn a_standby_does_not_wait_after_a_crash_of_its_own_database() {
    let rig = Rig::new().await;
    let config = Config::from(["t"]).set("max_staleness", "1h");
    let leader = rig.start(config.clone()).await;
    let _standby = rig.start(config).await;
    rig.pg.crash().await;
    leader.kill();
    rig.pg.start().await;
    until_streamed(&rig, "t").await;
}
