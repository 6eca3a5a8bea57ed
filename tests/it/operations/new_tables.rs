//! On an existing installation, one table's trouble is its own.

use super::*;

async fn installed() -> Rig {
    let rig = Rig::new().await;
    rig.start(["t"]).await.terminate().await;
    rig
}

#[tokio::test]
async fn a_missing_or_unfit_table_waits_alone_and_needs_no_restart() {
    let rig = installed().await;
    let daemon = rig.start(["t", "added"]).await;
    until_streamed(&rig, "t").await;
    daemon.until_logged("table added does not exist").await;
    assert_mentions(&status_of(&rig, "added").await, &["suspended", "does not exist"]);
    let is_suspended =
        || daemon.metric("walcache_table_state", &[("table", "added"), ("state", "suspended")]);
    assert_eq!(is_suspended().await, 1.0);
    assert_mentions(&rig.cli(&["check"]).await.failure(1, &[]).stdout, &["FAILED  table added"]);
    rig.cli(&["setup"]).await.failure(2, &["added"]);

    rig.pg.sql("create table added (id int)").await;
    until_status_says(&rig, "added", "no primary key").await;
    rig.pg.sql("insert into added values (1); update added set id = 2").await;

    rig.pg.sql("alter table added add primary key (id)").await;
    until_streamed(&rig, "added").await;
    until_eq(0.0, is_suspended).await;
    assert!(rig.pg.holds("select waiting = '{}' from walcache.manifest").await);
}

#[tokio::test]
async fn a_locked_table_waits_alone_with_its_blocker_named_and_its_columns_hidden() {
    let rig = installed().await;
    rig.pg
        .sql("create table added (id int primary key, secret text); insert into added values (1, 's')")
        .await;
    let vacuum = rig.pg.connect().await;
    let pid = vacuum.one("begin; lock added in share update exclusive mode; select pg_backend_pid()").await;
    let daemon = rig.start(Config::from(["t"]).table("added", "exclude = ['secret']")).await;
    until_streamed(&rig, "t").await;
    daemon.until_logged(&format!("added is locked by pid {pid}")).await;
    assert_mentions(&status_of(&rig, "added").await, &["suspended", &format!("locked by pid {pid}")]);
    assert_eq!(rig.get(&["added", "1"]).await, (Source::Postgres, json!({"id": 1})));

    vacuum.sql("commit").await;
    until_streamed(&rig, "added").await;
}

#[tokio::test]
async fn a_table_that_the_role_may_not_publish_waits_for_an_administrator() {
    let rig = Rig::new().await;
    let config = unprivileged(&rig, ["t"]).await;
    rig.start(config.clone()).await.terminate().await;
    rig.pg.sql("create table added (id int primary key)").await;
    let _daemon = rig.start(config.table("added", "")).await;
    assert_mentions(&status_of(&rig, "added").await, &["suspended", "ALTER PUBLICATION"]);

    run_printed(&rig, &["setup", "--print"]).await;
    until_streamed(&rig, "added").await;
}

#[tokio::test]
async fn a_table_that_a_later_daemon_no_longer_asks_for_is_not_added() {
    let rig = installed().await;
    let _earlier = rig.start(["t", "regretted", "wanted"]).await;
    rig.start(["t", "wanted"]).await.kill();
    rig.pg.sql("create table regretted (id int primary key); create table wanted (id int primary key)").await;
    until_streamed(&rig, "wanted").await;
    assert_eq!(status_of(&rig, "regretted").await, "");
}

#[tokio::test]
async fn a_waiting_table_does_not_take_anothers_keys() {
    let rig = installed().await;
    let config = Config::new().table("t", "key = 'item:{id}'").table("added", "key = 'item:{id}'");
    let _daemon = rig.start(config).await;
    rig.pg.sql("create table added (id int primary key)").await;
    until_status_says(&rig, "added", "could overlap").await;
}

