//! A table that is locked or missing costs only its own reads, and a lost connection costs none.

use walcache::{Cache, Error};

use super::*;

#[tokio::test]
async fn reloads_of_a_locked_table_wait_alone_and_are_tried_again() {
    let rig = Rig::new().await;
    let locked = ["a", "b", "c", "d", "e"];
    for table in locked.into_iter().chain(["free"]) {
        rig.pg
            .sql(&format!("create table {table} (id int primary key, n int generated always as (id) stored)"))
            .await;
    }
    let daemon = rig.start(steady(locked).table("free", "")).await;
    daemon.signal(Signal::SIGSTOP);
    let migration = rig.pg.connect().await;
    for table in locked {
        rig.pg.sql(&format!("insert into {table} values (1)")).await;
    }
    migration.sql(&format!("begin; lock table {}", locked.join(", "))).await;
    daemon.signal(Signal::SIGCONT);
    daemon
        .until_logged("reloading rows of a failed, and will be tried again: \"public\".\"a\" is locked")
        .await;

    rig.pg.sql("insert into free values (1)").await;
    until_cached(&rig, "free", 1).await;
    assert!(!rig.pg.log().contains("statement timeout"), "a reload held its connection until it timed out");
    migration.sql("rollback").await;
    for table in locked {
        until_cached(&rig, table, 1).await;
    }
    assert_eq!(daemon.metric("walcache_reloads_dropped_total", &[]).await, 0.0);
}

#[tokio::test]
async fn reads_of_a_locked_table_leave_connections_to_the_others_and_outlast_the_lock() {
    let count = |rows: Vec<Value>| rows.len();
    tokio::join!(
        read_past_a_lock(
            |cache, id| async move { Ok(cache.table::<Value>("t")?.get(id).await?.iter().len()) }
        ),
        read_past_a_lock(|cache, id| async move { cache.table("t")?.list().eq("id", id).await.map(count) }),
        read_past_a_lock(|cache, id| async move {
            cache.query("select * from t where id = $1", (id,)).await.map(count)
        }),
    );
}

/// `read` counts the rows of `t` that have this ID.
async fn read_past_a_lock<F>(read: impl Fn(Cache, i64) -> F)
where
    F: Future<Output = Result<usize, Error>> + Send + 'static,
{
    let rig = Rig::new().await;
    rig.pg.sql("insert into t values (1, 'a'); insert into tick default values").await;
    let builder = Cache::builder().pool_size(3).queue_timeout(PATIENCE).query_timeout(2 * PATIENCE);
    let cache = builder.direct(&rig.postgres_url).await.unwrap();
    let tick = cache.table::<Value>("tick").unwrap();
    read(cache.clone(), 1).await.unwrap();
    let migration = rig.pg.connect().await;
    migration.sql("begin; lock table t").await;
    let reads = [1, 2, 3].map(|id| tokio::spawn(read(cache.clone(), id)));
    let blocked =
        || rig.pg.number("select count(*) from pg_locks where relation = 't'::regclass and not granted");
    until_eq(3, blocked).await;

    assert!(tick.get(1).await.unwrap().is_some());
    until_eq(1, blocked).await;
    stays(MAX_STALENESS, "one read at a time waits in Postgres", || async { blocked().await <= 1 }).await;
    migration.sql("rollback").await;
    for (id, read) in (1..).zip(reads) {
        assert_eq!(read.await.unwrap().unwrap(), usize::from(id == 1));
    }
}

#[tokio::test]
async fn reads_of_a_missing_table_share_their_look_at_the_catalog() {
    let rig = Rig::new().await;
    rig.configure(["t"]);
    rig.cli(&["setup"]).await.success();
    let cache = Cache::connect(&rig.postgres_url, &rig.redis_url).await.unwrap();
    let later = cache.table::<Value>("later").unwrap();
    rig.pg.set("log_statement", "all").await;
    let began = std::time::Instant::now();
    for _ in 0..200 {
        assert!(matches!(later.get(1).await, Err(Error::Table(_))));
    }
    let looks = rig.pg.log().matches("LIMIT 20000").count();
    assert!((1..=2 + began.elapsed().as_millis() as usize / 250).contains(&looks), "{looks}");

    rig.pg.sql("create table later (id int primary key)").await;
    until_eq(Ok(None), || later.get(1)).await;
}

#[tokio::test]
async fn a_miss_that_crosses_the_idle_session_timeout_is_tried_again() {
    let rig = Rig::new().await;
    rig.pg
        .sql("insert into t values (1, 'a'); alter database postgres set idle_session_timeout = '1s'")
        .await;
    let proxy = Proxy::to(rig.pg.port).await;
    let t = Cache::direct(rig.pg.url_via(proxy.port)).await.unwrap().table::<Value>("t").unwrap();
    t.get(2).await.unwrap();
    let mut goodbye = proxy.hold_reply("idle-session");
    goodbye.reached().await;
    let mut query = proxy.hold_request("{\"1\"}");
    let (row, _query) = tokio::join!(t.get(1), async {
        query.reached().await;
        goodbye.release();
        query
    });
    assert_eq!(row.unwrap().unwrap()["v"], "a");
}
