//! The leased fill: the one way, besides the stream, in which a row enters Redis.
//!
//! Take a lease in the row's guard key, then read the row, then store it only if the lease still stands.
//! The stream applies a change only once queries can see it, and deletes the guard as it does. So a change
//! applied before the lease is in what we read, one applied during it voids it, and one applied after the
//! store overwrites the store.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::future::try_join_all;
use redis::{Cmd, Value};

use crate::error::Result;
use crate::postgres::source::{Selected, Selection, Source};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::{Bucket, Parts, TaggedKey};
use crate::protocol::keyless;
use crate::redis::by_bucket;
use crate::redis::connect::Redis;
use crate::redis::script::Script;

static LEASE: Script = Script::new(include_str!("lease.lua"));
static STORE: Script = Script::new(include_str!("store.lua"));

/// Keeps a script call to a few milliseconds, and within the 3,999 arguments that ElastiCache Serverless allows.
pub(crate) const MOST_KEYS: usize = 1000;
const CACHED_BYTES_PER_CALL: usize = 2 << 20;
/// How many different TTLs the rows of one call get.
const MOST_TTLS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// The table may not be served at this version.
    Unserved,
    /// Redis is full, or has returned as many bytes of cached rows as it may.
    Refused,
    Leased,
    /// Another process holds the lease.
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
    placed: Vec<TaggedKey>,
    /// One for each key.
    pub claims: Vec<Claim>,
}

/// What came of ending leases.
#[derive(Default)]
pub(super) struct Ended {
    pub stored: usize,
    /// Rows that Redis had no room for.
    pub refused: usize,
    /// Some rows were read for a version, a shape or a life of Postgres that Redis does not serve.
    pub unserved: bool,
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
            placed: keys.iter().map(|parts| cached_table.row_key(parts, redis.has_tags())).collect(),
            claims: vec![Claim::Unserved; keys.len()],
        };
        let groups = by_bucket(&leases.placed);
        let answers = try_join_all(groups.iter().map(|(&bucket, positions)| {
            let mut call = leases.call(&LEASE, bucket, positions);
            call.arg(&cached_table.fresh_head)
                .arg(&leases.token)
                .arg(cached_table.guard_ttl().as_millis() as u64)
                .arg(if want_rows { CACHED_BYTES_PER_CALL } else { 0 });
            async move { LEASE.run::<Vec<Value>>(redis.node(bucket), &call).await }
        }))
        .await?;
        for (positions, answer) in groups.values().zip(answers) {
            let mut answer = answer.into_iter();
            let Some(Value::BulkString(fresh)) = answer.next() else { continue };
            let fresh: Arc<[u8]> = fresh.into();
            for (&position, value) in positions.iter().zip(answer) {
                leases.claims[position] = match value {
                    Value::Int(1) => Claim::Leased,
                    Value::Int(2) => Claim::Taken,
                    Value::Int(3) => Claim::Absent(fresh.clone()),
                    Value::Int(4) if !want_rows => Claim::Cached(fresh.clone(), Vec::new()),
                    Value::BulkString(row) => Claim::Cached(fresh.clone(), row),
                    _ => Claim::Refused,
                };
            }
        }
        Ok(leases)
    }

    pub(super) fn keys_at(&self, positions: &[usize]) -> Vec<&Parts> {
        positions.iter().map(|&position| self.keys[position]).collect()
    }

    /// Reads the rows at `positions`, which must take in every leased one and not be empty, and ends the
    /// leases. Gives what Postgres said, and how many rows Redis then stored.
    pub async fn fill(&self, source: &Source, mut positions: &[usize]) -> (Result<Selection>, Result<usize>) {
        let (mut whole, mut stored) = (None, Ok(0));
        loop {
            // A few megabytes at a time, so that no script call holds Redis up.
            let piece = source.select_some(None, &self.keys_at(positions), false).await;
            let read;
            (read, positions) = positions.split_at(piece.as_ref().map_or(positions.len(), |p| p.rows.len()));
            if let Ok(so_far) = stored {
                stored = self.end(read, piece.as_ref().ok()).await.map(|ended| so_far + ended.stored);
            }
            match piece.map(|piece| piece.after(whole.take())) {
                Ok(so_far) if !positions.is_empty() => whole = Some(so_far),
                answer => return (answer, stored),
            }
        }
    }

    /// Whether the rows were read in the shape, version and settings that the leases were taken for.
    fn is_current(&self, selection: &Selection) -> bool {
        let planned = selection
            .table_sql
            .cached_table
            .as_ref()
            .map(|cached_table| (cached_table.entry.version, &cached_table.settings));
        selection.table_sql.is_listed_layout
            && planned == Some((self.cached_table.entry.version, &self.cached_table.settings))
    }

    /// Ends the leases at `positions`, and stores the rows that `selection` has for the first of them.
    pub(super) async fn end(&self, positions: &[usize], selection: Option<&Selection>) -> Result<Ended> {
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
                call.arg(&*value.unwrap_or_default());
            }
            for _ in 0..rows.len().min(MOST_TTLS) {
                call.arg(self.cached_table.entry.definition.options.jittered_ttl_ms());
            }
            (!rows.is_empty()).then_some(async move {
                STORE.run::<(usize, usize, bool)>(self.redis.node(bucket), &call).await
            })
        });
        let mut ended = Ended::default();
        for (stored, refused, is_served) in try_join_all(calls).await? {
            ended.stored += stored;
            ended.refused += refused;
            ended.unserved |= !is_served;
        }
        Ok(ended)
    }

    /// Nothing is stored that the stream would not later replace: not under another spelling of the key,
    /// and not from a partition that the daemon is not watching yet.
    fn storable<'s>(&self, selection: &Selection, row: &'s Selected, asked: &Parts) -> Option<Cow<'s, [u8]>> {
        if row.key != *asked {
            return None;
        }
        match &row.json {
            // It was left out for its size.
            Some(json) if json.is_empty() => None,
            Some(json) => keyless::stored_row(&self.cached_table.entry.definition, json).filter(|json| {
                json.len() as u64 <= self.cached_table.settings.max_row_size
                    && self.cached_table.watches(row.relation)
            }),
            None => selection.table_sql.can_cache_absence.then_some(Cow::Borrowed(b"-")),
        }
    }

    fn call(&self, script: &Script, bucket: Bucket, positions: &[usize]) -> Cmd {
        let keys = || positions.iter().map(|&position| self.placed[position].key.as_slice());
        let mut call = script.call(1 + 2 * positions.len(), 128 * positions.len());
        call.arg(bucket.tagged(self.cached_table.fresh_key.as_str()));
        for key in keys() {
            call.arg(key);
        }
        let mut guard = self.cached_table.internal_keys.guard_head().as_bytes().to_vec();
        let head = guard.len();
        for key in keys() {
            guard.truncate(head);
            guard.extend(key);
            call.arg(guard.as_slice());
        }
        call
    }
}
