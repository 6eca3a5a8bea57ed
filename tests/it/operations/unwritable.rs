//! A table that Postgres will not update while it is published is unpublished until it is mended.

use super::*;

/// What breaks `t`, and what mends it.
const BREAKAGES: [(&str, &str); 4] = [
    ("alter table t drop constraint t_pkey", "alter table t add primary key (id)"),
    (
        "alter table t drop constraint t_pkey, add primary key (id) deferrable",
        "alter table t drop constraint t_pkey, add primary key (id)",
    ),
    ("alter table t replica identity nothing", "alter table t replica identity default"),
    (
        "create unique index own on t (id); alter table t replica identity using index own; drop index own",
        "alter table t replica identity default",
    ),
];

async fn can_update(rig: &Rig) -> bool {
    rig.pg.try_sql("update t set v = 'new'").await.is_ok()
}

#[tokio::test]
async fn its_writes_work_and_it_is_served_again() {
    let rig = Rig::new().await;
    rig.pg.sql("insert into t values (1, 'old')").await;
    let _daemon = rig.start(["t"]).await;
    for (breakage, remedy) in BREAKAGES {
        rig.pg.sql("update t set v = 'old'").await;
        until_eq((Source::Cache, json!({"id": 1, "v": "old"})), || rig.get(&["t", "1"])).await;
        rig.pg.sql(breakage).await;
        until(&format!("t can be updated after: {breakage}"), || can_update(&rig)).await;
        rig.pg.sql(remedy).await;
        until_eq((Source::Cache, json!({"id": 1, "v": "new"})), || rig.get(&["t", "1"])).await;
    }
}

#[tokio::test]
async fn a_role_that_may_not_unpublish_it_gives_the_sql() {
    let rig = Rig::new().await;
    let daemon = rig.start(unprivileged(&rig, ["t"]).await).await;
    rig.pg.sql(BREAKAGES[0].0).await;
    let fix = r#"ALTER PUBLICATION "walcache" DROP TABLE ONLY "public"."t";"#;
    until_eq(1.0, || async { daemon.metric("walcache_unwritable_tables", &[("fix", fix)]).await }).await;
    assert_mentions(&rig.cli(&["status"]).await.success(), &[fix]);
    assert!(!can_update(&rig).await);

    rig.pg.sql(fix).await;
    assert!(can_update(&rig).await);
    until_eq(0.0, || daemon.metric("walcache_unwritable_tables", &[])).await;
}
