//! Keeps the manifest's `sharded` true to the Redis that the daemon has reached.
//!
//! Keys with and without bucket tags are two separate caches, each with its own state and fresh keys. A reader
//! that looks in the one that no daemon writes finds fresh keys for `max_staleness` at most, and then misses.
//! So a wrong or outdated `sharded` costs only hits. The keys are deleted for those who read with plain `GET`.

use crate::admin::store::Store;
use crate::error::Result;
use crate::protocol::key::{InternalKeys, Pattern, TaggedKey};
use crate::protocol::manifest::Manifest;
use crate::redis::connect::Redis;
use crate::redis::scan::Scan;

const PAGE: usize = 1000;

/// Empties the cache before it records a change, so that a daemon that dies between the two does both again.
pub(super) async fn record(store: &Store<'_>, redis: &Redis) -> Result<()> {
    let manifest = store.read().await?;
    let sharded = redis.is_sharded();
    if manifest.settings.sharded != sharded {
        tracing::info!(sharded, "emptying the cache, since the manifest's keys do not suit this Redis");
        delete_keys(redis, &manifest).await?;
        store.set_sharded(sharded).await?;
    }
    Ok(())
}

async fn delete_keys(redis: &Redis, manifest: &Manifest) -> Result<()> {
    let internal_keys = InternalKeys::new(&manifest.settings.prefix);
    let current = manifest.tables.values().map(|entry| &entry.definition.shape.pattern);
    let patterns: Vec<_> = current.chain(&manifest.retired).collect();
    let is_ours =
        |key: &str| key.starts_with(internal_keys.head()) || patterns.iter().any(|pattern| pattern.fits(key));
    let heads = patterns.iter().copied().map(Pattern::head).chain([internal_keys.head().to_owned()]);
    let mut scan = Scan::new(redis, heads, PAGE);
    while let Some(page) = scan.next(redis).await? {
        let (mut tagged, mut untagged) = (Vec::new(), redis::pipe());
        for key in page {
            match TaggedKey::untag(&key, true) {
                Some((text, bucket)) if is_ours(text) => tagged.push(TaggedKey { key, bucket }),
                // One to a command, since they may be on different shards.
                _ if !redis.speaks_cluster() && str::from_utf8(&key).is_ok_and(is_ours) => {
                    untagged.cmd("UNLINK").arg(key);
                }
                _ => {}
            }
        }
        redis.delete(&tagged).await?;
        if !untagged.is_empty() {
            redis.nodes()[0].pipeline::<()>(&untagged).await?;
        }
    }
    Ok(())
}
