//! Verifies a few cached rows all the time, so that consistency can be graphed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::audit::cached_keys::parts_of;
use crate::audit::compare::{Comparer, NOT_SERVED};
use crate::audit::hashed_keys;
use crate::audit::pages::Pages;
use crate::audit::watches::Watches;
use crate::daemon::context::Context;
use crate::daemon::freshness::probe::Probe;
use crate::error::Result;
use crate::postgres::lock_gate::LOCKED;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::TaggedKey;
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::Manifest;
use crate::redis::connect::Redis;
use crate::redis::scan::Scan;

const INTERVAL: Duration = Duration::from_secs(2);
/// While Postgres writes nothing, which keeps a metered Redis cheap.
const IDLE_INTERVAL: Duration = Duration::from_secs(30);
const PAGE: usize = 200;
const MOST_ROWS: usize = 10;

pub(crate) async fn run(context: Arc<Context>, redis: Redis, probes: watch::Receiver<Probe>) -> Result<()> {
    let mut last: Option<(Lsn, Instant)> = None;
    // How far each `hash_key` table has been sampled.
    let mut places = HashMap::new();
    loop {
        sleep(INTERVAL).await;
        let Probe { manifest, point, .. } = probes.borrow().clone();
        let idle_interval = IDLE_INTERVAL.min(manifest.settings.max_staleness());
        if last.is_some_and(|(position, at)| position == point.position && at.elapsed() < idle_interval) {
            continue;
        }
        last = Some((point.position, Instant::now()));
        match sample(&context, &redis, &manifest, &mut places).await {
            Err(error) if !error.has_code(NOT_SERVED) && !error.has_code(LOCKED) => {
                context.log_retry("sampling", &error)
            }
            _ => {}
        }
    }
}

/// Takes one table at a time.
async fn sample(
    context: &Context,
    redis: &Redis,
    manifest: &Manifest,
    places: &mut HashMap<String, Pages>,
) -> Result<()> {
    let patterns = || manifest.tables.iter().map(|(label, entry)| (label, &entry.definition.shape.pattern));
    let mut scan = Scan::new(redis, patterns().map(|(_, pattern)| pattern.head()), PAGE);
    let mut page = scan.anywhere(redis).await?;
    fastrand::shuffle(&mut page);
    let owner = page.iter().find_map(|key| {
        let (untagged, _) = TaggedKey::untag(key, redis.has_tags())?;
        let (label, _) = patterns().find(|(_, pattern)| pattern.fits(untagged))?;
        CachedTable::of(manifest, label).filter(|cached_table| context.reloads.is_served(&cached_table.label))
    });
    let Some(cached_table) = owner else { return Ok(()) };
    let (source, watches) = (context.source(&cached_table), Watches::default());
    let mut keys = if cached_table.has_hashed_keys() {
        // After the table's end or an error, the next sample starts over.
        let mut pages = places.remove(&cached_table.label).unwrap_or_default();
        let next = hashed_keys::next_cached(&source, redis, &cached_table, &mut pages, PAGE).await?;
        let Some(mut keys) = next else { return Ok(()) };
        fastrand::shuffle(&mut keys);
        places.insert(cached_table.label.clone(), pages);
        keys
    } else {
        parts_of(redis, &cached_table, &page)
    };
    keys.truncate(MOST_ROWS);
    let mut comparer = Comparer::new(&source, redis, &watches, keys).await?;
    let meters = context.metrics.table(&cached_table.label);
    while let Some(comparison) = comparer.next().await? {
        meters.sampled_rows.inc_by(comparison.cached as u64);
        meters.differences.inc_by(comparison.differences.len() as u64);
        if !comparison.differences.is_empty() {
            tracing::warn!(table = %cached_table.label, "a cached row differs from Postgres: run `walcache verify --repair`");
        }
    }
    Ok(())
}
