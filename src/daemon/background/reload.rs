//! Loads from Postgres the rows that the stream could not give whole.
//!
//! A table has at most one batch under way, and holds no turn while it waits to be tried again. So one that is
//! locked or slow does not delay the others.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::daemon::context::Context;
use crate::error::Result;
use crate::fill;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::Parts;
use crate::redis::connect::Redis;

/// How many tables are read at once. It leaves one of the daemon's connections to the other background.
const TURNS: usize = 3;
const UNSERVED_PAUSE: Duration = Duration::from_millis(50);
/// About a minute in all, which outlasts most migrations' locks.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(4))
    .with_max_times(20);

pub(crate) async fn run(context: Arc<Context>, redis: Redis) -> Result<()> {
    let turns = Semaphore::new(TURNS);
    let (mut busy, mut batches) = (HashSet::new(), FuturesUnordered::new());
    loop {
        while let Some((cached_table, keys)) = context.reloads.take(&busy) {
            busy.insert(cached_table.label.clone());
            let (context, redis, turns) = (&context, &redis, &turns);
            batches.push(async move {
                let dropped = reload(context, redis, turns, &cached_table, keys).await;
                if dropped > 0 {
                    context.metrics.table(&cached_table.label).reloads_dropped.inc_by(dropped as u64);
                }
                cached_table
            });
        }
        tokio::select! {
                    Some(cached_table) = batches.next() => {
        busy.remove(&cached_table.label);
        }
                    () = context.reloads.changed() => {}
                }
    }
}

/// Gives how many of the rows were given up.
async fn reload(
    context: &Context,
    redis: &Redis,
    turns: &Semaphore,
    table: &CachedTable,
    keys: Vec<Parts>,
) -> usize {
    // The primary key may have changed since they were queued.
    let keys: Vec<_> = keys.iter().filter(|key| table.fits(key)).collect();
    let (source, mut pauses) = (context.source(table), RETRIES.build());
    loop {
        let turn = turns.acquire().await;
        let loaded = fill::load(&source, redis, &keys).await;
        drop(turn);
        let error = match loaded {
            Ok(load) if !load.unserved => return load.refused,
            Ok(_) => {
                let refused = keys.iter().filter(|key| !context.reloads.push(&table.label, key)).count();
                sleep(UNSERVED_PAUSE).await;
                return refused;
            }
            Err(error) => error,
        };
        let activity = format!("reloading rows of {}", table.label);
        let Some(pause) = pauses.next().filter(|_| !error.definite) else {
            context.log_dropped(&activity, &error);
            return keys.len();
        };
        context.log_retry(&activity, &error);
        sleep(pause).await;
    }
}
