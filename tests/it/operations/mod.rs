//! Deploys, restores, upgrades and other routine work beside the daemon.

mod check;
mod grants;
mod later_versions;
mod migrations;
mod new_tables;
mod old_files;
mod other_database;
mod reconfiguring;
mod restores;
mod schema_patterns;
mod slots;
mod temporary_slot;
mod unwritable;

use crate::support::*;

/// A row that nothing but a sweep removes.
const CANARY: &str = "walcache:t:9999";

async fn plant_canary(rig: &Rig) {
    rig.redis.run(&["SET", CANARY, "{}"]).await;
}

async fn status(rig: &Rig) -> Value {
    serde_json::from_str(&rig.cli(&["status", "--json"]).await.success()).unwrap()
}

/// The table's state and reason in `status`, or nothing if it is not listed.
async fn status_of(rig: &Rig, table: &str) -> String {
    let status = status(rig).await;
    let found = status["tables"].as_array().unwrap().iter().find(|listed| listed["name"] == table);
    found.map(|listed| format!("{} {}", listed["state"], listed["reason"])).unwrap_or_default()
}

async fn until_status_says(rig: &Rig, table: &str, phrase: &str) {
    let what = format!("status says {phrase:?} of {table}");
    until(&what, || async { status_of(rig, table).await.contains(phrase) }).await;
}

/// Waits until an insert into the table, whose key is `id`, reaches Redis while the table is served.
async fn until_streamed(rig: &Rig, table: &str) {
    until(&format!("{table} is served and streamed"), || async {
        let insert =
            format!("insert into {table} (id) select coalesce(max(id), 100) + 1 from {table} returning id");
        let id = rig.pg.one(&insert).await;
        rig.settle().await;
        rig.is_fresh(table).await && rig.raw(&format!("{table}:{id}")).await.is_some()
    })
    .await;
}

/// A role that owns nothing, for the daemon. An administrator has run its script.
async fn unprivileged(rig: &Rig, config: impl Into<Config>) -> Config {
    rig.pg.sql("create role daemon login replication").await;
    let config = config.into().set("postgres", rig.pg.url_as("daemon"));
    rig.configure(config.clone());
    run_printed(rig, &["setup", "--print"]).await;
    config
}

async fn run_printed(rig: &Rig, arguments: &[&str]) {
    let script = rig.cli(arguments).await.success();
    psql(rig, &script).await.success();
}

async fn psql(rig: &Rig, script: &str) -> Output {
    let mut command = rig.pg.command("psql");
    command.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", &rig.pg.url]);
    run(command, script).await
}
