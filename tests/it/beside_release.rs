//! This build beside the oldest release, as in a rolling upgrade or a rollback. `make test-upgrade` runs these.

use std::process::Command;

use crate::support::*;

const LIST: [&str; 6] = ["list", "--show-source", "orders", "--where", "customer", "-"];
const QUERY: [&str; 4] =
    ["query", "--show-source", "select count(*) as n from orders where customer = $1", "-"];

/// The release refuses a configuration with `lists`, so it gets one of its own.
fn released(rig: &Rig, arguments: &[&str]) -> Command {
    let file = rig.folder.path().join("released.toml");
    let tables = Config::from(["tick"]).table("orders", "lookups = ['number']").set("max_staleness", "60s");
    let config = tables.set("postgres", &*rig.postgres_url).set("redis", &*rig.redis_url);
    std::fs::write(&file, config.to_string()).unwrap();
    let mut command =
        Command::new(std::env::var_os("BASELINE").expect("BASELINE names the release's binary"));
    command.env_clear().arg("--config").arg(file).args(arguments);
    command
}

async fn start_released(rig: &Rig) -> Daemon {
    let daemon = Daemon::spawn(released(rig, &["run"]), rig.folder.path());
    daemon.until_ready().await;
    rig.settle().await;
    daemon
}

async fn shop() -> (Rig, Config) {
    let rig = Rig::new().await;
    let orders = "create table orders (id int primary key, customer int, number text unique);
        insert into orders values (1, 7, 'A')";
    rig.pg.sql(orders).await;
    let orders = "lookups = ['number']\nlists = ['customer']";
    (rig, Config::new().table("orders", orders).set("max_staleness", "60s"))
}

fn order(id: i32, number: &str) -> Value {
    json!({"id": id, "customer": 7, "number": number})
}

/// Every answer on the way must be right too.
async fn until_hit(reader: &mut Reader, asked: &str, expected: Value) {
    let reader = tokio::sync::Mutex::new(reader);
    until("the read is a hit", || async {
        let (source, answer) = reader.lock().await.get(asked).await;
        assert_eq!(answer, expected, "from {source:?}");
        source == Source::Cache
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a build of the release"]
async fn nothing_is_stale_after_the_release_has_led_for_a_spell() {
    let (rig, config) = shop().await;
    let daemon = rig.start(config.clone()).await;
    let (mut list, mut query) = (Reader::spawn(rig.command(&LIST)), Reader::spawn(rig.command(&QUERY)));
    until_hit(&mut list, "7", json!([order(1, "A")])).await;
    until_hit(&mut query, "7", json!([{"n": 1}])).await;
    let version =
        async || rig.pg.one("select version || ' ' || xmin from walcache.tables where name = 'orders'").await;
    let before = version().await;

    daemon.terminate().await;
    let release = start_released(&rig).await;
    rig.pg.sql("insert into orders values (2, 7, 'B')").await;
    until("the release has renewed the fresh key", || async {
        rig.raw("~fresh:orders").await.is_some_and(|value| value.split(' ').count() == 4)
    })
    .await;
    rig.settle().await;
    let both = json!([order(1, "A"), order(2, "B")]);
    assert_eq!(list.get(7).await, (Source::Postgres, both.clone()));
    assert_eq!(rig.get(&["orders", "2"]).await, (Source::Cache, order(2, "B")));

    release.terminate().await;
    let _daemon = rig.start(config).await;
    assert_eq!(version().await, before, "the manifest changed, so the epoch was not put to the test");
    until_hit(&mut list, "7", both).await;
    until_hit(&mut query, "7", json!([{"n": 2}])).await;
}

#[tokio::test]
#[ignore = "needs a build of the release"]
async fn an_upgrade_keeps_the_cache_and_released_readers_keep_hitting() {
    let (rig, config) = shop().await;
    rig.configure(config.clone());
    let release = start_released(&rig).await;
    let mut rows = Reader::spawn(released(&rig, &["get", "--show-source", "orders", "-"]));
    let mut numbers =
        Reader::spawn(released(&rig, &["get", "--show-source", "--by", "number", "orders", "-"]));
    until_hit(&mut rows, "1", order(1, "A")).await;
    until_hit(&mut numbers, "A", order(1, "A")).await;

    release.terminate().await;
    let daemon = rig.start(config).await;
    assert_eq!(daemon.metric("walcache_suspensions_total", &[]).await, 0.0);
    assert_eq!(rows.get(1).await, (Source::Cache, order(1, "A")));
    assert_eq!(rig.get(&["--by", "number", "orders", "A"]).await, (Source::Cache, order(1, "A")));

    rig.pg.sql("insert into orders values (2, 7, 'B')").await;
    rig.settle().await;
    assert_eq!(rows.get(2).await, (Source::Cache, order(2, "B")));
    // Leaves a hint in the new format, which the release must take for a miss.
    rig.get(&["--by", "number", "orders", "B"]).await;
    until_hit(&mut numbers, "B", order(2, "B")).await;
    assert_mentions(&run(released(&rig, &["status"]), "").await.success(), &["serving"]);
}
