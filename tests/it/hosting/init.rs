//! `walcache init`

use super::*;

async fn cli(rig: &Rig, role: &str, arguments: &[&str]) -> Output {
    let mut command = walcache();
    command.args(arguments).current_dir(rig.folder.path());
    command.env("DATABASE_URL", rig.pg.url_as(&format!("{role}:not-for-the-file")));
    command.envs((arguments[0] != "init").then_some(("REDIS_URL", &rig.redis_url)));
    run(command, "").await
}

fn tables(text: &str) -> Value {
    toml::from_str::<Value>(text).unwrap()["tables"].take()
}

/// Runs `init`, and `check` on what it wrote.
async fn checked_proposal(rig: &Rig, role: &str) -> String {
    assert_mentions(&cli(rig, role, &["init"]).await.success(), &["run --proxy", "@127.0.0.1:6543/postgres"]);
    cli(rig, role, &["check"]).await.success();
    std::fs::read_to_string(rig.folder.path().join("walcache.toml")).unwrap()
}

async fn rig_with(schema: &str) -> Rig {
    let rig = Rig::new().await;
    rig.pg.sql(&format!("drop table t, tick; {schema}")).await;
    rig
}

#[tokio::test]
async fn it_proposes_what_the_catalog_allows() {
    let rig = rig_with(
        "create table users (id int primary key, email text, password_hash text, reset_token text unique,
            password_changed_at timestamptz, org int, handle text, unique (org, handle));
        create unique index on users (lower(email));
        create table prices (amount numeric primary key);
        create table profiles (user_id int primary key references users);
        create table orders (id int primary key, user_id int references users, editor int references users,
            amount numeric references prices, org int, handle text, foreign key (org, handle) references users (org, handle));
        create index on orders (user_id, id); create index on orders (amount); create index on orders (handle, org);
        create table django_session (session_key text primary key, expires date);
        create table api_keys (id int primary key, name text, key text unique, extra jsonb);
        create table events (id int primary key) partition by range (id);
        create table events_1 partition of events for values from (0) to (10);
        create table keyless (line text); create unlogged table scratch (id int primary key);
        create table django_migrations (id int primary key);
        create table private (id int primary key); alter table private enable row level security;",
    )
    .await;
    let text = checked_proposal(&rig, "postgres").await;
    let mode = "write-through";
    let expected = json!({
        "users": {"mode": mode, "lookups": ["users_org_handle_key", "email"], "exclude": ["password_hash", "reset_token"],
            "columns": ["id", "email", "password_changed_at", "org", "handle"]},
        "prices": {"mode": mode}, "profiles": {"mode": mode}, "events": {"mode": mode},
        "orders": {"mode": mode, "lists": ["user_id", ["org", "handle"]]},
        "django_session": {"mode": mode, "exclude": ["session_key"], "columns": ["expires"], "hash_key": true},
        "api_keys": {"mode": mode, "exclude": ["key", "extra"], "columns": ["id", "name"]},
    });
    assert_eq!(tables(&text), expected);
    let reasons = [
        "keyless has no primary key",
        "scratch is not logged",
        "django_migrations is",
        "private has row-level",
    ];
    assert_mentions(&text, &reasons);
    assert!(!text.contains("not-for-the-file") && !text.contains("events_1"), "{text}");
    assert!(
        rig.pg
            .holds("select to_regnamespace('walcache') is null and not exists (select from pg_publication)")
            .await
    );

    cli(&rig, "postgres", &["init"]).await.failure(2, &["overwrites no file", "--print"]);
    cli(&rig, "postgres", &["setup"]).await.success();
    assert_eq!(cli(&rig, "postgres", &["init", "--print"]).await.success(), text);
    let named =
        cli(&rig, "postgres", &["init", "--print", "--table", "private", "--name", "other"]).await.success();
    assert_eq!(
        toml::from_str::<Value>(&named).unwrap(),
        json!({"name": "other", "tables": {"private": {"mode": mode}}})
    );
    cli(&rig, "postgres", &["init", "--print", "--table", "user"])
        .await
        .failure(2, &["did you mean \"users\""]);
}

