//! The printed SQL gives no more than is needed, and a role does no half of what it may not do whole.

use super::*;

const OBJECTS: &str =
    "select (select count(*) from pg_replication_slots) + (select count(*) from pg_publication)
    + (select count(*) from pg_namespace where nspname = 'walcache')";

#[tokio::test]
async fn a_readers_grants_leave_hidden_columns_closed_and_let_it_fill() {
    let rig = Rig::new().await;
    let tables = "create role app login;
        create table whole (id int primary key, v text, secret text) partition by range (id);
        create table part partition of whole default; insert into whole values (1, 'a', 's');
        create table listed (like whole including all); insert into listed values (1, 'a', 's')";
    rig.pg.sql(tables).await;
    let config =
        Config::new().table("whole", "exclude = ['secret']").table("listed", "columns = ['id', 'v']");
    rig.configure(config.clone());
    run_printed(&rig, &["setup", "--print", "--reader", "app"]).await;
    let (url, row) = (rig.pg.url_as("app"), json!({"id": 1, "v": "a"}));
    assert_eq!(rig.get(&["--postgres", &url, "whole", "1"]).await, (Source::Postgres, row.clone()));
    rig.cli(&["get", "whole", "1"]).await.failure(2, &["walcache setup"]);

    rig.cli(&["setup", "--reader", "app"]).await.success();
    let _daemon = rig.start(config.set("wants", false)).await;
    for table in ["whole", "listed"] {
        assert!(
            !rig.pg
                .holds(&format!("select has_column_privilege('app', '{table}', 'secret', 'select')"))
                .await
        );
        until_eq((Source::Cache, row.clone()), || async { rig.get(&["--postgres", &url, table, "1"]).await })
            .await;
    }
}

#[tokio::test]
async fn teardown_removes_nothing_unless_it_may_remove_all() {
    let rig = Rig::new().await;
    let config = unprivileged(&rig, ["t"]).await;
    rig.start(config).await.terminate().await;
    rig.cli(&["teardown", "--yes"]).await.failure(1, &["nothing was removed", "DROP PUBLICATION"]);
    assert_eq!(rig.pg.number(OBJECTS).await, 3);
    assert!(rig.redis.exists("walcache:~state").await);

    let script = rig.cli(&["teardown", "--print"]).await.success();
    assert_eq!(rig.pg.number(OBJECTS).await, 3);
    for _ in 0..2 {
        psql(&rig, &script).await.success();
        assert_eq!(rig.pg.number(OBJECTS).await, 0);
    }
    run_printed(&rig, &["teardown", "--print"]).await;
}

#[tokio::test]
async fn the_printed_teardown_removes_nothing_while_a_daemon_runs() {
    let rig = Rig::new().await;
    let _daemon = rig.start(["t"]).await;
    let script = rig.cli(&["teardown", "--print"]).await.success();
    assert!(rig.pg.connect().await.try_sql(&script).await.is_err());
    assert_eq!(rig.pg.number(OBJECTS).await, 3);
}
