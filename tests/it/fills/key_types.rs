//! Keys whose types or operators are not the plain built-in ones.

use super::*;

/// Reads the row of `k` as `app` until it hits, and then warms and verifies the table as that role.
async fn assert_works_as_app(rig: &Rig, key: &[&str]) {
    let app = rig.pg.url_as("app");
    let _daemon = rig.start(steady(["k"])).await;
    let row: Value = serde_json::from_str(&rig.pg.oracle("k", "v = 'asked'").await.unwrap()).unwrap();
    let get = [&["--postgres", &app, "k"], key].concat();
    until_eq((Source::Cache, row), || rig.get(&get)).await;
    // A low rate makes each page go on from the last key of the one before.
    let warmed = rig.cli(&["warm", "k", "--rate", "10", "--postgres", &app]).await.success();
    assert_eq!(warmed, "k: 3 rows, 2 loaded\n");
    rig.cli(&["verify", "k", "--postgres", &app]).await.success();
}

async fn rig_with(table: &str) -> Rig {
    let rig = Rig::new().await;
    rig.pg.sql(&format!("create schema ext; {table}; create role app login; grant select on k to app")).await;
    rig
}

#[tokio::test]
async fn a_domain_over_an_enum_in_a_schema_that_the_role_cannot_use() {
    let rig = rig_with(
        "create type ext.mood as enum ('sad', 'so \"so\"', 'glad'); create domain ext.feeling as ext.mood not null;
        create table k (id ext.feeling primary key, v text);
        insert into k values ('sad', ''), ('so \"so\"', 'asked'), ('glad', '')",
    )
    .await;
    assert_works_as_app(&rig, &["so \"so\""]).await;
    let scans = "select idx_scan > 0 from pg_stat_user_tables where relname = 'k'";
    until("the index has been used", || rig.pg.holds(scans)).await;
}

#[tokio::test]
async fn an_extension_s_type_needs_a_grant_that_the_error_names() {
    let rig = rig_with(
        "create extension citext schema ext; create table k (id ext.citext primary key, v text);
        insert into k values ('a', ''), ('B', 'asked'), ('c', '')",
    )
    .await;
    let cache = walcache::Cache::direct(rig.pg.url_as("app")).await.unwrap();
    let error = cache.table::<Value>("k").unwrap().get("b").await.unwrap_err();
    assert_mentions(&error.to_string(), &["GRANT USAGE ON SCHEMA \"ext\""]);
    rig.pg.sql("grant usage on schema ext to app").await;
    assert_works_as_app(&rig, &["B"]).await;
}

/// Before Postgres 18 the nearest thing is a key with a range in it.
#[tokio::test]
async fn a_key_without_overlaps() {
    let rig = Rig::new().await;
    let overlaps = if rig.pg.major_version().await >= 18 { "without overlaps" } else { "" };
    let sql = format!(
        "create schema ext; create extension btree_gist schema ext;
        create table k (id int, during int4range, v text, primary key (id, during {overlaps}));
        insert into k values (1, '[1,5)', ''), (1, '[5,9)', 'asked'), (2, '[1,5)', '');
        create role app login; grant select on k to app"
    );
    rig.pg.sql(&sql).await;
    assert_works_as_app(&rig, &["1", "[5,9)"]).await;
}

#[tokio::test]
async fn a_reader_follows_a_key_type_that_is_replaced() {
    let rig = rig_with(
        "create type a as enum ('x'); create table k (id a primary key); insert into k values ('x')",
    )
    .await;
    let k = walcache::Cache::direct(&rig.postgres_url).await.unwrap().table::<Value>("k").unwrap();
    assert!(k.get("x").await.unwrap().is_some());
    rig.pg
        .sql("create type b as enum ('x'); alter table k alter id type b using id::text::b; drop type a")
        .await;
    assert!(k.get("x").await.unwrap().is_some());
}
