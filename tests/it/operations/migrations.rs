//! An earlier version of walcache's schema is migrated where the role may.

use super::*;

const FIRST_STEP: &str = include_str!("../../../sql/migrations/1-install.sql");
const SCHEMA_VERSION: &str = "select coalesce(obj_description('walcache.manifest'::regclass), 'the first')";

async fn at_first_version() -> Rig {
    let rig = Rig::new().await;
    rig.pg.sql(&FIRST_STEP.replace("{schema}", "walcache")).await;
    rig
}

fn latest() -> String {
    let steps = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/migrations")).unwrap();
    // A step may have several files.
    let numbers =
        steps.map(|step| step.unwrap().file_name().to_str()?.split('-').next()?.parse::<u32>().ok());
    format!("walcache schema {}", numbers.flatten().max().unwrap())
}

#[tokio::test]
async fn run_and_setup_migrate_it() {
    for command in ["run", "setup"] {
        let rig = at_first_version().await;
        rig.configure(["t"]);
        match command {
            "run" => drop(rig.start(["t"]).await),
            _ => drop(rig.cli(&["setup"]).await.success()),
        }
        assert_eq!(rig.pg.one(SCHEMA_VERSION).await, latest());
    }
}

#[tokio::test]
async fn a_role_that_may_not_migrate_does_all_else_and_is_given_the_sql() {
    let rig = at_first_version().await;
    let grants =
        "create role daemon login replication; grant select on all tables in schema public to daemon;
        grant usage on schema walcache to daemon;
        grant select, insert, update, delete on all tables in schema walcache to daemon;
        create publication walcache for table t, tick with (publish_via_partition_root)";
    rig.pg.sql(grants).await;
    let config = Config::from(["t"]).set("postgres", rig.pg.url_as("daemon"));
    rig.start(config.clone()).await.terminate().await;
    let daemon = rig.start(config.table("added", "")).await;
    until_streamed(&rig, "t").await;
    assert_eq!(rig.pg.one(SCHEMA_VERSION).await, "the first");
    assert_mentions(&daemon.log(), &["walcache setup --print"]);
    assert_mentions(&status(&rig).await["warnings"].to_string(), &["at version 1 of"]);

    rig.pg.sql("create table added (id int primary key); alter publication walcache add table added").await;
    until_streamed(&rig, "added").await;
    assert_mentions(&rig.cli(&["setup"]).await.success(), &["ADD COLUMN"]);
    let script = rig.cli(&["setup", "--print"]).await.success();
    for _ in 0..2 {
        psql(&rig, &script).await.success();
    }
    assert_eq!(rig.pg.one(SCHEMA_VERSION).await, latest());
    until_streamed(&rig, "t").await;
}
