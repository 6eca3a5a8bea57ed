//! Loads a table's existing rows through the leased fill.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::compare::not_served;
use super::pace::Pace;
use super::pages::Pages;
use crate::error::{Error, Result};
use crate::fill;
use crate::postgres::source::Source;
use crate::protocol::key::Parts;
use crate::redis::connect::Redis;

/// Enough to keep Redis busy, which has the most to do, while Postgres reads.
const PAGES_AT_ONCE: usize = 5;
const PAUSE: Duration = Duration::from_millis(100);
/// Longer than another process's lease.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub rows: usize,
    /// Those that were not cached already, nor changed meanwhile.
    pub loaded: usize,
    /// Those over `max_row_size`.
    pub too_large: usize,
}

/// How far a table has been warmed. After a failure it goes on from there.
#[derive(Default)]
pub(crate) struct Warming {
    done: Pages,
    tally: Tally,
}

impl Warming {
    /// Calls `progress` with the number of rows in each page that is done.
    pub async fn run(
        &mut self,
        source: &Source,
        redis: &Redis,
        pace: Pace,
        progress: impl Fn(usize),
    ) -> Result<Tally> {
        source.refresh().await?;
        let pages = stream::try_unfold((self.done.clone(), pace), move |(mut pages, mut pace)| async move {
            let Some(keys) = pages.next(source, pace.page_size()).await? else { return Ok(None) };
            pace.admit(keys.len()).await;
            Ok(Some((load_page(source, redis, keys, pages.clone()), (pages, pace))))
        });
        let mut loaded = pages.try_buffered(PAGES_AT_ONCE).boxed();
        while let Some((page, done)) = loaded.try_next().await? {
            self.done = done;
            self.tally.rows += page.rows;
            self.tally.loaded += page.loaded;
            self.tally.too_large += page.too_large;
            progress(page.rows);
        }
        Ok(self.tally)
    }
}

/// Passes `end` on, as the place to go on from once this page and all before it are done.
async fn load_page(
    source: &Source,
    redis: &Redis,
    mut keys: Vec<Parts>,
    end: Pages,
) -> Result<(Tally, Pages)> {
    let (mut tally, mut first_wait) = (Tally { rows: keys.len(), ..Tally::default() }, None);
    loop {
        let load = fill::load(source, redis, &keys.iter().collect::<Vec<_>>()).await?;
        tally.loaded += load.stored;
        if load.refused > 0 {
            return Err(Error::redis("Redis is full: raise maxmemory, or warm fewer tables"));
        } else if !load.unserved {
            tally.too_large += load.too_large;
            keys = load.postponed;
            if keys.is_empty() {
                return Ok((tally, end));
            }
        }
        let table_sql = source.table_sql().await?;
        let bound = table_sql.cached_table.as_ref().map(|cached_table| cached_table.settings.max_staleness());
        let waited = first_wait.get_or_insert_with(Instant::now).elapsed();
        if bound.is_some_and(|bound| waited < bound.max(LEAST_PATIENCE)) {
            sleep(PAUSE).await;
        } else if load.unserved {
            return Err(not_served(&table_sql.table));
        } else {
            return Err(Error::postgres(format!(
                "some rows of {} cannot be loaded: a killed `walcache verify` has left its watches, which expire, or \
                 this role needs SELECT on the whole table to tell which partition a row is in",
                table_sql.table
            )));
        }
    }
}
