//! A manifest that a later walcache has added to.

use super::*;

async fn require_of_t(rig: &Rig, names: &str) {
    let sql = format!(
        "update walcache.tables set definition = definition || '{{\"requires\": {names}}}' where name = 't'"
    );
    rig.pg.sql(&sql).await;
}

#[tokio::test]
async fn unknown_fields_survive_unless_they_may_describe_an_older_table() {
    let rig = Rig::new().await;
    rig.start(["t"]).await.terminate().await;
    let add = r#"update walcache.manifest set settings = settings || '{"a": 1}';
        update walcache.tables set definition = jsonb_set(definition, '{options,b}', '2') || '{"c": 3}';
        comment on table walcache.manifest is 'walcache schema 99'"#;
    rig.pg.sql(add).await;
    let fields = || {
        rig.pg.one(
            "select concat(settings->'a', definition->'options'->'b', definition->'c')
             from walcache.manifest, walcache.tables where name = 't'",
        )
    };
    let _daemon = rig.start(Config::from(["t"]).set("ttl", "1h").set("max_row_size", "1MB")).await;
    assert_eq!(fields().await, "123");
    assert_eq!(
        rig.pg.one("select obj_description('walcache.manifest'::regclass)").await,
        "walcache schema 99"
    );

    rig.pg.sql("alter table t add w int").await;
    until_eq("12", fields).await;
}

#[tokio::test]
async fn an_entry_that_requires_more_is_left_unserved_and_untouched() {
    let rig = Rig::new().await;
    let daemon = rig.start(["t"]).await;
    require_of_t(&rig, r#"["masks"]"#).await;
    daemon.until_logged(r#"t requires ["masks"]"#).await;
    until("t is not served", || async { !rig.is_fresh("t").await }).await;
    assert_mentions(&status_of(&rig, "t").await, &["suspended", "masks", "upgrade"]);

    let revision = || rig.pg.one("select xmin from walcache.tables where name = 't'");
    let before = revision().await;
    daemon.terminate().await;
    let _daemon = rig.start(Config::new().table("t", "ttl = '1s'")).await;
    assert!(!rig.is_fresh("t").await && revision().await == before);

    require_of_t(&rig, "[]").await;
    until_streamed(&rig, "t").await;
}

#[tokio::test]
async fn settings_that_require_more_stop_a_leader_and_refuse_a_start() {
    let rig = Rig::new().await;
    let daemon = rig.start(["t"]).await;
    rig.pg.sql(r#"update walcache.manifest set settings = settings || '{"requires": ["masks"]}'"#).await;
    daemon.until_logged(r#"require ["masks"]"#).await;
    rig.pg.until_slot_is_free().await;
    stays(MAX_STALENESS, "it leaves the slot to a later daemon", || rig.pg.slot_is("not active")).await;
    rig.cli(&["run"]).await.failure(1, &["masks", "upgrade"]);

    daemon.terminate().await;
    rig.cli(&["teardown", "--yes"]).await.success();
}

#[tokio::test]
async fn a_reader_does_without_the_cache_where_more_is_required() {
    let rig = Rig::new().await;
    let daemon = rig.start(Config::from(["t"]).set("max_staleness", "5m")).await;
    rig.pg.sql("insert into t values (1, 'a')").await;
    rig.settle().await;
    daemon.kill();
    for (names, source) in [(r#"["masks"]"#, Source::Postgres), ("null", Source::Cache)] {
        require_of_t(&rig, names).await;
        assert_eq!(rig.get(&["t", "1"]).await.0, source, "{names}");
    }
    rig.pg.sql(r#"update walcache.manifest set settings = settings || '{"requires": ["masks"]}'"#).await;
    assert_eq!(rig.get(&["t", "1"]).await.0, Source::Postgres);
}
