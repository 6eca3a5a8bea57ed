//! What only Postgres 18 has. `make test-matrix` runs these.

use crate::support::*;

async fn until_hit(rig: &Rig, table: &str) {
    let expected: Value = serde_json::from_str(&rig.pg.oracle(table, "id = 1").await.unwrap()).unwrap();
    let arguments = [table, "1"];
    until_eq((Source::Cache, expected), || rig.get(&arguments)).await;
}

/// A virtual column's new expression changes every row, with no rewrite and no row event.
#[tokio::test]
#[ignore = "needs Postgres 18"]
async fn a_new_expression_outdates_the_rows() {
    let rig = Rig::new().await;
    let table = "create table g (id int primary key, s int generated always as (id * 2) stored,
        v int generated always as (id * 3) virtual); insert into g values (1)";
    rig.pg.sql(table).await;
    let _daemon = rig.start(["g"]).await;
    until_hit(&rig, "g").await;
    rig.pg.sql("alter table g alter s set expression as (id * 5)").await;
    until_hit(&rig, "g").await;

    // Postgres takes it only while the table is unpublished. The daemon publishes it again.
    let change = "alter table g alter v set expression as (id * 7)";
    let refused = rig.pg.try_sql(change).await.unwrap_err();
    assert_mentions(refused.as_db_error().unwrap().message(), &["publication"]);
    assert_mentions(&rig.cli(&["check"]).await.success(), &["SET EXPRESSION", "DROP TABLE ONLY"]);
    rig.pg.sql(&format!("alter publication walcache drop table only g; {change}")).await;
    until_hit(&rig, "g").await;
    assert_eq!(rig.row("g:1").await, json!({"id": 1, "s": 5, "v": 7}));
}

#[tokio::test]
#[ignore = "needs Postgres 18"]
async fn a_null_under_a_not_null_that_is_not_valid_is_found() {
    let rig = Rig::new().await;
    rig.pg.sql("insert into t values (1, null), (2, 'a'); alter table t add not null v not valid").await;
    let _daemon = rig.start(["t"]).await;
    until_hit(&rig, "t").await;
    let cache = rig.cache().await;
    let nulls =
        || async { json!(cache.query::<Value>("select id from t where v is null", ()).await.unwrap()) };
    for _ in 0..3 {
        assert_eq!(nulls().await, json!([{"id": 1}]));
    }
    rig.pg.sql("update t set v = 'b' where id = 1").await;
    until_eq(json!([]), nulls).await;
}

#[tokio::test]
#[ignore = "needs Postgres 18"]
async fn a_generated_column_in_the_replica_identity_leaves_the_table_writable() {
    let rig = Rig::new().await;
    rig.pg
        .sql("alter table t add g int generated always as (id * 2) stored; insert into t values (1, 'a')")
        .await;
    let _daemon = rig.start(["t"]).await;
    rig.pg.sql("alter table t replica identity full").await;
    until("t can be updated", || async { rig.pg.try_sql("update t set v = 'b'").await.is_ok() }).await;
    rig.pg.sql("alter table t replica identity default").await;
    until_hit(&rig, "t").await;
}
