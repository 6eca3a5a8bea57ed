//! Real drivers get hits, and the answers that they get from Postgres.
//!
//! Each script in `tests/clients` does five rounds of one write and twenty reads, half of them in transactions,
//! and prints what it reads.

use std::process::Command;

use super::*;

const READS: usize = 100;
/// More than either half alone.
const ENOUGH_HITS: u64 = 60;

async fn script(client: &str, port: u16) -> String {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/run"));
    let folder = format!("{}/clients/{client}", env!("CARGO_TARGET_TMPDIR"));
    command.args([&folder, client, &port.to_string()]);
    run(command, "").await.success()
}

async fn check(clients: &[&str]) {
    let scene = Scene::new().await;
    for client in clients {
        let expected = script(client, scene.rig.pg.port).await;
        assert_eq!(expected.lines().count(), READS, "{expected}");
        // The first run has to wait for its plans.
        until(&format!("{client} hits"), || async {
            let before = scene.proxy.hits().await;
            assert_eq!(script(client, scene.proxy.port).await, expected, "{client}");
            let hits = scene.proxy.hits().await - before;
            println!("{client}: {hits} hits in {READS} reads");
            hits >= ENOUGH_HITS
        })
        .await;
    }
}

#[tokio::test]
async fn the_drivers_that_pip_and_npm_install() {
    check(&["psycopg", "asyncpg", "pg", "postgres"]).await;
}

#[tokio::test]
#[ignore = "it needs Java, Ruby, PHP and Go: run `make test-clients`"]
async fn the_other_drivers() {
    check(&["sqlalchemy", "jdbc", "rails", "pdo", "pgx"]).await;
}
