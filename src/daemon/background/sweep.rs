//! Finds the row keys and guards of some patterns. The leader deletes them behind the fence, so a Redis that
//! loses those deletions, or a slot that moves, ends the term and the next one sweeps again.

use futures_util::future::try_join_all;
use tokio::sync::mpsc;

use super::Report;
use crate::error::Result;
use crate::protocol::key::{InternalKeys, Pattern, TaggedKey};
use crate::redis::connect::Redis;
use crate::redis::scan::Scan;

const PAGE: usize = 1000;

pub(crate) async fn run(
    redis: &Redis,
    prefix: &str,
    patterns: &[Pattern],
    reports: &mpsc::Sender<Report>,
) -> Result<()> {
    let internal_keys = InternalKeys::new(prefix);
    loop {
        let before = epochs(redis).await?;
        let mut scan = Scan::new(redis, patterns.iter().map(Pattern::head), PAGE);
        while let Some(page) = scan.next(redis).await? {
            let found: Vec<_> = page
                .iter()
                .filter_map(|key| row_key(key, &internal_keys, patterns, redis.has_tags()))
                .collect();
            if !found.is_empty() && reports.send(Report::Found(found)).await.is_err() {
                return Ok(());
            }
        }
        // A slot that went away and came back between two of our writes would leave no other trace.
        if epochs(redis).await? == before {
            return Ok(());
        }
    }
}

/// The row key that `key` is or guards, if it fits a pattern.
fn row_key(
    key: &[u8],
    internal_keys: &InternalKeys,
    patterns: &[Pattern],
    has_tags: bool,
) -> Option<TaggedKey> {
    let key = key.strip_prefix(internal_keys.guard_head().as_bytes()).unwrap_or(key);
    let (untagged, bucket) = TaggedKey::untag(key, has_tags)?;
    patterns.iter().any(|pattern| pattern.fits(untagged)).then(|| TaggedKey { key: key.to_vec(), bucket })
}

/// A Cluster node raises its epoch when it takes a slot over.
async fn epochs(redis: &Redis) -> Result<Vec<Option<String>>> {
    let nodes = if redis.speaks_cluster() { redis.nodes() } else { &[] };
    let epoch =
        |info: String| info.lines().find(|line| line.starts_with("cluster_my_epoch:")).map(str::to_owned);
    try_join_all(
        nodes
            .iter()
            .map(|node| async move { node.query(redis::cmd("CLUSTER").arg("INFO")).await.map(epoch) }),
    )
    .await
}
