//! What release 0.1.0 stored still opens, and its schema is migrated where the role may.

use walcache::{Cache, Token};

use super::*;

const DATABASE: &str = include_str!("../../fixtures/0.1.0/database.sql");
const STORED: &str = include_str!("../../fixtures/0.1.0/stored.json");
const SCHEMA_VERSION: &str = "select coalesce(obj_description('walcache.manifest'::regclass), 'the first')";

/// The configuration that the fixtures were made with.
fn config() -> Config {
    Config::new()
        .table("people", "lookups = ['email']\nexclude = ['secret']")
        .table("sessions", "hash_key = true")
        .table("lines", "key = 'line:{invoice}:{line}'")
}

async fn released() -> (Rig, Value) {
    let (rig, stored) = (Rig::new().await, serde_json::from_str::<Value>(STORED).unwrap());
    rig.pg.sql(DATABASE).await;
    for (key, value) in stored["keys"].as_object().unwrap() {
        match value.as_object() {
            None => rig.redis.run(&["SET", key, value.as_str().unwrap(), "EX", "300"]).await,
            Some(fields) => {
                for (field, value) in fields {
                    rig.redis.run(&["HSET", key, field, value.as_str().unwrap()]).await;
                }
            }
        }
    }
    (rig, stored)
}

#[tokio::test]
async fn its_manifest_keys_and_token_give_hits() {
    let (rig, stored) = released().await;
    // The marker holds the server's start time, which cannot be had again. With no rows, only a hit can answer.
    let marker = literal(stored["marker"].as_str().unwrap());
    rig.pg.sql(&format!("create or replace view walcache.marker as select {marker}::text as marker")).await;
    rig.pg.sql("truncate people, sessions, lines; insert into people values (2)").await;

    let cache = Cache::connect(&rig.postgres_url, &rig.redis_url).await.unwrap();
    let token: Token = stored["token"].as_str().unwrap().parse().unwrap();
    let table = |name| cache.table::<Value>(name).unwrap().after(token.clone());
    let person = Some(json!({"id": 1, "email": "one@example.com"}));
    assert_eq!(table("people").get(1).await.unwrap(), person);
    assert_eq!(table("people").get_by("email", "one@example.com").await.unwrap(), person);
    assert_eq!(table("people").get(2).await.unwrap(), None);
    assert_eq!(table("sessions").get("abc").await.unwrap(), Some(json!({"token": "abc", "person": 1})));
    assert_eq!(table("lines").get((7, 2)).await.unwrap().unwrap()["amount"], 1.5);

    rig.configure(config());
    assert_mentions(&status_of(&rig, "people").await, &["serving"]);
    assert!(status(&rig).await["lag_bytes"].is_number(), "the state key's checkpoint was not read");
}

/// Were the shapes to differ, each upgrade or rollback would sweep every table.
#[tokio::test]
async fn run_and_setup_migrate_it_and_describe_its_tables_as_it_did() {
    let shapes = "select string_agg(((definition->'shape') - 'oid' - 'members')::text, ' ' order by name)
        from walcache.tables where name <> 'tick'";
    for command in ["run", "setup"] {
        let (rig, _) = released().await;
        let before = rig.pg.one(shapes).await;
        rig.configure(config());
        match command {
            "run" => drop(rig.start(config()).await),
            _ => drop(rig.cli(&["setup"]).await.success()),
        }
        assert_eq!(rig.pg.one(SCHEMA_VERSION).await, "walcache schema 2");
        assert_eq!(rig.pg.one(shapes).await, before);
        assert_eq!(rig.pg.number("select format from walcache.manifest").await, 1);
    }
}

#[tokio::test]
async fn a_role_that_may_not_migrate_does_all_else_and_is_given_the_sql() {
    let (rig, _) = released().await;
    let grants = "create role daemon login replication; grant select on all tables in schema public to daemon;
        grant select, insert, update, delete on all tables in schema walcache to daemon;
        create publication walcache for table people, sessions, lines, tick with (publish_via_partition_root)";
    rig.pg.sql(grants).await;
    let daemon = rig.start(config().table("added", "").set("postgres", rig.pg.url_as("daemon"))).await;
    until_streamed(&rig, "people").await;
    assert_eq!(rig.pg.one(SCHEMA_VERSION).await, "the first");
    assert_mentions(&daemon.log(), &["walcache setup --print"]);
    assert_mentions(&status(&rig).await["warnings"].to_string(), &["version 1 of 2"]);

    rig.pg.sql("create table added (id int primary key); alter publication walcache add table added").await;
    until_streamed(&rig, "added").await;
    assert_mentions(&rig.cli(&["setup"]).await.success(), &["ADD COLUMN"]);
    let script = rig.cli(&["setup", "--print"]).await.success();
    for _ in 0..2 {
        psql(&rig, &script).await.success();
    }
    assert_eq!(rig.pg.one(SCHEMA_VERSION).await, "walcache schema 2");
    until_streamed(&rig, "people").await;
}
