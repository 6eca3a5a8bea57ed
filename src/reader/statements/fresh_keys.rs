//! Reads the position key and the fresh keys in the home bucket, once for all the reads that wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use quick_cache::sync::Cache;
use redis::Value;
use tokio::time::Instant;

use super::installation::Keyspace;
use super::session::Epoch;
use super::verdict::{Fresh, Observation};
use crate::protocol::fresh_value::{FreshValue, YOUNG};
use crate::protocol::position::PositionValue;
use crate::reader::batcher::{Batcher, Responder};
use crate::reader::route::Route;

const MOST_TABLES: usize = 10_000;
/// A page reads many tables in turn, so the keys of those that were lately asked for are read along.
const MOST_READ_ALONG: usize = 64;
const READ_ALONG_FOR: Duration = Duration::from_secs(10);

pub(super) struct WatchedTable {
    /// As keys spell it.
    pub label: String,
    pub last: ArcSwap<Observation>,
    /// It has been seen to change. Most tables never are, and finding their marks would be wasted.
    pub is_written: AtomicBool,
}

pub(super) type Tables = Arc<[Arc<WatchedTable>]>;

pub(super) struct FreshKeys {
    position: Arc<PositionKey>,
    /// So that a look on behalf of one statement serves all that read the table.
    tables: Cache<String, Arc<WatchedTable>>,
    batcher: Batcher<Reader>,
}

#[derive(Default)]
struct PositionKey {
    /// The last that it had, even if it has gone since.
    epoch: ArcSwapOption<Epoch>,
    /// When it was last asked for, and whether it was there.
    last_look: ArcSwapOption<(Instant, bool)>,
}

impl FreshKeys {
    pub fn start(keyspace: Keyspace, patience: Duration) -> Self {
        let position = Arc::new(PositionKey::default());
        let batcher = Batcher::start(
            Reader { keyspace, position: position.clone(), recent: VecDeque::new() },
            patience,
        );
        Self { position, tables: Cache::new(MOST_TABLES), batcher }
    }

    pub fn table(&self, label: &str) -> Arc<WatchedTable> {
        let long_ago = Instant::now().checked_sub(Duration::from_secs(3600)).unwrap_or_else(Instant::now);
        let unseen = Observation { sent_at: long_ago, expires: long_ago, fresh: None };
        let new = Arc::new(WatchedTable {
            label: label.to_owned(),
            last: ArcSwap::from_pointee(unseen),
            is_written: AtomicBool::new(false),
        });
        self.tables.get_or_insert_with(label, || Ok::<_, ()>(new.clone())).unwrap_or(new)
    }

    pub fn last_epoch(&self) -> arc_swap::Guard<Option<Arc<Epoch>>> {
        self.position.epoch.load()
    }

    /// The epoch of a daemon that was there a moment before `arrived`.
    pub async fn live_epoch(&self, arrived: Instant) -> Result<Arc<Epoch>, Route> {
        if self.position.last_look.load().as_ref().is_none_or(|look| look.0 + YOUNG <= arrived) {
            self.read(Tables::default()).await?;
        }
        let is_there = self.position.last_look.load().as_ref().is_some_and(|look| look.1);
        self.position.epoch.load_full().filter(|_| is_there).ok_or(Route::NotFresh)
    }

    /// Leaves in each table an observation from after this call.
    pub async fn read(&self, tables: Tables) -> Result<(), Route> {
        self.batcher.ask(tables).await.unwrap_or(Err(Route::RedisDown))
    }
}

struct Reader {
    keyspace: Keyspace,
    position: Arc<PositionKey>,
    /// Each with when it was asked for, the oldest first.
    recent: VecDeque<(Arc<WatchedTable>, Instant)>,
}

impl Responder for Reader {
    type Question = Tables;
    type Answer = Result<(), Route>;

    async fn answer(&mut self, questions: Vec<Tables>) -> Vec<Self::Answer> {
        let mut tables: Vec<_> = questions.iter().flat_map(|tables| tables.iter()).collect();
        tables.sort_unstable_by_key(|table| Arc::as_ptr(table));
        tables.dedup_by_key(|table| Arc::as_ptr(table));
        let now = Instant::now();
        self.recent.retain(|(known, asked_at)| {
            now < *asked_at + READ_ALONG_FOR
                && tables.binary_search_by_key(&Arc::as_ptr(known), |it| Arc::as_ptr(it)).is_err()
        });
        let aging =
            self.recent.iter().map(|(table, _)| table).filter(|it| it.last.load().sent_at + YOUNG <= now);
        let outcome = self.read(&Vec::from_iter(tables.iter().copied().chain(aging))).await;
        self.recent.extend(tables.into_iter().map(|table| (table.clone(), now)));
        self.recent.drain(..self.recent.len().saturating_sub(MOST_READ_ALONG));
        vec![outcome; questions.len()]
    }
}

