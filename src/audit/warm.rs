//! Loads a table's existing rows through the leased fill.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::compare::not_served;
use super::pace::Pace;
use super::pages::Pages;
use crate::fault::{Fault, Result};
use crate::fill;
use crate::key::Parts;
use crate::postgres::source::Source;
use crate::redis::connect::Redis;

/// Enough to keep Postgres and Redis both busy.
const WORKERS: usize = 3;
const PAUSE: Duration = Duration::from_millis(100);
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Tally {
    pub rows: usize,
    /// Those that were not cached already, nor changed meanwhile.
    pub loaded: usize,
}

/// Calls `progress` with the number of rows in each page that is done.
pub(crate) async fn warm(
    source: &Source,
    redis: &Redis,
    pace: Pace,
    progress: impl Fn(usize) + Sync,
) -> Result<Tally> {
    source.refresh().await?;
    let feed = Mutex::new((Pages::default(), pace));
    let tallies = try_join_all((0..WORKERS).map(|_| work(source, redis, &feed, &progress))).await?;
    Ok(Tally {
        rows: tallies.iter().map(|tally| tally.rows).sum(),
        loaded: tallies.iter().map(|tally| tally.loaded).sum(),
    })
}

async fn work(
    source: &Source,
    redis: &Redis,
    feed: &Mutex<(Pages, Pace)>,
    progress: &(impl Fn(usize) + Sync),
) -> Result<Tally> {
    let mut tally = Tally::default();
    loop {
        let keys = {
            let (pages, pace) = &mut *feed.lock().await;
            let Some(keys) = pages.next(source, pace.page_size()).await? else { return Ok(tally) };
            pace.admit(keys.len()).await;
            keys
        };
        tally.loaded += load_when_served(source, redis, &keys).await?;
        tally.rows += keys.len();
        progress(keys.len());
    }
}

async fn load_when_served(source: &Source, redis: &Redis, keys: &[Parts]) -> Result<usize> {
    let (keys, began): (Vec<_>, _) = (keys.iter().collect(), Instant::now());
    let mut stored = 0;
    loop {
        let load = fill::load(source, redis, &keys).await?;
        stored += load.stored;
        if load.refused > 0 {
            return Err(Fault::redis("Redis is full: raise maxmemory, or warm fewer tables"));
        } else if !load.unserved {
            return Ok(stored);
        }
        let plan = source.plan().await?;
        let bound = plan.cached_table.as_ref().map(|cached_table| cached_table.settings.max_staleness());
        if bound.is_none_or(|bound| began.elapsed() > bound.max(LEAST_PATIENCE)) {
            return Err(not_served(&plan.table));
        }
        sleep(PAUSE).await;
    }
}
