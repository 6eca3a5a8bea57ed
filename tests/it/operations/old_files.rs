//! A daemon that starts with an old file shows nothing that a newer one hid.

use super::*;

const PEOPLE: &str = "create table people (id int primary key, name text, card text unique)";

async fn holds(rig: &Rig, secret: &str) -> bool {
    let mut found = false;
    for key in rig.redis.keys("walcache:people:*").await {
        found |= key.contains(secret) || rig.redis.get(&key).await.is_some_and(|row| row.contains(secret));
    }
    found
}

/// Waits for a write to reach Redis under the manifest as it is now.
async fn write(rig: &Rig, name: &str) {
    let upsert = format!(
        "insert into people values (777, '{name}', 'classified') on conflict (id) do update set name = excluded.name"
    );
    until("the row is cached", || async {
        rig.pg.sql(&upsert).await;
        rig.settle().await;
        holds(rig, name).await
    })
    .await;
}

#[tokio::test]
async fn only_setup_shows_what_was_hidden() {
    let rig = Rig::new().await;
    rig.pg.sql(PEOPLE).await;
    let config = |settings| Config::new().table("people", settings);
    let cases = [
        ("exclude = ['card']", "lookups = ['card']", "classified", "card"),
        ("exclude = ['card']", "columns = ['id', 'name', 'card']", "classified", "card"),
        ("columns = ['id', 'name']", "", "classified", "card, new columns"),
        ("columns = ['id', 'name']", "columns = ['id', 'name', 'card']", "classified", "card"),
        ("hash_key = true", "", "people:777", "its primary key"),
    ];
    for (number, (newer, older, secret, named)) in cases.into_iter().enumerate() {
        rig.configure(config(newer));
        rig.cli(&["setup"]).await.success();
        let daemon = rig.start(config(older)).await;
        write(&rig, &format!("hidden{number}")).await;
        rig.until_fresh("people").await;
        assert!(!holds(&rig, secret).await, "{older} after {newer}");
        let said = [&*format!("people still hides {named}"), "walcache setup"];
        assert_mentions(&daemon.log(), &said);
        assert_mentions(&status(&rig).await["warnings"].to_string(), &said);

        rig.cli(&["setup"]).await.success();
        until("setup shows it", || async {
            write(&rig, &format!("shown{number}")).await;
            holds(&rig, secret).await
        })
        .await;
        assert_eq!(status(&rig).await["warnings"], json!([]));
        daemon.terminate().await;
    }
}

#[tokio::test]
async fn a_column_stays_hidden_when_its_table_is_left_out_or_renamed() {
    let rig = Rig::new().await;
    rig.pg.sql(&format!("{PEOPLE}; insert into people values (1, 'Ada', 'classified')")).await;
    let shown = json!({"id": 1, "name": "Ada"});
    rig.start(Config::new().table("people", "exclude = ['card']")).await.terminate().await;

    let daemon = rig.start(["t"]).await;
    assert_eq!(rig.get(&["people", "1"]).await, (Source::Postgres, shown.clone()));
    assert_mentions(&status_of(&rig, "people").await, &["left the configuration"]);
    assert_eq!(
        rig.pg.number("select count(*) from pg_publication_tables where tablename = 'people'").await,
        0
    );
    daemon.terminate().await;

    rig.pg.sql("alter table people rename to persons; alter table persons rename card to pan").await;
    let _daemon = rig.start(["persons"]).await;
    until_eq((Source::Cache, shown), || rig.get(&["persons", "1"])).await;
    assert_eq!(status_of(&rig, "people").await, "");
}

#[tokio::test]
async fn a_backup_from_before_a_column_was_hidden_does_not_show_it() {
    let rig = Rig::new().await;
    rig.pg.sql(PEOPLE).await;
    rig.start(["people"]).await.terminate().await;
    let backup = rig.pg.hot_backup().await;
    rig.pg.sql("create table saved as table walcache.tables").await;
    let _daemon = rig.start(Config::new().table("people", "exclude = ['card']")).await;
    let is_hidden =
        "select definition->'options'->'exclude' = '[\"card\"]' from walcache.tables where name = 'people'";

    rig.pg.sql("delete from walcache.tables; insert into walcache.tables table saved").await;
    until("it is hidden again after a logical restore", || rig.pg.holds(is_hidden)).await;
    rig.pg.crash().await;
    rig.pg.restore(&backup).await;
    rig.pg.start().await;
    write(&rig, "restored").await;
    assert!(rig.pg.holds(is_hidden).await && !holds(&rig, "classified").await);
}

#[tokio::test]
async fn a_column_that_was_excluded_before_its_migration_stays_so() {
    let rig = Rig::new().await;
    rig.pg.sql("create table people (id int primary key, name text)").await;
    rig.start(["people"]).await.terminate().await;
    let newer = rig.spawn(Config::new().table("people", "exclude = ['card']"));
    until_status_says(&rig, "people", "has no column").await;
    newer.terminate().await;

    let _older = rig.start(["people"]).await;
    rig.until_fresh("people").await;
    rig.pg.sql("alter table people add card text").await;
    write(&rig, "migrated").await;
    assert!(!holds(&rig, "classified").await);
}

#[tokio::test]
async fn a_start_without_the_table_forgets_nothing_that_it_hid() {
    let rig = Rig::new().await;
    rig.pg.sql(PEOPLE).await;
    for (settings, secret, away) in
        [("hash_key = true", "people:777", "people"), ("exclude = ['card']", "classified", "away")]
    {
        rig.start(Config::new().table("people", settings)).await.terminate().await;
        let _ = rig.pg.try_sql(&format!("alter table people rename to {away}")).await;
        rig.start(["t"]).await.terminate().await;
        let _ = rig.pg.try_sql(&format!("alter table {away} rename to people")).await;
        let daemon = rig.start(["people"]).await;
        write(&rig, away).await;
        assert!(!holds(&rig, secret).await, "{settings}");
        daemon.terminate().await;
    }
}
