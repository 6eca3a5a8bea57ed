//! Each mistake gets its cause and its fix, before anything is changed.

use super::*;

async fn refused(rig: &Rig, config: impl Into<Config>, code: i32, phrases: &[&str]) -> Output {
    rig.configure(config);
    let output = rig.cli(&["run"]).await.failure(code, phrases);
    let created =
        "select count(*) from (select from pg_publication union all select from pg_replication_slots
        union all select from pg_namespace where nspname = 'walcache') as created";
    assert_eq!(rig.pg.number(created).await, 0, "{}", output.stderr);
    assert_eq!(rig.redis.keys("*").await, [""; 0]);
    assert_eq!(output.stdout, "");
    output
}

#[tokio::test]
async fn tables_that_publishing_would_harm_are_refused_and_stay_writable() {
    let rig = Rig::new().await;
    let mut cases = vec![
        ("create table bad (id int unique, v text)", "primary key"),
        ("create table bad (id int primary key deferrable, v text)", "deferrable"),
        (
            "create table bad (id int primary key, v text); alter table bad replica identity nothing",
            "replica identity",
        ),
        (
            "create table bad (id int primary key, v text not null unique);
             alter table bad replica identity using index bad_v_key",
            "replica identity",
        ),
        (
            "create table bad (id int primary key, v text) partition by hash (id);
             create table part partition of bad for values with (modulus 1, remainder 0);
             alter table part replica identity nothing",
            "replica identity",
        ),
        ("create table bad (id int primary key, v text); create table heir () inherits (bad)", "inherit"),
        ("create unlogged table bad (id int primary key, v text)", "set logged"),
    ];
    if rig.pg.major_version().await >= 18 {
        cases.push((
            "create table bad (id int primary key, v text, g int generated always as (id) stored);
             alter table bad replica identity full",
            "generated",
        ));
    }
    for (definition, cause) in cases {
        rig.pg.sql(&format!("{definition}; insert into bad values (1, 'a')")).await;
        let message = refused(&rig, ["t", "bad"], 2, &["bad"]).await.stderr.to_lowercase();
        assert!(message.contains(cause) && !message.contains("identity full;"), "{definition}: {message}");
        assert_eq!(rig.pg.one("update bad set v = 'b' returning v").await, "b");
        rig.pg.sql("drop table bad cascade").await;
    }
}

#[tokio::test]
async fn names_that_are_not_tables_or_columns_are_refused() {
    let rig = Rig::new().await;
    rig.pg.sql("create table customers (id int primary key, email text); create view seen as table t").await;
    refused(&rig, ["costumers"], 2, &["costumers", "customers"]).await;
    refused(&rig, ["elsewhere.t"], 2, &["elsewhere.t"]).await;
    refused(&rig, ["seen"], 2, &["seen", "table"]).await;
    refused(&rig, ["\"unclosed"], 2, &["unclosed"]).await;
    refused(&rig, Config::from(["t"]).table("public.t", "ttl = 1"), 2, &["twice"]).await;
    for (settings, phrases) in [
        ("exclude = ['emial']", &["emial"][..]),
        ("columns = ['id', 'emial']", &["emial"]),
        ("exclude = ['id']", &["id", "primary key"]),
        ("exclude = ['email']\ncolumns = ['id', 'email']", &["exclude", "columns"]),
    ] {
        refused(&rig, Config::new().table("customers", settings), 2, phrases).await;
    }
}

#[tokio::test]
async fn unknown_settings_and_malformed_values_are_refused_with_their_line() {
    let rig = Rig::new().await;
    for (name, value, shown) in [
        ("max_stalenes", json!("5s"), "max_staleness"),
        ("ttl", json!("five minutes"), "five minutes"),
        ("ttl", json!(-1), "90s"),
        ("ttl", json!(0), "from 1s"),
        ("max_staleness", json!("10ms"), "from 1s"),
        ("max_row_size", json!("8 furlongs"), "8 furlongs"),
    ] {
        let config = Config::from(["t"]).set(name, value);
        let file = std::fs::read_to_string(rig.configure(config.clone())).unwrap();
        let line = 1 + file.lines().position(|line| line.starts_with(&format!("{name} ="))).unwrap();
        refused(&rig, config, 2, &[shown, &format!("line {line}")]).await;
    }
    refused(&rig, Config::new().table("t", "mode = 'write-back'"), 2, &["write-back", "write-through"]).await;
    refused(&rig, Config::new().table("t", "exclde = ['v']"), 2, &["exclde", "exclude"]).await;
}

#[tokio::test]
async fn templates_that_are_malformed_or_could_overlap_are_refused() {
    let rig = Rig::new().await;
    rig.pg.sql("create table pair (a int, b int, primary key (a, b))").await;
    for template in [
        "p:{a}:{b",
        "p:{a}",
        "p:{a}:{b}:{c}",
        "p:{a}{b}",
        "constant",
        "walcache:~{a}:{b}",
        "walcache:{a}:{b}",
    ] {
        let config = Config::from(["t"]).table("pair", &format!("key = '{template}'"));
        refused(&rig, config, 2, &["template"]).await;
    }
    let overlapping = Config::new().table("t", "key = 'x:1:{id}'").table("pair", "key = 'x:{a}:{b}'");
    refused(&rig, overlapping, 2, &["pair", "overlap", "`key`"]).await;
}

#[tokio::test]
async fn malformed_or_missing_urls_are_refused_without_showing_a_password() {
    let rig = Rig::new().await;
    for (setting, url) in [
        ("postgres", "postgres://app:hunter2@127.0.0.1:port/shop"),
        ("postgres", "mysql://app:hunter2@127.0.0.1:port/shop"),
        ("redis", "redis://:hunter2@127.0.0.1:port"),
        ("redis", "memcached://:hunter2@127.0.0.1:port"),
    ] {
        let message = refused(&rig, Config::from(["t"]).set(setting, url), 2, &[]).await.stderr;
        assert!(message.to_lowercase().contains(setting) && !message.contains("hunter2"), "{message}");
    }
    refused(&rig, Config::from(["t"]).set("postgres", Value::Null), 2, &["WALCACHE_POSTGRES"]).await;
    refused(&rig, Config::from(["t"]).set("redis", Value::Null), 2, &["WALCACHE_REDIS"]).await;
}

#[tokio::test]
async fn a_missing_file_and_an_empty_list_of_tables_are_refused() {
    let rig = Rig::new().await;
    let mut command = walcache();
    command.args(["run", "--config", "absent.toml"]);
    run(command, "").await.failure(2, &["absent.toml"]);

    let mut command = walcache();
    command.args(["run", "--postgres", &rig.pg.url, "--redis", &rig.redis.url, "--listen", "127.0.0.1:0"]);
    run(command, "").await.failure(2, &["--table"]);
}

#[tokio::test]
async fn a_wal_level_that_is_too_low_is_refused_with_the_fix() {
    let rig = Rig::on(Postgres::with(&[("wal_level", "replica")]).await, Redis::new().await).await;
    refused(&rig, ["t"], 1, &["wal_level", "logical", "restart"]).await;
}

#[tokio::test]
async fn a_database_that_cannot_promise_utf8_is_refused() {
    let rig = Rig::on(Postgres::with_encoding("SQL_ASCII").await, Redis::new().await).await;
    refused(&rig, ["t"], 1, &["SQL_ASCII"]).await;
}
