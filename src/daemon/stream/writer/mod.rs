//! Writes to Redis, behind the fence.
//!
//! Each call first checks that the state key holds the owner and sequence number of our last call. That one
//! check shuts out a paused predecessor, makes a call that timed out harmless, and notices a Redis that was
//! flushed or went back in time. After any failure the daemon starts again from what the state key says.

mod headroom;

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use redis::Cmd;

use self::headroom::Headroom;
use super::batch::{Action, Write};
use super::change_set::ChangeSetWrite;
use crate::daemon::freshness::state_update::{FreshKeyWrite, StateUpdate};
use crate::daemon::freshness::tables::Tables;
use crate::error::{Error, Result};
use crate::protocol::key::{Bucket, InternalKeys, TaggedKey};
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::Mode;
use crate::redis::connect::Redis;
use crate::redis::script::Script;

static APPLY: Script = Script::new(include_str!("apply.lua"));

/// These keep one call to a few milliseconds, and under the 4,000 arguments that some providers allow.
const MOST_ROWS: usize = 750;
const MOST_BYTES: usize = 1 << 20;
/// So many rows share one time to live, since an argument for each would cost Redis a tenth more.
const LONGEST_RUN: usize = 16;

/// A write to a row key. It deletes the row's guard too, so that a fill that is under way stores nothing.
pub(crate) struct KeyWrite<'a> {
    bucket: Bucket,
    key: &'a [u8],
    /// `None` deletes the key. Otherwise a row's JSON, and its milliseconds to live; with none of those it is
    /// only replaced if it is there, and keeps its expiry.
    value: Option<(&'a [u8], Option<u64>)>,
    /// The number of the table whose change this is.
    table: Option<usize>,
    is_of_large_transaction: bool,
}

impl<'a> KeyWrite<'a> {
    pub fn deletion(row: &'a TaggedKey) -> Self {
        Self { bucket: row.bucket, key: &row.key, value: None, table: None, is_of_large_transaction: false }
    }

    /// `bytes` are the batch's.
    pub fn all_of(
        writes: &[&Write],
        bytes: &'a [u8],
        tables: &Tables,
        is_of_large_transaction: bool,
    ) -> Vec<Self> {
        writes.iter().map(|write| Self::of(write, bytes, tables, is_of_large_transaction)).collect()
    }

    pub fn without_row(self) -> Self {
        Self { value: None, ..self }
    }

    fn of(write: &Write, bytes: &'a [u8], tables: &Tables, is_of_large_transaction: bool) -> Self {
        let table = &tables[write.table];
        let options = &table.definition().options;
        let value = match &write.action {
            Action::Set(row) if table.state.is_trusted() => Some((
                &bytes[row.clone()],
                (options.mode == Mode::WriteThrough).then(|| options.jittered_ttl_ms()),
            )),
            _ => None,
        };
        Self {
            bucket: write.bucket,
            key: &bytes[write.key.clone()],
            value,
            table: Some(write.table),
            is_of_large_transaction,
        }
    }
}

/// One bucket's state key, as we last saw or wrote it.
pub(crate) struct BucketState {
    pub bucket: Bucket,
    pub fence: Vec<u8>,
    pub applied: Lsn,
}

pub(crate) struct Writer {
    redis: Redis,
    internal_keys: InternalKeys,
    owner: String,
    sequence: u64,
    bucket_states: Vec<BucketState>,
    headroom: Headroom,
}

/// One bucket's share of a write.
struct Job<'a> {
    redis: &'a Redis,
    internal_keys: &'a InternalKeys,
    change_sets: &'a [ChangeSetWrite],
    update: &'a StateUpdate,
    home: Bucket,
    fence_head: &'a str,
    checkpoint: Lsn,
}

impl Writer {
    pub fn new(redis: Redis, internal_keys: InternalKeys, bucket_states: Vec<BucketState>) -> Self {
        Self {
            redis,
            internal_keys,
            owner: uuid::Uuid::new_v4().simple().to_string(),
            sequence: 0,
            bucket_states,
            headroom: Headroom::default(),
        }
    }

    pub fn buckets(&self) -> usize {
        self.bucket_states.len()
    }

    /// The lowest checkpoint that a bucket has recorded.
    pub fn applied(&self) -> Lsn {
        self.bucket_states.iter().map(|bucket_state| bucket_state.applied).min().unwrap_or_default()
    }

