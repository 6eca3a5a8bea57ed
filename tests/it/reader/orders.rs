//! What the tests of lists and queries share.

use std::time::Duration;

use walcache::{List, Outcome, Query};

use super::*;

/// Orders 1 to 8, of which customer 1 has the even ones. `rank` is ten times `id`.
pub const SHOP: &str = "create table customers (id int primary key, email text unique);
    insert into customers values (1, 'a'), (2, 'b');
    create table orders (id int primary key, customer int, rank int, note text);
    insert into orders select n, n % 2 + 1, n * 10, '' from generate_series(1, 8) n";

pub const GROUPED: &str = "lists = ['customer']";

pub fn config(orders: &str) -> Config {
    steady(Config::new().table("customers", "lookups = ['email']").table("orders", orders))
}

/// `orders` is that table's settings.
pub async fn shop(orders: &str) -> (Rig, Daemon, Cache) {
    let rig = Rig::new().await;
    rig.pg.sql(SHOP).await;
    let daemon = rig.start(config(orders)).await;
    let cache = connect(&rig).await;
    (rig, daemon, cache)
}

/// A list or a query, read as JSON.
pub trait Read: IntoFuture<Output = Result<Vec<Value>, Error>> {
    async fn outcome(self) -> Outcome;
}

impl Read for List<Value> {
    async fn outcome(self) -> Outcome {
        self.with_outcome().await.unwrap().1
    }
}

impl Read for Query<'_, Value> {
    async fn outcome(self) -> Outcome {
        self.with_outcome().await.unwrap().1
    }
}

pub fn top(cache: &Cache, customer: impl Key) -> List<Value> {
    cache.table("orders").unwrap().list().eq("customer", customer).desc("rank").limit(2)
}

pub async fn reason(rows: impl Read) -> &'static str {
    rows.outcome().await.reason().unwrap_or("hit")
}

pub async fn until_hit<R: Read>(rows: impl Fn() -> R) {
    until_eq("hit", || reason(rows())).await;
}

/// A process trusts the fresh keys that it has seen for 10 ms.
pub async fn outlast_fresh_keys() {
    tokio::time::sleep(Duration::from_millis(11)).await;
}

/// Returns once every read reflects it.
pub async fn change<S: Store>(rig: &Rig<S>, sql: &str) {
    rig.pg.sql(sql).await;
    rig.settle().await;
    outlast_fresh_keys().await;
}

pub async fn entries(rig: &Rig) -> Vec<String> {
    rig.redis.keys("walcache:~query:*").await
}

/// Tells from the statistics who answered.
pub async fn read(cache: &Cache, rows: impl Read) -> (Source, Value) {
    let hits = || {
        let stats = cache.stats();
        stats.queries.hits + stats.lists.values().map(|lists| lists.hits).sum::<u64>()
    };
    let before = hits();
    let rows = Value::from(rows.await.unwrap());
    (if hits() > before { Source::Cache } else { Source::Postgres }, rows)
}

/// Reads until the cache answers. Every answer on the way must be right too.
pub async fn assert_comes_to_hit<R: Read>(cache: &Cache, expected: &Value, rows: impl Fn() -> R) {
    until("the read is a hit", || async {
        let (source, found) = read(cache, rows()).await;
        assert_eq!(&found, expected, "from {source:?}");
        source == Source::Cache
    })
    .await;
}

/// What Postgres gives for a query.
pub async fn oracle(pg: &Postgres, sql: &str) -> Value {
    let rows = pg.one(&format!("select coalesce(json_agg(r), '[]') from ({sql}) r")).await;
    serde_json::from_str(&rows).unwrap()
}

pub fn ids(rows: &Value) -> Vec<i64> {
    rows.as_array().unwrap().iter().map(|row| row["id"].as_i64().unwrap()).collect()
}

/// How often Redis has run a command.
pub async fn calls(redis: &Redis, command: &str) -> u64 {
    let stats: String = redis.query(&["INFO", "commandstats"]).await;
    let line = stats.split_once(&format!("cmdstat_{command}:calls="));
    line.map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
}
