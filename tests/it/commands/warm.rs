//! The `warm` command and the `warm` setting.

use std::pin::pin;
use std::time::{Duration, Instant};

use super::*;

async fn assert_all_cached(rig: &Rig, table: &str, key: &str) {
    let rows =
        rig.pg.rows(&format!("select 'walcache:{table}:' || {key}, row_to_json({table}) from {table}")).await;
    let keys = rows.iter().map(|row| row[0].as_deref().unwrap());
    let cached: Vec<Option<String>> =
        rig.redis.query(&Vec::from_iter(["MGET"].into_iter().chain(keys))).await;
    for (row, cached) in rows.iter().zip(cached) {
        assert_eq!(cached, row[1], "{:?}", row[0]);
    }
    assert_eq!(count_keys(rig, table).await, rows.len());
}

#[tokio::test]
async fn it_loads_every_row_beside_live_writes_and_leaves_none_stale() {
    let rig = Rig::new().await;
    insert_rows(&rig, 5000).await;
    let _daemon = rig.start(["t"]).await;
    let output = beside_writes(&rig, 5000, rig.cli(&["warm", "t"])).await;
    assert_eq!(output.stderr, "", "a progress bar is for terminals only");
    output.success();
    rig.settle().await;
    assert_all_cached(&rig, "t", "id").await;
}

#[tokio::test]
async fn it_pages_through_a_composite_key_and_takes_every_table_by_default() {
    let rig = Rig::new().await;
    rig.pg
        .sql("create table lines (line int, code text, primary key (code, line));
              insert into lines select line, code from generate_series(-400, 700) line, unnest(array['a', 'B', 'c''d']) code")
        .await;
    insert_rows(&rig, 3).await;
    let _daemon = rig.start(Config::from(["lines"]).table("t", "mode = 'invalidate'\nttl = 100")).await;
    rig.cli(&["warm"]).await.success();
    assert_all_cached(&rig, "lines", "code || ':' || line").await;
    assert_all_cached(&rig, "t", "id").await;
    assert!((1..=100).contains(&rig.redis.query::<i64>(&["TTL", "walcache:t:1"]).await));
}

#[tokio::test]
async fn it_keeps_to_its_rate_with_no_long_transaction() {
    let rig = Rig::new().await;
    insert_rows(&rig, 300).await;
    let _daemon = rig.start(["t"]).await;
    let (began, mut warm) = (Instant::now(), pin!(rig.cli(&["warm", "t", "--rate", "100"])));
    let mut let_go = false;
    let output = loop {
        tokio::select! {
            output = &mut warm => break output,
            () = tokio::time::sleep(Duration::from_millis(50)) => {}
        }
        let loaded = count_keys(&rig, "t").await;
        assert!(
            loaded as f64 <= 100.0 * began.elapsed().as_secs_f64(),
            "{loaded} after {:?}",
            began.elapsed()
        );
        // A transaction that spanned the pages would keep its lock on the table until the last was read.
        let is_unlocked =
            rig.pg.holds("select count(*) = 0 from pg_locks where relation = 't'::regclass").await;
        let_go |= is_unlocked && loaded > 0 && count_keys(&rig, "t").await < 250;
    };
    output.success();
    assert!(let_go, "it held a lock on the table all the while");
    assert_all_cached(&rig, "t", "id").await;
}

#[tokio::test]
async fn it_waits_for_another_process_s_lease_and_reports_what_is_too_large() {
    let rig = Rig::new().await;
    rig.pg.sql("insert into t values (1, 'a'), (2, 'b'), (3, repeat('x', 5000))").await;
    let _daemon = rig.start(Config::from(["t"]).set("max_row_size", "4kB")).await;
    rig.redis.run(&["SET", "walcache:~guard:walcache:t:2", "another's"]).await;
    let (output, ()) = tokio::join!(rig.cli(&["warm", "t"]), async {
        until_eq(1, || count_keys(&rig, "t")).await;
        rig.redis.run(&["DEL", "walcache:~guard:walcache:t:2"]).await;
    });
    assert_eq!(output.success(), "t: 3 rows, 2 loaded, 1 over max_row_size\n");
}

#[tokio::test]
async fn on_a_full_redis_the_command_fails_and_the_setting_goes_on_where_it_stopped() {
    let rig = Rig::new().await;
    rig.pg.sql("insert into t select i, repeat('x', 500) from generate_series(1, 15000) i").await;
    rig.redis.limit_memory("noeviction", 6 << 20).await;
    let daemon = rig.start(Config::new().table("t", "warm = true")).await;
    daemon.until_logged("warming t failed, and will be tried again: Redis is full").await;
    rig.cli(&["warm", "t"]).await.failure(1, &["Redis is full"]);

    assert_eq!(rig.redis.query::<i64>(&["DEL", "walcache:t:1"]).await, 1);
    rig.redis.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    daemon.until_logged("warmed").await;
    assert_eq!((rig.raw("t:1").await, count_keys(&rig, "t").await), (None, 14999));
}

#[tokio::test]
async fn it_fails_rather_than_load_nothing() {
    let rig = Rig::new().await;
    insert_rows(&rig, 3).await;
    let daemon = rig.start(["t"]).await;
    rig.cli(&["pause", "t"]).await.success();
    rig.cli(&["warm", "t"]).await.failure(1, &["pause"]);

    daemon.terminate().await;
    rig.cli(&["resume", "t"]).await.success();
    rig.cli(&["warm", "t"]).await.failure(1, &["daemon"]);
    assert_eq!(count_keys(&rig, "t").await, 0);
}

#[tokio::test]
async fn the_setting_warms_at_first_start_and_after_every_sweep() {
    let rig = Rig::new().await;
    insert_rows(&rig, 1500).await;
    rig.pg.sql("create table cold as select * from t; alter table cold add primary key (id)").await;
    let _daemon = rig.start(Config::from(["cold"]).table("t", "warm = true")).await;
    until_eq(1500, || count_keys(&rig, "t")).await;

    rig.redis.run(&["FLUSHALL"]).await;
    until_eq(1500, || count_keys(&rig, "t")).await;

    rig.pg.sql("alter table t add column added int default 7").await;
    until_eq(json!(7), || async { rig.row("t:1500").await["added"].clone() }).await;
    until_eq(1500, || count_keys(&rig, "t")).await;
    assert_all_cached(&rig, "t", "id").await;
    assert_eq!(count_keys(&rig, "cold").await, 0);
}
