//! What plans, read sets and their marks cost, and what they gain.

mod hit_rate;
mod marks;
mod misses;
mod read_set;

use redis::AsyncCommands;
use walcache::Cache;

pub use self::hit_rate::hit_rate;
pub use self::marks::marks;
pub use self::misses::misses;
pub use self::read_set::read_set;
use crate::Result;
use crate::rig::{Rig, until};

/// Whether the query was a hit.
async fn hits<T>(
    cache: &Cache,
    query: impl IntoFuture<Output = std::result::Result<T, walcache::Error>>,
) -> Result<bool> {
    let before = cache.stats().queries.hits;
    query.await?;
    Ok(cache.stats().queries.hits > before)
}

/// Changes one row's `note`, and returns once the daemon has applied that.
async fn change_row(rig: &Rig, table: &str, id: u32) -> Result {
    let note = format!("{:0112}", fastrand::u64(..));
    rig.sql(&format!("UPDATE {table} SET note = '{note}' WHERE id = {id}")).await?;
    until("the change is in Redis", async || {
        let row: Option<String> = rig.redis.clone().get(format!("walcache:{table}:{id}")).await?;
        Ok(row.is_some_and(|row| row.contains(&note)))
    })
    .await
}

/// Returns once the statement has its plan and takes read sets, so that it outlives a change to the row `other`.
async fn until_it_outlives(
    rig: &Rig,
    (table, other): (&str, u32),
    is_hit: impl AsyncFn() -> Result<bool>,
) -> Result {
    until("an entry outlives a change to another row", async || {
        until("the statement hits", &is_hit).await?;
        change_row(rig, table, other).await?;
        is_hit().await
    })
    .await
}
