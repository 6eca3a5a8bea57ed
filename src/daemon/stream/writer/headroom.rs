//! Keeps a bulk change from evicting what readers use. Near its memory limit, Redis gets such a change's rows only
//! where it has them already.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::{KeyWrite, MOST_BYTES};
use crate::redis::connect::{Node, Redis};

/// So many rows of one table in one write are a bulk change, as any part of a large transaction is.
const BULK_ROWS: usize = 500;
/// A bulk change leaves a tenth of `maxmemory` free, and at least what Redis needs to take in one call.
const LEAST_FREE: u64 = 2 * MOST_BYTES as u64;
/// What Redis takes for a key beyond its name and value.
const OVERHEAD: usize = 120;
const BELIEVED_FOR: Duration = Duration::from_millis(100);

/// For each node, the bytes that are left and when that was asked.
#[derive(Default)]
pub(super) struct Headroom(BTreeMap<usize, (u64, Instant)>);

impl Headroom {
    /// Gives the number of rows that found no room.
    pub async fn ration(&mut self, redis: &Redis, rows: &mut [KeyWrite<'_>]) -> u64 {
        let mut counts = BTreeMap::<_, usize>::new();
        for run in rows.chunk_by(|one, other| one.table == other.table) {
            *counts.entry(run[0].table).or_default() += run.len();
        }
        self.0.retain(|_, (_, asked_at)| asked_at.elapsed() < BELIEVED_FOR);
        let mut refused = 0;
        for row in
            rows.iter_mut().filter(|row| row.is_of_large_transaction || counts[&row.table] >= BULK_ROWS)
        {
            let Some((json, ttl_ms @ Some(_))) = &mut row.value else { continue };
            let index = redis.node_index(row.bucket.slot());
            let left = match self.0.get_mut(&index) {
                Some((left, _)) => left,
                None => {
                    &mut self.0.entry(index).or_insert((room(&redis.nodes()[index]).await, Instant::now())).0
                }
            };
            match left.checked_sub((row.key.len() + json.len() + OVERHEAD) as u64) {
                Some(rest) => *left = rest,
                None => (*ttl_ms, refused) = (None, refused + 1),
            }
        }
        refused
    }
}

/// A server that has no limit, or does not tell it, has room.
async fn room(node: &Node) -> u64 {
    let info = node.query::<redis::InfoDict>(redis::cmd("INFO").arg("memory")).await.ok();
    let field = |name| info.as_ref()?.get::<u64>(name);
    match (field("maxmemory"), field("used_memory")) {
        (Some(limit @ 1..), Some(used)) => {
            limit.saturating_sub(used).saturating_sub(LEAST_FREE.max(limit / 10))
        }
        _ => u64::MAX,
    }
}
