//! The application's role has few privileges, and settings of its own.

use super::*;

async fn as_app(rig: &Rig) -> Cache {
    connect_with(patient(), &rig.pg.url_as("app"), &rig.redis.url).await
}

#[tokio::test]
async fn select_on_the_table_or_on_its_cached_columns_is_enough() {
    let rig = Rig::new().await;
    rig.pg
        .sql(
            "create role app login; alter role app set default_transaction_read_only = on;
             alter table t add unique (v); grant select on t to app;
             create table narrow (id int primary key, v text unique, card text);
             grant select (id, v) on narrow to app;
             create table parted (id int primary key, v text, card text) partition by hash (id);
             create table part partition of parted for values with (modulus 1, remainder 0);
             grant select (id, v) on parted to app;
             insert into t values (1, 'a'), (2, 'b'); insert into narrow table t; insert into parted table t",
        )
        .await;
    let config = Config::new()
        .table("t", "lookups = ['v']")
        .table("narrow", "lookups = ['v']\nexclude = ['card']")
        .table("parted", "exclude = ['card']");
    let _daemon = rig.start(steady(config)).await;
    let cache = as_app(&rig).await;
    let token = cache.token().await.unwrap();
    for name in ["t", "narrow"] {
        let rows = Rows::of(&cache, name).after(&token);
        rows.until_hit(1, row(1, "a")).await;
        rows.by("v").until_hit("b", row(2, "b")).await;
    }
    assert_eq!(Rows::of(&cache, "parted").get(1).await, row(1, "a"));
    assert_eq!(Rows::of(&cache, "tick").try_get(-1).await.unwrap_err().sqlstate(), Some("42501"));
    assert_fails(Rows::of(&cache, "tick").try_get(-1).await, Error::Postgres, &["permission denied"]);
}

#[tokio::test]
async fn a_row_that_a_policy_hides_is_an_error_and_is_not_cached_as_absent() {
    let rig = Rig::new().await;
    rig.pg
        .sql(
            "create role app login; grant select on t to app; insert into t values (1, 'a'), (2, 'b');
             create policy only_two on t using (id = 2)",
        )
        .await;
    let daemon = rig.start(steady(["t"])).await;
    let (app, owner) = (Rows::of(&as_app(&rig).await, "t"), Rows::of(&connect(&rig).await, "t"));
    app.until_hit(2, row(2, "b")).await;

    daemon.kill();
    rig.pg.sql("alter table t enable row level security").await;
    assert_fails(app.try_get(1).await, Error::Postgres, &["row-level security"]);
    assert_eq!(owner.read(1).await, (Source::Postgres, row(1, "a")));
}

#[tokio::test]
async fn a_hit_is_refused_once_postgres_would_refuse_the_read() {
    let rig = Rig::on(Postgres::with(&[("log_statement", "all")]).await, Redis::new().await).await;
    rig.pg
        .sql(
            "create role app login; create role readers; grant readers to app; grant select (id, v) on t to readers;
             alter table t add unique (v); insert into t values (1, 'a')",
        )
        .await;
    let _daemon = rig.start(steady(Config::new().table("t", "lookups = ['v']"))).await;
    let cache = connect_with(patient().local(1 << 20), &rig.pg.url_as("app"), &rig.redis.url).await;
    let t = Rows::of(&cache, "t");
    for (change, undo) in [
        ("revoke readers from app", "grant readers to app"),
        ("revoke select (v) on t from readers", "grant select (v) on t to readers"),
        ("revoke usage on schema public from public", "grant usage on schema public to public"),
        ("alter table t enable row level security", "alter table t disable row level security"),
    ] {
        t.until_hit(1, row(1, "a")).await;
        t.until_hit(2, Value::Null).await;
        t.by("v").until_hit("a", row(1, "a")).await;

        rig.pg.sql(change).await;
        // The other read keeps the process's copy of the fresh key young, so its copy of the row is tried too.
        until(&format!("the row is refused after: {change}"), || async {
            t.try_get(2).await.is_err() && t.try_get(1).await.is_err()
        })
        .await;
        assert!(t.by("v").try_get("a").await.is_err(), "{change}");
        rig.pg.sql(undo).await;
    }
    assert!(t.stats().fallbacks.restricted > 0);

    t.until_hit(1, row(1, "a")).await;
    let questions = || rig.pg.log().matches("row_security_active(c.oid)").count();
    let before = questions();
    for _ in 0..20 {
        t.until_hit(2, Value::Null).await;
    }
    assert!(before > 0 && questions() <= before + 1, "a hit asks Postgres nothing");
}

#[tokio::test]
async fn a_role_that_defaults_to_repeatable_read_gets_no_old_snapshot() {
    let rig = Rig::new().await;
    rig.pg
        .sql(
            "create role app login; grant select on t to app;
             alter role app set default_transaction_isolation = 'repeatable read'",
        )
        .await;
    let pooler = pooler::PgBouncer::start(&rig, "app").await;
    for url in [&rig.pg.url_as("app"), &pooler.url] {
        let t = Rows::of(&patient().direct(url).await.unwrap(), "t");
        t.get(1).await;
        // To a snapshot from before this commit, the table is empty.
        let reload = rig.pg.connect().await;
        reload.sql("begin; truncate t; insert into t values (1, 'reloaded')").await;
        let read = t.spawn(1);
        until_eq(1, || blocked_queries(&rig)).await;
        reload.sql("commit").await;
        assert_eq!(read.await.unwrap(), Ok(row(1, "reloaded")), "{url}");
    }
}
