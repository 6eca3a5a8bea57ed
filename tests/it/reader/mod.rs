//! The read library, through its public interface alone.

mod any_language;
mod cancellation;
mod changes;
mod costs;
mod exact;
mod excluded;
mod join_tables;
mod keys;
mod lists;
mod local;
mod lookups;
mod observing;
mod orders;
mod outages;
pub mod pooler;
mod queries;
mod random_changes;
mod read_sets;
mod roles;
mod sharing;
mod shop;
mod strange_values;
mod tokens;
mod values;

use std::fmt::Debug;
use std::mem::discriminant;

use walcache::{Builder, Cache, Error, Key, Table, TableStats, Token};

use crate::support::*;

/// Fresh keys outlast the test. So a busy machine costs no hit, and killing the daemon freezes the cache.
fn steady(config: impl Into<Config>) -> Config {
    config.into().set("max_staleness", "10m")
}

/// No timeout strikes unless the test asks for it.
fn patient() -> Builder {
    Cache::builder().redis_timeout(PATIENCE).queue_timeout(PATIENCE).query_timeout(PATIENCE)
}

async fn connect(rig: &Rig) -> Cache {
    connect_with(patient(), &rig.postgres_url, &rig.redis_url).await
}

/// Returns once reads reach Redis, which `connect` waits only a second for.
async fn connect_with(builder: Builder, postgres: &str, redis: &str) -> Cache {
    let cache = builder.connect(postgres, redis).await.unwrap();
    let tick = Rows::of(&cache, "tick");
    until("the reader has a connection to Redis", || async {
        let before = tick.stats().fallbacks.redis_down;
        tick.table.get(0).await.ok();
        tick.stats().fallbacks.redis_down == before
    })
    .await;
    cache
}

/// A row of the rig's table `t`.
fn row(id: i64, v: &str) -> Value {
    json!({ "id": id, "v": v })
}

/// Reads one table as JSON, and tells from the statistics who answered.
#[derive(Clone)]
struct Rows {
    cache: Cache,
    table: Table<Value>,
    name: String,
    lookup: Option<&'static str>,
}

impl Rows {
    fn of(cache: &Cache, name: &str) -> Self {
        Self { cache: cache.clone(), table: cache.table(name).unwrap(), name: name.to_owned(), lookup: None }
    }

    fn by(&self, lookup: &'static str) -> Self {
        Self { lookup: Some(lookup), ..self.clone() }
    }

    fn after(&self, token: &Token) -> Self {
        Self { table: self.table.after(token), ..self.clone() }
    }

    fn stats(&self) -> TableStats {
        self.cache.stats().tables[&self.name].clone()
    }

    /// Null stands for no row.
    async fn try_get(&self, key: impl Key) -> Result<Value, Error> {
        let found = match self.lookup {
            Some(lookup) => self.table.get_by(lookup, key).await,
            None => self.table.get(key).await,
        };
        found.map(Option::unwrap_or_default)
    }

    async fn get(&self, key: impl Key) -> Value {
        self.try_get(key).await.unwrap()
    }

    async fn read(&self, key: impl Key) -> (Source, Value) {
        let before = self.stats().hits;
        let row = self.get(key).await;
        (if self.stats().hits > before { Source::Cache } else { Source::Postgres }, row)
    }

    async fn until_hit(&self, key: impl Key, expected: Value) {
        until_eq((Source::Cache, expected), || self.read(&key)).await;
    }

    /// A read that goes on while the test does.
    fn spawn(&self, key: i64) -> tokio::task::JoinHandle<Result<Value, Error>> {
        let rows = self.clone();
        tokio::spawn(async move { rows.try_get(key).await })
    }
}

/// Asserts the error's variant, and that its text has each of `phrases`.
#[track_caller]
fn assert_fails<T: Debug, M: From<String>>(
    outcome: Result<T, Error>,
    variant: fn(M) -> Error,
    phrases: &[&str],
) {
    let error = outcome.unwrap_err();
    assert_eq!(discriminant(&error), discriminant(&variant(String::new().into())), "{error:?}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{phrase:?} is missing from: {error}");
    }
}

/// How many queries wait for a lock on `t`.
async fn blocked_queries(rig: &Rig) -> i64 {
    rig.pg.number("select count(*) from pg_locks where relation = 't'::regclass and not granted").await
}
