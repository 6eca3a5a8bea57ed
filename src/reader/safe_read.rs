//! The safe read: a value counts only if the same `MGET` finds the fresh key of its table.
//!
//! That is enough for the bound because the daemon lets a fresh key expire `max_staleness` after a moment
//! up to which it has applied every commit, and `MGET` reads all its keys at one instant.

use std::time::Duration;

use redis::Value;
use tokio::time::Instant;

use super::exact::Wait;
use super::local::Dependency;
use super::route::Route;
use super::servers::Connected;
use super::token::Token;
use crate::error::Result;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::fresh_value::FreshValue;
use crate::protocol::key::Bucket;
use crate::protocol::position::PositionValue;

/// What an `MGET` gave, under a valid fresh key.
pub(super) struct FreshRead {
    /// The value of the table's fresh key.
    pub fresh: Vec<u8>,
    pub values: Vec<Option<Vec<u8>>>,
    /// `None` unless the values may be kept in the process.
    pub dependencies: Option<Vec<Dependency>>,
    /// The fresh key names a revision of the table's entry in the manifest other than ours.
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
    table: &CachedTable,
    bucket: Bucket,
    keys: &[&[u8]],
    token: Option<&Token>,
) -> Result<FreshRead, Route> {
    let local = connected.servers.local.as_ref();
    let with_position = token.is_some() || local.is_some();
    let mut wait = Wait::new(Duration::ZERO);
    loop {
        let sent_at = Instant::now();
        let (mut values, left_ms) = send(connected, table, bucket, keys, with_position).await?;
        connected.breaker.note_round_trip(sent_at.elapsed());
        let position = if with_position { values.pop().flatten() } else { None };
        let value = values.pop().flatten().unwrap_or_default();
        let fresh = table.parse_fresh(&value).map(|fresh| {
            let position = position.as_deref().and_then(PositionValue::parse);
            let applied = position.filter(|position| position.marker == fresh.marker).map(|it| it.position);
            FreshValue { position: fresh.position.max(applied.unwrap_or_default()), ..fresh }
        });
        let dependency = local.and_then(|local| local.observe(table, bucket, fresh, sent_at, left_ms));
        if let Some((token, fresh)) = token.zip(fresh).filter(|(token, fresh)| !token.is_covered_by(fresh)) {
            let could_hit = token.is_worth_a_wait(&fresh) && values.iter().any(Option::is_some);
            if could_hit && wait.again(&connected.servers.lag, token, fresh.position, sent_at).await {
                continue;
            }
            return Err(token.shortfall());
        }
        let is_revised =
            check_fresh(connected, table, &value, None).await?.stamps.revision != table.entry.revision;
        return Ok(FreshRead {
            values,
            fresh: value,
            dependencies: dependency.map(|one| vec![one]),
            is_revised,
        });
    }
}

/// Gives the values of `keys`, the fresh key and perhaps the position key, and how long the fresh key has to live.
async fn send(
    connected: &Connected<'_>,
    table: &CachedTable,
    bucket: Bucket,
    keys: &[&[u8]],
    with_position: bool,
) -> Result<(Vec<Option<Vec<u8>>>, u64), Route> {
    let (count, fresh_key) =
        (keys.len() + 1 + usize::from(with_position), bucket.tagged(table.fresh_key.as_str()));
    let mut mget = redis::Cmd::with_capacity(count + 1, 64 * count);
    mget.arg("MGET");
    for key in keys {
        mget.arg(*key);
    }
    mget.arg(&fresh_key[..]);
    if with_position {
        mget.arg(bucket.tagged(table.internal_keys.position()));
    }
    let node = connected.redis.node(bucket);
    let reply = if connected.servers.local.is_some() {
        // Asked after the `MGET`, the time to live could be that of a later renewal, which says nothing of these values.
        let mut pipeline = redis::Pipeline::with_capacity(2);
        node.pipeline::<(i64, Value)>(pipeline.cmd("PTTL").arg(fresh_key).add_command(mget)).await
    } else {
        node.query(&mget).await.map(|values| (0, values))
    };
    match connected.survive(reply) {
        Some((left_ms, Value::Array(values))) if values.len() == count => {
            Ok((values.into_iter().map(bytes).collect(), left_ms.try_into().unwrap_or(0)))
        }
        _ => Err(Route::RedisDown),
    }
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
    if let Some(token) = token.filter(|token| !token.is_covered_by(&fresh)) {
        return Err(token.shortfall());
    }
    if connected.servers.marker.is(fresh.marker).await { Ok(fresh) } else { Err(Route::NotFresh) }
}

fn bytes(value: Value) -> Option<Vec<u8>> {
    if let Value::BulkString(bytes) = value { Some(bytes) } else { None }
}