    /// Has the rows of a bulk change that find no room only replace those that are cached. Gives how many.
    pub async fn ration(&mut self, rows: &mut [KeyWrite<'_>]) -> u64 {
        self.headroom.ration(&self.redis, rows).await
    }

    /// Writes to the buckets side by side. Gives whether Redis was too full to take the rows.
    pub async fn write(
        &mut self,
        rows: Vec<KeyWrite<'_>>,
        change_sets: &[ChangeSetWrite],
        update: &StateUpdate,
        checkpoint: Lsn,
    ) -> Result<bool> {
        if rows.is_empty() && !update.has_moved && !update.concerns_every_bucket() {
            return Ok(false);
        }
        let home = Bucket::home(self.redis.has_tags());
        let mut shares: Vec<_> = self.bucket_states.iter().map(|_| Vec::new()).collect();
        for row in rows {
            shares[row.bucket.index()].push(row);
        }
        self.sequence += 1;
        let fence_head = format!("{}:{}", self.owner, self.sequence);
        let job = Job {
            redis: &self.redis,
            internal_keys: &self.internal_keys,
            change_sets,
            update,
            home,
            fence_head: &fence_head,
            checkpoint,
        };
        let due = self.bucket_states.iter_mut().zip(&shares).filter(|(state, rows)| {
            !rows.is_empty() || state.bucket == home || update.concerns_every_bucket()
        });
        Ok(try_join_all(due.map(|(bucket_state, rows)| job.run(bucket_state, rows))).await?.contains(&true))
    }
}

impl Job<'_> {
    async fn run(&self, bucket_state: &mut BucketState, mut rows: &[KeyWrite<'_>]) -> Result<bool> {
        let mut was_full = false;
        let changed: BTreeSet<_> = rows.iter().filter_map(|row| row.table).collect();
        let is_home = bucket_state.bucket == self.home;
        let restamped = self.update.restamped.iter().filter(|(table, _)| is_home || changed.contains(table));
        let granted = self.update.granted.iter().chain(restamped.map(|(_, grant)| grant));
        let granted: Vec<_> = granted.chain(&self.update.position).collect();
        for number in 0.. {
            let (now, later) = rows.split_at(call_length(rows));
            let fence = format!("{}.{number}", self.fence_head);
            let applied = if later.is_empty() {
                bucket_state.applied.max(self.checkpoint)
            } else {
                bucket_state.applied
            };
            let call = self.call(
                bucket_state,
                &fence,
                applied,
                now,
                number == 0,
                later.is_empty().then_some(&granted[..]),
            );
            match APPLY.run::<u8>(self.redis.node(bucket_state.bucket), &call).await? {
                0 => {
                    return Err(Error::redis(
                        "the state in Redis is not what this daemon wrote: Redis lost data, or another daemon took over",
                    ));
                }
                outcome => was_full |= outcome == 2 && now.iter().any(|row| row.value.is_some()),
            }
            (bucket_state.fence, bucket_state.applied, rows) = (fence.into_bytes(), applied, later);
            if rows.is_empty() {
                break;
            }
        }
        Ok(was_full)
    }

    /// `last` has the fresh keys to set, if this is the last call.
    fn call(
        &self,
        bucket_state: &BucketState,
        fence: &str,
        applied: Lsn,
        rows: &[KeyWrite<'_>],
        first: bool,
        last: Option<&[&FreshKeyWrite]>,
    ) -> Cmd {
        let bucket = bucket_state.bucket;
        let revoked = if first { &self.update.revoked[..] } else { &[] };
        let granted = last.unwrap_or_default();
        let fields = if last.is_some() { &self.update.fields[..] } else { &[] };
        let sets: Vec<_> = rows.iter().filter_map(|row| Some((row, row.value?))).collect();
        let bytes = rows.iter().map(|row| size(row) + row.key.len() + 32).sum();

        let change_sets = if last.is_some() && bucket == self.home { self.change_sets } else { &[] };
        let mut call =
            APPLY.call(1 + 2 * rows.len() + granted.len() + change_sets.len() + revoked.len(), bytes);
        call.arg(bucket.tagged(self.internal_keys.state()));
        for (row, _) in &sets {
            call.arg(row.key);
        }
        for key in granted
            .iter()
            .map(|grant| &grant.key)
            .chain(change_sets.iter().map(|set| &set.key))
            .chain(revoked)
        {
            call.arg(bucket.tagged(key.as_str()));
        }
        let mut guard = self.internal_keys.guard_head().as_bytes().to_vec();
        for row in rows {
            guard.truncate(self.internal_keys.guard_head().len());
            guard.extend(row.key);
            call.arg(guard.as_slice());
            if row.value.is_none() {
                call.arg(row.key);
            }
        }

        call.arg(bucket_state.fence.as_slice())
            .arg(fence)
            .arg(applied.to_string())
            .arg(sets.len())
            .arg(granted.len())
            .arg(change_sets.len());
        let runs = sets.chunk_by(|(a, (_, a_ttl)), (b, (_, b_ttl))| {
            a.table == b.table && a_ttl.is_some() == b_ttl.is_some()
        });
        for run in runs.flat_map(|rows| rows.chunks(LONGEST_RUN)) {
            call.arg(run.len()).arg(run.first().and_then(|(_, (_, ttl_ms))| *ttl_ms).unwrap_or(0));
            for (_, (json, _)) in run {
                call.arg(json);
            }
        }
        for grant in granted {
            let clock = grant.clocks[self.redis.node_index(bucket.slot())];
            call.arg(&grant.value).arg(clock.saturating_add(grant.lifetime.as_millis() as u64));
        }
        change_sets.iter().for_each(|set| set.write_arguments(&mut call));
        for (field, value) in fields {
            call.arg(field).arg(value.as_deref().unwrap_or_default());
        }
        call
    }
}

fn size(row: &KeyWrite<'_>) -> usize {
    row.key.len() + row.value.map_or(0, |(json, _)| json.len())
}

/// How many of the rows go in the next call: at least one, if there is one.
fn call_length(rows: &[KeyWrite<'_>]) -> usize {
    let mut bytes = 0;
    let fitting = rows.iter().take(MOST_ROWS).take_while(|row| {
        let had_room = bytes < MOST_BYTES;
        bytes += size(row);
        had_room
    });
    fitting.count()
}
