//! How the cache is filled from Postgres: rows under leases, and the hints that lead to them.

pub(crate) mod hint;
mod leases;
mod load;
#[cfg(test)]
pub(crate) mod vectors;

use serde::Serialize;

pub(crate) use self::leases::{Claim, Leases, MOST_KEYS};
pub(crate) use self::load::load;
use crate::error::{Error, Kind, Result};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::TaggedKey;
use crate::redis::connect::Redis;

/// Stores a hint for the table's TTL. False if Redis is full.
async fn store_entry(
    redis: &Redis,
    table: &CachedTable,
    key: &TaggedKey,
    entry: &impl Serialize,
) -> Result<bool> {
    let json = serde_json::to_vec(entry).map_err(|error| Error::new(Kind::Local, error.to_string()))?;
    let mut set = redis::cmd("SET");
    set.arg(key.key.as_slice()).arg(json).arg("PX").arg(table.entry.definition.options.jittered_ttl_ms());
    match redis.node(key.bucket).query::<()>(&set).await {
        Err(error) if error.has_code("OOM") => Ok(false),
        answer => answer.map(|()| true),
    }
}