impl Reader {
    async fn read(&self, tables: &[&Arc<WatchedTable>]) -> Result<(), Route> {
        let reached = self.keyspace.for_reads()?;
        let (connected, keys, home) = (&reached.connected, &reached.installation.keys, reached.home);
        let (mut pipeline, mut mget) = (redis::Pipeline::with_capacity(tables.len() + 1), redis::cmd("MGET"));
        mget.arg(home.tagged(keys.position()));
        for table in tables {
            let key = home.tagged(keys.fresh(&table.label));
            // Asked after the `MGET`, the time to live could be that of a later renewal.
            pipeline.cmd("PTTL").arg(&key[..]);
            mget.arg(key);
        }
        let sent_at = Instant::now();
        let replies = connected.redis.node(home).each_of(pipeline.add_command(mget)).await;
        let mut replies = connected.survive(replies).ok_or(Route::RedisDown)?;
        connected.breaker.note_round_trip(sent_at.elapsed());
        let values = match replies.pop().and_then(|reply| connected.survive(reply)) {
            Some(Value::Array(values)) if values.len() == tables.len() + 1 => values,
            _ => return Err(Route::RedisDown),
        };

        let position = bytes(&values[0]).and_then(PositionValue::parse);
        let epoch = position.map(|position| self.note_epoch(position.marker, position.catalog));
        self.position.last_look.store(Some(Arc::new((sent_at, position.is_some()))));
        if position.is_none() {
            connected.breaker.note_missing_fresh_key();
            self.keyspace.doubt();
        }
        for ((table, value), time_to_live) in tables.iter().zip(&values[1..]).zip(replies) {
            let beside = position.zip(epoch.as_ref());
            let fresh = beside.zip(bytes(value)).and_then(|(beside, value)| parse(table, value, beside));
            // A user that may not run `PTTL` reads the keys anew for each read.
            let life = match time_to_live {
                _ if fresh.is_none() => YOUNG,
                Ok(Value::Int(ms)) => Duration::from_millis(ms.clamp(0, 1000).unsigned_abs()),
                _ => Duration::ZERO,
            };
            let stamp = fresh.as_ref().map(|fresh| fresh.stamp);
            let before = table.last.swap(Arc::new(Observation { sent_at, expires: sent_at + life, fresh }));
            if before.fresh.as_ref().zip(stamp).is_some_and(|(before, stamp)| before.stamp != stamp) {
                table.is_written.store(true, Relaxed);
            }
        }
        Ok(())
    }

    fn note_epoch(&self, marker: &str, catalog: &str) -> Arc<Epoch> {
        let last = self.position.epoch.load_full();
        last.filter(|last| last.marker == marker && last.catalog == catalog).unwrap_or_else(|| {
            let epoch = Arc::new(Epoch { marker: marker.to_owned(), catalog: catalog.to_owned() });
            self.position.epoch.store(Some(epoch.clone()));
            self.keyspace.doubt();
            epoch
        })
    }
}

/// `None` unless the fresh key agrees with the position key beside it.
fn parse(
    table: &WatchedTable,
    value: &[u8],
    (position, epoch): (PositionValue<'_>, &Arc<Epoch>),
) -> Option<Fresh> {
    let version = str::from_utf8(value).ok()?.split(' ').nth(1)?.parse().ok()?;
    let FreshValue { marker, position: probed, stamps, catalog } =
        FreshValue::parse(value, &FreshValue::head(version))?;
    let identity =
        format!("{} {version} {marker} {} {} {catalog}", table.label, stamps.revision, stamps.epoch);
    let stamp = stamps.table.parse().ok()?;
    (marker == position.marker && catalog == position.catalog).then(|| Fresh {
        epoch: epoch.clone(),
        identity: identity.into(),
        table_epoch: stamps.epoch.into(),
        stamp,
        probed,
        applied: probed.max(position.position),
    })
}

fn bytes(value: &Value) -> Option<&[u8]> {
    if let Value::BulkString(bytes) = value { Some(bytes) } else { None }
}
