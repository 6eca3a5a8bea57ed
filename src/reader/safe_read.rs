//! The safe read: a value counts only if the same `MGET` finds the fresh key of each table that it depends on.
//!
//! That is enough for the bound because the daemon lets a fresh key expire `max_staleness` after a moment
//! up to which it has applied every commit, and `MGET` reads all its keys at one instant.

use std::sync::Arc;

use redis::Value;
use tokio::time::Instant;

use super::local::Dependency;
use super::route::Route;
use super::servers::Connected;
use super::token::Token;
use crate::error::Result;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::fresh_value::FreshValue;
use crate::protocol::key::Bucket;

/// What an `MGET` gave, under valid fresh keys.
pub(super) struct FreshRead {
    /// The value of each table's fresh key.
    pub fresh: Vec<Vec<u8>>,
    pub values: Vec<Option<Vec<u8>>>,
    /// `None` unless the values may be kept in the process.
    pub dependencies: Option<Vec<Dependency>>,
    /// A fresh key names a revision of its table's entry in the manifest other than ours.
    pub is_revised: bool,
}

/// JSON from Redis that may be served.
#[derive(Clone)]
pub(super) struct Hit {
    pub json: Vec<u8>,
    pub dependencies: Option<Vec<Dependency>>,
}

/// Reads `keys`, which must be in `bucket`.
pub(super) async fn mget(
    connected: &Connected<'_>,
    tables: &[Arc<CachedTable>],
    bucket: Bucket,
    keys: &[&[u8]],
    token: Option<&Token>,
) -> Result<FreshRead, Route> {
    let count = tables.len() + keys.len();
    let fresh_key = |table: &CachedTable| bucket.tagged(table.fresh_key.as_str());
    let mut mget = redis::Cmd::with_capacity(count + 1, 64 * count);
    mget.arg("MGET");
    for table in tables {
        mget.arg(fresh_key(table));
    }
    for key in keys {
        mget.arg(*key);
    }

    let (node, local) = (connected.redis.node(bucket), connected.servers.local.as_ref());
    let sent_at = local.map(|_| Instant::now());
    let mut times_to_live = Vec::new();
    let reply = if local.is_some() {
        // Asked after the `MGET`, the time to live could be that of a later renewal, which says nothing of these values.
        let mut pipeline = redis::Pipeline::with_capacity(tables.len() + 1);
        for table in tables {
            pipeline.cmd("PTTL").arg(fresh_key(table));
        }
        times_to_live =
            connected.survive(node.pipeline(pipeline.add_command(mget)).await).unwrap_or_default();
        times_to_live.pop()
    } else {
        connected.survive(node.query(&mget).await)
    };
    let mut values = match reply {
        Some(Value::Array(values)) if values.len() == count => values.into_iter().map(bytes),
        _ => return Err(Route::RedisDown),
    };
    let fresh: Vec<_> = values.by_ref().take(tables.len()).map(Option::unwrap_or_default).collect();

    let dependencies = local.zip(sent_at).and_then(|(local, sent_at)| {
        let seen = tables.iter().zip(&fresh).zip(&times_to_live).map(|((table, fresh), time_to_live)| {
            let left_ms = if let Value::Int(ms) = time_to_live { (*ms).try_into().unwrap_or(0) } else { 0 };
            local.observe(table, bucket, table.parse_fresh(fresh), sent_at, left_ms)
        });
        // Collected first, so that a table with no fresh key does not keep the later ones from being observed.
        seen.collect::<Vec<_>>().into_iter().collect()
    });
    let mut is_revised = false;
    for (table, fresh) in tables.iter().zip(&fresh) {
        let stamps = check_fresh(connected, table, fresh, token).await?.stamps;
        is_revised |= stamps.revision != table.entry.revision;
    }
    Ok(FreshRead { values: values.collect(), fresh, dependencies, is_revised })
}

/// Succeeds if rows that were read along with this value of the table's fresh key may be served.
pub(super) async fn check_fresh<'v>(
    connected: &Connected<'_>,
    table: &CachedTable,
    fresh: &'v [u8],
    token: Option<&Token>,
) -> Result<FreshValue<'v>, Route> {
    let Some(fresh) = table.parse_fresh(fresh) else {
        connected.breaker.note_missing_fresh_key();
        return Err(Route::NotFresh);
    };
    if token.is_some_and(|token| !token.is_covered_by(&fresh)) {
        return Err(Route::Token);
    }
    if connected.servers.marker.is(fresh.marker).await { Ok(fresh) } else { Err(Route::NotFresh) }
}

fn bytes(value: Value) -> Option<Vec<u8>> {
    if let Value::BulkString(bytes) = value { Some(bytes) } else { None }
}
