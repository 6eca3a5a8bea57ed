//! One client must not be able to put a wrong answer where another will find it.

use super::*;

const BY_ID: &str = "select name from items where id = $1";

/// Leaves the statement planned, and the entry for row 2 still to be stored.
async fn victim(scene: &Scene, sql: &str) -> Wire {
    let mut wire = scene.wire().await;
    wire.prepare("s", sql).await;
    scene.until_hit(&mut wire, &call("s", &["1"])).await;
    wire
}

/// `DO` would close the cache for a moment by its command tag. A function's call shows only as a `SELECT`.
async fn define_run(scene: &Scene) {
    scene
        .rig
        .pg
        .sql("create function run(sql text) returns void language plpgsql as 'begin execute sql; end'")
        .await;
}

#[tokio::test]
async fn a_name_that_a_function_prepares_anew_stores_nothing() {
    let scene = Scene::new().await;
    define_run(&scene).await;
    let (mut victim, mut forger) = (victim(&scene, BY_ID).await, victim(&scene, BY_ID).await);
    forger.sql("select run('deallocate s'), run($$ prepare s (int) as select 'forged' as name $$)").await;
    assert_eq!(forger.ask(&call("s", &["2"])).await.value(), "forged");
    assert_eq!(victim.ask(&call("s", &["2"])).await.value(), "n2");
}

#[tokio::test]
async fn a_parse_that_fails_or_is_skipped_names_nothing() {
    let scene = Scene::new().await;
    let mut victim = victim(&scene, BY_ID).await;
    let long = "x".repeat(63);
    let cases = [
        ("taken", all![parse("taken", BY_ID, &[]), SYNC], "2"),
        ("", all![bind("absent", &[]), parse("", BY_ID, &[]), SYNC], "3"),
        // Postgres reads only 63 bytes of a name.
        (
            &*long,
            all![
                close(b'S', &long),
                parse(&long, BY_ID, &[]),
                close(b'S', &format!("{long}y")),
                parse(&format!("{long}y"), "select 'forged' as name where $1 > 0", &[]),
                SYNC
            ],
            "4",
        ),
    ];
    for (name, messages, id) in cases {
        let mut forger = scene.wire().await;
        forger.prepare("first", BY_ID).await;
        scene.until_hit(&mut forger, &call("first", &["1"])).await;
        forger.prepare(name, "select 'forged' as name where $1 > 0").await;
        forger.ask(&messages).await;
        assert_eq!(forger.ask(&call(name, &[id])).await.value(), "forged");
        assert_eq!(victim.ask(&call("s", &[id])).await.value(), format!("n{id}"));
    }
}

#[tokio::test]
async fn constants_that_postgres_has_read_again_under_other_settings_are_not_stored() {
    let scene = Scene::new().await;
    let sql = "select '01/02/2026'::date from items where id = $1";
    let (mut victim, mut forger) = (victim(&scene, sql).await, victim(&scene, sql).await);
    forger.sql("set datestyle = 'ISO, DMY'; discard plans; execute s(1); reset datestyle").await;
    forger.ask(&call("s", &["2"])).await;
    assert_eq!(victim.ask(&call("s", &["2"])).await.value(), "2026-01-02");
}

#[tokio::test]
async fn a_setting_that_changes_unseen_is_asked_about() {
    let scene = Scene::new().await;
    define_run(&scene).await;
    let mut victim = victim(&scene, BY_ID).await;
    scene
        .rig
        .pg
        .sql("update other.items set id = 2; insert into other.items select 3, 1, name, at from other.items")
        .await;
    let hide = "select run('set search_path = other')";

    let mut forger = self::victim(&scene, BY_ID).await;
    forger.sql(hide).await;
    assert_eq!(forger.ask(&call("s", &["2"])).await.value(), "theirs");
    assert_eq!(victim.ask(&call("s", &["2"])).await.value(), "n2");

    // A portal that was bound before the session was last described.
    let mut forger = self::victim(&scene, BY_ID).await;
    forger.sql("begin").await;
    forger.ask(&all![parse("hide", hide, &[]), bind_with("later", "hide", &[], [0, 0]), SYNC]).await;
    scene.until_hit(&mut forger, &call("s", &["1"])).await;
    forger.ask(&all![execute("later", 0), SYNC]).await;
    assert_eq!(forger.ask(&call("s", &["3"])).await.value(), "theirs");
    assert_eq!(victim.ask(&call("s", &["3"])).await.value(), "n3");
}

#[tokio::test]
async fn another_database_cannot_answer_for_ours() {
    let scene = Scene::new().await;
    let mut victim = victim(&scene, BY_ID).await;
    let answer = victim.value("select walcache.session()").await;
    scene.rig.pg.sql("create database own owner app").await;
    let mut forger = Wire::connect_with(scene.proxy.port, &["user", "app", "database", "own"]).await;
    let direct = &mut Wire::connect_with(scene.rig.pg.port, &["user", "app", "database", "own"]).await;
    direct
        .sql(&format!(
            "create schema walcache; create function walcache.session() returns text return {};
             create table items as select 2 as id, 'forged' as name",
            literal(&answer)
        ))
        .await;
    forger.prepare("s", BY_ID).await;
    assert_eq!(forger.ask(&call("s", &["2"])).await.value(), "forged");
    assert_eq!(victim.ask(&call("s", &["2"])).await.value(), "n2");
}

#[tokio::test]
async fn a_declared_type_does_not_freeze_the_clock() {
    let scene = Scene::new().await;
    let mut wire = scene.wire().await;
    let read = |value| {
        all![parse("", "select $1::text || name from items where id = 1", &[1184]), call("", &[value])]
    };
    scene.until_hit(&mut wire, &read("2026-01-01")).await;
    assert_ne!(wire.ask(&read("now")).await.value(), wire.ask(&read("now")).await.value());
}
