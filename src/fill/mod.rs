//! The leased fill: the one way, besides the stream, in which a row enters Redis.
//!
//! Take a lease in the row's guard key, then read the row, then store it only if the lease still stands.
//! The stream applies a change only once queries can see it, and deletes the guard as it does. So a change
//! applied before the lease is in what we read, one applied during it voids it, and one applied after the
//! store overwrites the store.

use std::sync::Arc;

use futures_util::future::try_join_all;
use redis::{Cmd, Value};

use crate::cached_table::CachedTable;
use crate::fault::Result;
use crate::key::{Bucket, Parts, Placed};
use crate::postgres::source::{Selected, Selection, Source};
use crate::redis::by_bucket;
use crate::redis::connect::Redis;
use crate::redis::script::Script;

static LEASE: Script = Script::new(include_str!("lease.lua"));
static STORE: Script = Script::new(include_str!("store.lua"));

/// Keeps a script call to a few milliseconds, and within what Lua can unpack.
pub(crate) const MOST_KEYS: usize = 1000;
/// Rows can be large, so a series of loads starts with this many keys and goes on by [`Load::next_size`].
pub(crate) const FIRST_KEYS: usize = 4;
const BYTES_PER_LOAD: usize = 2 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// The table may not be served at this version.
    Unserved,
    /// Redis is full.
    Refused,
    Leased,
    Taken,
    /// Cached as not existing, under this fresh key value.
    Absent(Arc<[u8]>),
    /// Cached under this fresh key value. The row is empty unless rows were wanted.
    Cached(Arc<[u8]>, Vec<u8>),
}

/// An attempt on the leases of up to [`MOST_KEYS`] rows.
pub(crate) struct Leases<'a> {
    redis: &'a Redis,
    cached_table: &'a CachedTable,
    token: String,
    keys: &'a [&'a Parts],
    placed: Vec<Placed>,
    /// One for each key.
    pub claims: Vec<Claim>,
}