#[tokio::test]
async fn settings_that_come_before_their_migration_suspend_only_their_table() {
    let rig = Rig::new().await;
    rig.pg.sql("create table u (id int primary key, was_secret text); insert into u values (1, 'a')").await;
    rig.start(Config::from(["t"]).table("u", "exclude = ['was_secret']")).await.terminate().await;
    let _daemon = rig.start(Config::from(["t"]).table("u", "exclude = ['card']")).await;
    until_streamed(&rig, "t").await;
    assert_mentions(&status_of(&rig, "u").await, &["suspended", "card"]);
    assert_eq!(rig.get(&["u", "1"]).await.1, json!({"id": 1}), "it may be a misspelling of the old name");

    rig.pg.sql("alter table u add card text default 'classified'").await;
    until_eq((Source::Cache, json!({"id": 1})), || rig.get(&["u", "1"])).await;
    rig.cli(&["setup"]).await.success();
    until_eq((Source::Cache, json!({"id": 1, "was_secret": "a"})), || rig.get(&["u", "1"])).await;
}

#[tokio::test]
async fn a_renamed_table_is_called_that_and_the_others_can_be_warmed_and_verified() {
    let rig = Rig::new().await;
    rig.pg.sql("create table a (id int primary key); insert into t values (1, 'v')").await;
    let daemon = rig.start(["a", "t"]).await;
    rig.pg.sql("alter table a rename to b").await;
    until_status_says(&rig, "a", "renamed to b").await;
    daemon.terminate().await;
    let _daemon = rig.start(["a", "t"]).await;

    assert_mentions(&rig.cli(&["warm"]).await.failure(1, &["renamed to b"]).stdout, &["t: 1 rows, 1 loaded"]);
    assert_mentions(&rig.cli(&["verify"]).await.failure(2, &["renamed to b"]).stdout, &["t: 1 cached rows"]);
}

#[tokio::test]
async fn background_tasks_that_cannot_connect_leave_the_stream_alone() {
    let rig = Rig::new().await;
    let owner = "create role app login replication; grant create on database postgres to app;
        create table swapped (id int primary key);
        alter table t owner to app; alter table tick owner to app; alter table swapped owner to app";
    rig.pg.sql(owner).await;
    let daemon = rig.start(Config::from(["t", "swapped"]).set("postgres", rig.pg.url_as("app"))).await;
    let sender = || rig.pg.one("select active_pid from pg_replication_slots");
    let before = sender().await;

    rig.pg.sql("alter role app nologin").await;
    let swap = "drop table swapped; create table swapped (id int primary key); alter table swapped owner to app;
        insert into walcache.retired select definition #> '{shape,pattern}' from walcache.tables where name = 'swapped'";
    rig.pg.sql(swap).await;
    daemon.until_logged("repairing the publication failed").await;
    daemon.until_logged("forgetting swept keys failed").await;
    until_streamed(&rig, "t").await;

    rig.pg.sql("alter role app login").await;
    until_streamed(&rig, "swapped").await;
    until_eq(0, || rig.pg.number("select count(*) from walcache.retired")).await;
    assert_eq!(sender().await, before);
}

#[tokio::test]
async fn an_unfit_table_hides_its_columns_while_it_waits() {
    let rig = installed().await;
    let create = |table| {
        format!(
            "create table {table} (id int primary key, v text, secret text); insert into {table} values (1, 'a', 's')"
        )
    };
    rig.pg.sql(&create("early")).await;
    let settings = "exclude = ['secret']\nlookups = ['v']";
    let _daemon = rig.start(Config::from(["t"]).table("early", settings).table("late", settings)).await;
    let shown = json!({"id": 1, "v": "a"});
    assert_eq!(rig.get(&["early", "1"]).await, (Source::Postgres, shown.clone()));
    rig.pg.sql(&create("late")).await;
    until_eq((Source::Postgres, shown.clone()), || rig.get(&["late", "1"])).await;

    for table in ["early", "late"] {
        assert_mentions(&status_of(&rig, table).await, &["suspended", "unique"]);
        rig.pg.sql(&format!("alter table {table} add unique (v)")).await;
        until_eq((Source::Cache, shown.clone()), || async { rig.get(&["--by", "v", table, "a"]).await })
            .await;
    }
}
