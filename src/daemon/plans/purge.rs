//! Deletes the entries of statements when the columns that Redis may hold have changed.
//!
//! No reader would serve them any more, but a column that has just been excluded would stay in them until they expire.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use crate::admin::store::json;
use crate::daemon::context::Context;
use crate::daemon::freshness::probe::Probe;
use crate::error::Result;
use crate::protocol::key::{Bucket, InternalKeys, TaggedKey, short_digest};
use crate::protocol::manifest::Manifest;
use crate::redis::connect::Redis;
use crate::redis::scan::Scan;

const PAGE: usize = 1000;
const RETRY: Duration = Duration::from_secs(2);

pub(crate) async fn run(
    context: Arc<Context>,
    redis: Redis,
    mut probes: watch::Receiver<Probe>,
) -> Result<()> {
    loop {
        let manifest = probes.borrow().manifest.clone();
        if let Err(error) = purge(&redis, &manifest, &probes).await {
            context.log_retry("deleting entries that may hold a hidden column", &error);
            sleep(RETRY).await;
        } else if probes.wait_for(|probe| !Arc::ptr_eq(&probe.manifest, &manifest)).await.is_err() {
            return Ok(());
        }
    }
}

/// Records in Redis what it has purged for, so that a restart neither repeats the work nor forgets it.
async fn purge(redis: &Redis, manifest: &Manifest, probes: &watch::Receiver<Probe>) -> Result<()> {
    let (keys, home) = (InternalKeys::new(&manifest.settings.prefix), Bucket::home(redis.has_tags()));
    let (record, node, hidden) = (home.tagged(keys.purged()), redis.node(home), hidden_digest(manifest));
    let recorded: Option<Vec<u8>> = node.query::<(_,)>(redis::cmd("MGET").arg(&record)).await?.0;
    if recorded.as_deref() == Some(hidden.as_bytes()) {
        return Ok(());
    }
    if delete_entries(redis, &keys).await? || recorded.is_some() {
        // A reader may store an answer that it asked for under the old plan.
        let mut probes = probes.clone();
        tokio::select! {
            () = sleep(manifest.settings.max_staleness()) => {}
            _ = probes.wait_for(|probe| hidden_digest(&probe.manifest) != hidden) => return Ok(()),
        }
        delete_entries(redis, &keys).await?;
    }
    match node.query(redis::cmd("SET").arg(&record).arg(hidden)).await {
        Err(error) if error.has_code("OOM") => Ok(()),
        answer => answer,
    }
}

/// A table that hides nothing is left out, so that adding or changing one costs no scan.
fn hidden_digest(manifest: &Manifest) -> String {
    let options = manifest.tables.values().map(|entry| &entry.definition.options);
    let hiding =
        options.filter(|table| table.hash_key || table.columns.is_some() || !table.exclude.is_empty());
    short_digest(
        hiding.map(|table| Some(json(&(&table.table, table.hash_key, &table.columns, &table.exclude)))),
    )
}

/// Whether there were any.
async fn delete_entries(redis: &Redis, keys: &InternalKeys) -> Result<bool> {
    let (head, mut found_any) = (keys.entry_head(), false);
    let mut scan = Scan::new(redis, [head.clone()], PAGE);
    while let Some(page) = scan.next(redis).await? {
        let entries = page.into_iter().filter_map(|key| {
            let (_, bucket) =
                TaggedKey::untag(&key, redis.has_tags()).filter(|(text, _)| text.starts_with(&head))?;
            Some(TaggedKey { key, bucket })
        });
        let entries: Vec<_> = entries.collect();
        found_any |= !entries.is_empty();
        redis.delete(&entries).await?;
    }
    Ok(found_any)
}
