//! Writes to Redis, behind the fence.
//!
//! Each call first checks that the state key holds the owner and sequence number of our last call. That one
//! check shuts out a paused predecessor, makes a call that timed out harmless, and notices a Redis that was
//! flushed or went back in time. After any failure the daemon starts again from what the state key says.

use futures_util::future::try_join_all;
use redis::Cmd;

use crate::fault::{Fault, Result};
use crate::key::{Bookkeeping, Bucket};
use crate::lsn::Lsn;
use crate::redis::connect::Redis;
use crate::redis::script::Script;

static APPLY: Script = Script::new(include_str!("apply.lua"));

/// These keep one call to a few milliseconds.
const MOST_ROWS: usize = 1000;
const MOST_BYTES: usize = 1 << 20;

/// A write to a row key. It deletes the row's guard too.
pub(crate) struct RowWrite<'a> {
    pub bucket: Bucket,
    pub key: &'a [u8],
    /// `None` deletes the row. Otherwise its JSON, and its milliseconds to live; with none of those it is
    /// only replaced if it is there, and keeps its expiry.
    pub value: Option<(&'a [u8], Option<u64>)>,
}

/// What every bucket is told. Keys are untagged.
#[derive(Default)]
pub(crate) struct Bulletin {
    /// Fresh keys to delete, before any row is written.
    pub revoked: Vec<String>,
    /// Fresh keys and their values, to set after the last row.
    pub granted: Vec<(String, String)>,
    /// When those expire, by each node's own clock.
    pub expiries: Vec<u64>,
    /// Fields of the state to set or delete.
    pub fields: Vec<(String, Option<String>)>,
    /// Has the checkpoint recorded everywhere even if there is nothing else to say.
    pub forced: bool,
}

impl Bulletin {
    pub fn is_empty(&self) -> bool {
        !self.forced && self.revoked.is_empty() && self.granted.is_empty() && self.fields.is_empty()
    }
}

/// One bucket's state key, as we last saw or wrote it.
pub(crate) struct Ledger {
    pub bucket: Bucket,
    pub fence: String,
    pub applied: Lsn,
}

pub(crate) struct Writer {
    redis: Redis,
    bookkeeping: Bookkeeping,
    owner: String,
    sequence: u64,
    ledgers: Vec<Ledger>,
}

/// One bucket's share of a write.
struct Job<'a> {
    redis: &'a Redis,
    bookkeeping: &'a Bookkeeping,
    bulletin: &'a Bulletin,
    fence_head: &'a str,
    checkpoint: Lsn,
}

impl Writer {
    pub fn new(redis: Redis, bookkeeping: Bookkeeping, ledgers: Vec<Ledger>) -> Self {
        Self { redis, bookkeeping, owner: uuid::Uuid::new_v4().simple().to_string(), sequence: 0, ledgers }
    }

    pub fn buckets(&self) -> usize {
        self.ledgers.len()
    }

    /// The lowest checkpoint that a bucket has recorded.
    pub fn applied(&self) -> Lsn {
        self.ledgers.iter().map(|ledger| ledger.applied).min().unwrap_or_default()
    }

    /// Writes to the buckets side by side. Gives whether Redis was too full to take the rows.
    pub async fn write(
        &mut self,
        rows: Vec<RowWrite<'_>>,
        bulletin: &Bulletin,
        checkpoint: Lsn,
    ) -> Result<bool> {
        let mut shares: Vec<_> = self.ledgers.iter().map(|_| Vec::new()).collect();
        for row in rows {
            shares[row.bucket.index()].push(row);
        }
        self.sequence += 1;
        let fence_head = format!("{}:{}", self.owner, self.sequence);
        let job = Job {
            redis: &self.redis,
            bookkeeping: &self.bookkeeping,
            bulletin,
            fence_head: &fence_head,
            checkpoint,
        };
        let due =
            self.ledgers.iter_mut().zip(&shares).filter(|(_, rows)| !rows.is_empty() || !bulletin.is_empty());
        Ok(try_join_all(due.map(|(ledger, rows)| job.run(ledger, rows))).await?.contains(&true))
    }
}

impl Job<'_> {
    async fn run(&self, ledger: &mut Ledger, mut rows: &[RowWrite<'_>]) -> Result<bool> {
        let mut was_full = false;
        for number in 0.. {
            let (now, later) = rows.split_at(call_length(rows));
            let fence = format!("{}.{number}", self.fence_head);
            let applied = if later.is_empty() { ledger.applied.max(self.checkpoint) } else { ledger.applied };
            let call = self.call(ledger, &fence, applied, now, number == 0, later.is_empty());
            match APPLY.run::<u8>(self.redis.node(ledger.bucket), &call).await? {
                0 => {
                    return Err(Fault::redis(
                        "the state in Redis is not what this daemon wrote: Redis lost data, or another daemon took over",
                    ));
                }
                outcome => was_full |= outcome == 2 && now.iter().any(|row| row.value.is_some()),
            }
            (ledger.fence, ledger.applied, rows) = (fence, applied, later);
            if rows.is_empty() {
                break;
            }
        }
        Ok(was_full)
    }

    fn call(
        &self,
        ledger: &Ledger,
        fence: &str,
        applied: Lsn,
        rows: &[RowWrite<'_>],
        first: bool,
        last: bool,
    ) -> Cmd {
        let bucket = ledger.bucket;
        let revoked = if first { &self.bulletin.revoked[..] } else { &[] };
        let granted = if last { &self.bulletin.granted[..] } else { &[] };
        let fields = if last { &self.bulletin.fields[..] } else { &[] };
        let sets = || rows.iter().filter_map(|row| Some((row.key, row.value?)));
        let bytes = rows.iter().map(|row| size(row) + row.key.len() + 32).sum();

        let mut call = APPLY.call(1 + 2 * rows.len() + granted.len() + revoked.len(), bytes);
        call.arg(bucket.tagged(self.bookkeeping.state()));
        for (key, _) in sets() {
            call.arg(key);
        }
        for key in granted.iter().map(|(key, _)| key).chain(revoked) {
            call.arg(bucket.tagged(key.as_str()));
        }
        let mut guard = self.bookkeeping.guard_head().as_bytes().to_vec();
        for row in rows {
            guard.truncate(self.bookkeeping.guard_head().len());
            guard.extend(row.key);
            call.arg(guard.as_slice());
            if row.value.is_none() {
                call.arg(row.key);
            }
        }

        call.arg(&ledger.fence).arg(fence).arg(applied.to_string()).arg(sets().count()).arg(granted.len());
        for (_, (json, ttl_ms)) in sets() {
            call.arg(json).arg(ttl_ms.unwrap_or(0));
        }
        for (_, value) in granted {
            call.arg(value).arg(self.bulletin.expiries[self.redis.node_index(bucket.slot())]);
        }
        for (field, value) in fields {
            call.arg(field).arg(value.as_deref().unwrap_or_default());
        }
        call
    }
}

fn size(row: &RowWrite<'_>) -> usize {
    row.key.len() + row.value.map_or(0, |(json, _)| json.len())
}

/// How many of the rows go in the next call: at least one, if there is one.
fn call_length(rows: &[RowWrite<'_>]) -> usize {
    let mut bytes = 0;
    let fitting = rows.iter().take(MOST_ROWS).take_while(|row| {
        let had_room = bytes < MOST_BYTES;
        bytes += size(row);
        had_room
    });
    fitting.count()
}
