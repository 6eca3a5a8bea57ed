//! A running reader follows the schema and the manifest.

use super::*;

/// Each statement, and what key 1 reads as after it.
fn migrations() -> [(&'static str, Value); 7] {
    [
        ("alter table t add n int default 5", json!({ "id": 1, "v": "a", "n": 5 })),
        ("alter table t rename v to w", json!({ "id": 1, "w": "a", "n": 5 })),
        ("alter table t drop w", json!({ "id": 1, "n": 5 })),
        ("alter table t alter id type text", json!({ "id": "1", "n": 5 })),
        (
            "drop table t; create table t (id int primary key, m int); insert into t values (1, 2), (2, 1)",
            json!({ "id": 1, "m": 2 }),
        ),
        ("alter table t drop constraint t_pkey, add primary key (m)", json!({ "id": 2, "m": 1 })),
        ("truncate t", Value::Null),
    ]
}

async fn one_row() -> Rig {
    let rig = Rig::new().await;
    rig.pg.sql("insert into t values (1, 'a')").await;
    rig
}

#[tokio::test]
async fn migrations_reach_a_reader_and_its_hits_resume() {
    let rig = one_row().await;
    let _daemon = rig.start(["t"]).await;
    let t = Rows::of(&connect(&rig).await, "t");
    t.until_hit(1, row(1, "a")).await;
    for (migration, expected) in migrations() {
        rig.pg.sql(migration).await;
        t.until_hit(1, expected).await;
    }
}

#[tokio::test]
async fn migrations_reach_a_reader_at_once_with_no_daemon() {
    let rig = one_row().await;
    rig.start(["t"]).await.kill();
    until("the fresh key expires", || async { !rig.is_fresh("t").await }).await;
    let readers = [connect(&rig).await, patient().direct(&rig.pg.url).await.unwrap()]
        .map(|cache| Rows::of(&cache, "t"));
    for (migration, expected) in [("", row(1, "a"))].into_iter().chain(migrations()) {
        rig.pg.sql(migration).await;
        for t in &readers {
            assert_eq!(t.try_get(1).await, Ok(expected.clone()), "after {migration}");
        }
    }
    rig.pg.sql("drop table t").await;
    for t in &readers {
        assert_fails(t.try_get(1).await, Error::Table, &["does not exist"]);
    }
}

#[tokio::test]
async fn a_reader_follows_daemons_that_come_change_and_go() {
    let rig = one_row().await;
    let t = Rows::of(&connect(&rig).await, "t");
    let early = t.cache.token().await.unwrap();
    assert_fails(t.try_get(1).await, Error::Table, &["walcache setup"]);

    let daemon = rig.start(Config::new()).await;
    until_eq(Ok(row(1, "a")), || t.try_get(1)).await;
    assert_eq!(t.after(&early).read(1).await, (Source::Postgres, row(1, "a")));
    assert_eq!(t.stats().fallbacks.unmanaged, 2);
    daemon.terminate().await;

    for (settings, key) in [("", "walcache:t:1"), ("key = 'thing:{id}'", "thing:1")] {
        let daemon = rig.start(Config::new().table("t", settings)).await;
        until("the reader fills the key", || async {
            t.get(1).await == row(1, "a") && rig.redis.exists(key).await
        })
        .await;
        t.until_hit(1, row(1, "a")).await;
        daemon.terminate().await;
    }

    rig.cli(&["teardown", "--yes"]).await.success();
    rig.pg.sql("update t set v = 'b'").await;
    assert_eq!(t.after(&t.cache.token().await.unwrap()).get(1).await, row(1, "b"));
    assert_eq!(t.read(1).await, (Source::Postgres, row(1, "b")));
    assert_eq!(rig.redis.keys("*").await, [""; 0]);
}

#[tokio::test]
async fn a_tighter_bound_reaches_a_running_reader() {
    let rig = one_row().await;
    let daemon = rig.start(steady(["t"])).await;
    let t = Rows::of(&connect(&rig).await, "t");
    t.until_hit(1, row(1, "a")).await;
    daemon.terminate().await;

    let _daemon = rig.start(Config::from(["t"]).set("max_row_size", "1KB")).await;
    t.until_hit(1, row(1, "a")).await;
    rig.pg.sql("insert into t values (2, repeat('x', 2000))").await;
    rig.settle().await;
    assert_eq!(t.table.get_many([2, 3]).await.unwrap().iter().flatten().count(), 1);
    assert_eq!(rig.raw("t:2").await, None, "a row over max_row_size was stored");
    let absence: i64 = rig.redis.query(&["PTTL", "walcache:~guard:walcache:t:3"]).await;
    assert!(absence <= MAX_STALENESS.as_millis() as i64, "an absence lasts {absence} ms, past the bound");
}

#[tokio::test]
async fn the_builder_names_the_daemon() {
    let rig = one_row().await;
    let _daemon = rig.start(steady(["t"]).set("name", "shop").set("prefix", "rows")).await;
    let named = connect_with(patient().name("shop"), &rig.pg.url, &rig.redis.url).await;
    Rows::of(&named, "t").after(&named.token().await.unwrap()).until_hit(1, row(1, "a")).await;
    assert!(rig.redis.exists("rows:t:1").await);
    assert_fails(
        Rows::of(&connect(&rig).await, "t").try_get(1).await,
        Error::Table,
        &["schema \"walcache\""],
    );
}

#[tokio::test]
async fn a_direct_cache_has_the_whole_interface_with_postgres_alone() {
    let pg = Postgres::new().await;
    let cache = Cache::direct(&pg.url).await.unwrap();
    let t = Rows::of(&cache, "t");
    assert_fails(t.try_get(1).await, Error::Table, &["does not exist"]);

    // As an application's tests do: migrate, write and read, with no pause between.
    pg.sql("create table t (id int primary key, v text); insert into t values (1, 'a')").await;
    assert_eq!(t.table.get_many([2, 1]).await, Ok(vec![None, Some(row(1, "a"))]));
    pg.sql("create unique index on t (v); update t set v = 'b'").await;
    assert_eq!(t.by("v").try_get("b").await, Ok(row(1, "b")));
    assert_eq!(t.after(&cache.token().await.unwrap()).get(1).await, row(1, "b"));
    assert_eq!(t.stats().hits, 0);
}

/// Reading on without it would show excluded columns.
#[tokio::test]
async fn a_manifest_of_a_later_format_is_an_error_that_names_it() {
    let rig = Rig::new().await;
    rig.configure(["t"]);
    rig.cli(&["setup"]).await.success();
    rig.pg.sql("update walcache.manifest set format = 2").await;
    for command in [&["run"][..], &["get", "t", "1"]] {
        rig.cli(command).await.failure(1, &["format 2", "upgrade"]);
    }
}