#[tokio::test]
async fn statistics_choose_the_mode_and_give_the_memory() {
    let rig = rig_with(
        "create table counters (id int primary key, n int); create table articles (id int primary key, body text);
        create table log (id int primary key)",
    )
    .await;
    // A backend reports its counts at the latest when it ends.
    let workload =
        "insert into counters select i, 0 from generate_series(1, 2000) i; update counters set n = 1;
        insert into articles select i, repeat('x', 200) from generate_series(1, 1000) i;
        insert into log select generate_series(1, 100000); analyze;
        do $$ begin for i in 1..2000 loop perform from articles where id = i; end loop; end $$";
    rig.pg.connect().await.sql(workload).await;
    until("Postgres has the counts", || {
        rig.pg.holds("select sum(n_tup_ins) > 102999 from pg_stat_user_tables")
    })
    .await;
    let text = checked_proposal(&rig, "postgres").await;
    assert_eq!(
        tables(&text),
        json!({"articles": {"mode": "write-through"}, "counters": {"mode": "invalidate"}})
    );
    assert_mentions(&text, &["log looks like a log", "2000 changes"]);

    let estimate = text.split("About 1000 rows, or ").nth(1).unwrap().split(" kB").next().unwrap();
    rig.pg.sql("create table tick (id int primary key)").await;
    let _daemon = rig.spawn(["articles"]);
    rig.until_fresh("articles").await;
    rig.cli(&["warm", "articles"]).await.success();
    let row: f64 = rig.redis.query::<i64>(&["MEMORY", "USAGE", "walcache:articles:500"]).await as f64;
    let ratio = estimate.parse::<f64>().unwrap() / row;
    assert!((0.8..1.6).contains(&ratio), "{estimate} kB for 1000 rows of {row} bytes");
}

#[tokio::test]
async fn names_stay_text_among_500_tables() {
    let rig = rig_with(
        r#"do $$ begin for i in 1..500 loop
            execute format('create table t%s (id int primary key, parent int references t1)', i);
            execute format('create index on t%s (parent)', i);
        end loop; end $$;
        create schema "Odd one"; create table "Odd one"."User" (id int primary key, "the ""key""" text unique);
        create table "a.b" (id int primary key); create table U&"del\007f\000a" (id int primary key);
        create table U&"x\000a[tables.smuggled]\000a#" (line text)"#,
    )
    .await;
    let tables = tables(&checked_proposal(&rig, "postgres").await);
    assert_eq!(tables.as_object().unwrap().len(), 503);
    assert_eq!(tables["Odd one.User"]["lookups"], json!(["the \"key\""]));
    assert_eq!(tables["t500"]["lists"], json!(["parent"]));
}

#[tokio::test]
async fn a_role_is_offered_what_it_can_publish() {
    let rig = rig_with(
        "create role app login replication; create role bare login; grant create on database postgres to app;
        create table mine (id int primary key); alter table mine owner to app; create table theirs (id int primary key)",
    )
    .await;
    let for_bare = cli(&rig, "bare", &["init", "--print"]).await.success();
    assert_mentions(&for_bare, &["[tables.mine]", "[tables.theirs]", "walcache setup --print"]);
    let for_app = checked_proposal(&rig, "app").await;
    assert_mentions(&for_app, &["[tables.mine]", "theirs belongs to another role"]);
}

#[tokio::test]
async fn a_database_with_nothing_to_cache_gets_no_file() {
    let rig = rig_with("create table keyless (line text)").await;
    cli(&rig, "postgres", &["init"]).await.failure(2, &["no table to propose", "keyless has no primary key"]);
    assert!(!rig.folder.path().join("walcache.toml").exists());
}