impl<'a> Leases<'a> {
    pub async fn take(
        redis: &'a Redis,
        cached_table: &'a CachedTable,
        keys: &'a [&'a Parts],
        want_rows: bool,
    ) -> Result<Self> {
        let mut leases = Self {
            redis,
            cached_table,
            token: uuid::Uuid::new_v4().simple().to_string(),
            keys,
            placed: keys.iter().map(|parts| cached_table.row_key(parts, redis.is_cluster())).collect(),
            claims: vec![Claim::Unserved; keys.len()],
        };
        let groups = by_bucket(&leases.placed);
        let answers = try_join_all(groups.iter().map(|(&bucket, positions)| {
            let mut call = leases.call(&LEASE, bucket, positions);
            call.arg(&cached_table.fresh_head)
                .arg(&leases.token)
                .arg(cached_table.guard_ttl().as_millis() as u64)
                .arg(want_rows);
            async move { LEASE.run::<Vec<Value>>(redis.node(bucket), &call).await }
        }))
        .await?;
        for (positions, answer) in groups.values().zip(answers) {
            let mut answer = answer.into_iter();
            let Some(Value::BulkString(stamp)) = answer.next() else { continue };
            let stamp: Arc<[u8]> = stamp.into();
            for (&position, value) in positions.iter().zip(answer) {
                leases.claims[position] = match value {
                    Value::Int(1) => Claim::Leased,
                    Value::Int(2) => Claim::Taken,
                    Value::Int(3) => Claim::Absent(stamp.clone()),
                    Value::Int(4) => Claim::Cached(stamp.clone(), Vec::new()),
                    Value::BulkString(row) => Claim::Cached(stamp.clone(), row),
                    _ => Claim::Refused,
                };
            }
        }
        Ok(leases)
    }

    fn positions(&self, wanted: impl Fn(&Claim) -> bool) -> Vec<usize> {
        (0..self.claims.len()).filter(|&position| wanted(&self.claims[position])).collect()
    }

    /// Reads the rows at `positions`, which must take in every leased one, and ends the leases.
    /// Gives what Postgres said, and how many rows Redis then stored.
    pub async fn fill(&self, source: &Source, positions: &[usize]) -> (Result<Selection>, Result<usize>) {
        let keys: Vec<_> = positions.iter().map(|&position| self.keys[position]).collect();
        let selection = source.select(None, &keys).await;
        let stored = self.store(positions, selection.as_ref().ok()).await;
        (selection, stored)
    }

    /// Whether the rows were read in the shape, version and settings that the leases were taken for.
    fn is_current(&self, selection: &Selection) -> bool {
        let planned = selection
            .plan
            .cached_table
            .as_ref()
            .map(|cached_table| (cached_table.entry.version, &cached_table.settings));
        selection.plan.is_listed_layout
            && planned == Some((self.cached_table.entry.version, &self.cached_table.settings))
    }

    async fn store(&self, positions: &[usize], selection: Option<&Selection>) -> Result<usize> {
        let selection = selection.filter(|selection| self.is_current(selection));
        let marker = selection.and_then(|selection| selection.marker.as_deref());
        let required = format!("{}{} ", self.cached_table.fresh_head, marker.unwrap_or_default());
        let groups = by_bucket(positions.iter().map(|&position| &self.placed[position]));
        let calls = groups.into_iter().filter_map(|(bucket, mut rows)| {
            rows.retain(|&row| self.claims[positions[row]] == Claim::Leased);
            let leased: Vec<_> = rows.iter().map(|&row| positions[row]).collect();
            let mut call = self.call(&STORE, bucket, &leased);
            call.arg(&required).arg(&self.token);
            for (&row, &position) in rows.iter().zip(&leased) {
                let value = selection
                    .and_then(|found| self.storable(found, found.rows.get(row)?, self.keys[position]));
                call.arg(value.unwrap_or_default())
                    .arg(self.cached_table.entry.definition.options.jittered_ttl_ms());
            }
            (!rows.is_empty())
                .then_some(async move { STORE.run::<usize>(self.redis.node(bucket), &call).await })
        });
        Ok(try_join_all(calls).await?.into_iter().sum())
    }

    /// Nothing is stored that the stream would not later replace: not under another spelling of the key,
    /// and not from a partition that the daemon is not watching yet.
    fn storable<'s>(&self, selection: &Selection, row: &'s Selected, asked: &Parts) -> Option<&'s [u8]> {
        if row.key != *asked {
            return None;
        }
        match &row.json {
            Some(json) => {
                let fits = json.len() as u64 <= self.cached_table.settings.max_row_size;
                (fits && self.cached_table.watches(row.relation)).then_some(json)
            }
            None => selection.plan.can_cache_absence.then_some(b"-"),
        }
    }

    fn call(&self, script: &Script, bucket: Bucket, positions: &[usize]) -> Cmd {
        let keys = || positions.iter().map(|&position| self.placed[position].key.as_slice());
        let mut call = script.call(1 + 2 * positions.len(), 128 * positions.len());
        call.arg(bucket.tagged(self.cached_table.fresh_key.as_str()));
        for key in keys() {
            call.arg(key);
        }
        for key in keys() {
            call.arg(self.cached_table.bookkeeping.guard(key));
        }
        call
    }
}

/// What [`load`] came to.
#[derive(Default)]
pub(crate) struct Load {
    pub stored: usize,
    /// Rows that Redis had no room for.
    pub refused: usize,
    read: usize,
    bytes_read: usize,
}

impl Load {
    /// How many rows like these make a query of a few megabytes, if any was read.
    pub fn next_size(&self) -> Option<usize> {
        Some((BYTES_PER_LOAD * self.read).checked_div(self.bytes_read)?.clamp(1, MOST_KEYS))
    }
}

/// Caches those of the rows that are not cached. `None` if the table may not be served now.
pub(crate) async fn load(source: &Source, redis: &Redis, keys: &[&Parts]) -> Result<Option<Load>> {
    let Some(cached_table) = source.plan().await?.cached_table.clone() else {
        return source.refresh().await.map(|_| None);
    };
    let leases = Leases::take(redis, &cached_table, keys, false).await?;
    let leased = leases.positions(|claim| *claim == Claim::Leased);
    let mut load =
        Load { refused: leases.positions(|claim| *claim == Claim::Refused).len(), ..Load::default() };
    if !leased.is_empty() {
        let (selection, stored) = leases.fill(source, &leased).await;
        let selection = selection?;
        if !leases.is_current(&selection) {
            return Ok(None);
        }
        load.stored = stored?;
        load.read = selection.rows.len();
        load.bytes_read = selection.rows.iter().filter_map(|row| row.json.as_ref()).map(Vec::len).sum();
    }
    if leases.claims.contains(&Claim::Unserved) {
        // It may be our own version that is behind.
        return source.refresh().await.map(|_| None);
    }
    Ok(Some(load))
}
