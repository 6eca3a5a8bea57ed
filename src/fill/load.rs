//! Caches rows that no caller is waiting for, a few megabytes at a time.

use tokio::time::Instant;

use super::leases::{Claim, Leases, MOST_KEYS};
use crate::error::{Error, Result};
use crate::postgres::source::Source;
use crate::protocol::key::Parts;
use crate::redis::connect::Redis;

/// A script call carries each key twice.
const KEY_BYTES_PER_ROUND: usize = 1 << 20;
const MOST_LAPSES: usize = 3;

/// What [`load`] came to. Rows that were cached already, or changed meanwhile, are not counted.
#[derive(Debug, Default)]
pub(crate) struct Load {
    pub stored: usize,
    /// Rows that Redis had no room for.
    pub refused: usize,
    /// Rows over `max_row_size`.
    pub too_large: usize,
    /// Rows that a later try may load: another process has their guard, or their partition is not watched yet.
    pub postponed: Vec<Parts>,
    /// It stopped early, because the table may not be served now.
    pub unserved: bool,
}

/// Caches those of the rows that are not cached.
pub(crate) async fn load(source: &Source, redis: &Redis, mut keys: &[&Parts]) -> Result<Load> {
    let (mut load, mut size, mut lapses) = (Load::default(), MOST_KEYS, 0);
    while !keys.is_empty() {
        let began = Instant::now();
        let round = &keys[..fitting(keys).min(size)];
        let Some(done) = load_some(source, redis, round, &mut load).await? else {
            // It may be this process's copy of the manifest that is behind.
            source.refresh().await?;
            return Ok(Load { unserved: true, ..load });
        };
        let lease = source.cached_table.load().as_ref().map(|cached_table| cached_table.guard_ttl());
        match lease.filter(|&lease| began.elapsed() >= lease) {
            // The leases may have expired before the store, so the same rows are tried again, fewer at a time.
            Some(_) if lapses < MOST_LAPSES => (size, lapses) = (done.div_ceil(4), lapses + 1),
            Some(lease) => {
                return Err(Error::postgres(format!(
                    "loading rows keeps taking longer than their leases of {lease:?}: try when the servers are less busy"
                )));
            }
            // Leases on far more rows than one query gives would only be taken and ended again.
            None => (keys, size, lapses) = (&keys[done..], 2 * done, 0),
        }
    }
    Ok(load)
}

/// How many of the first keys make one round.
fn fitting(keys: &[&Parts]) -> usize {
    let mut bytes = 0;
    let has_room = |key: &&&Parts| {
        let had_room = bytes < KEY_BYTES_PER_ROUND;
        bytes += key.iter().map(String::len).sum::<usize>();
        had_room
    };
    keys.iter().take(MOST_KEYS).take_while(has_room).count()
}

/// One round of leases, one query and one store. Gives how many of the first keys that dealt with, or `None`
/// if the table may not be served.
async fn load_some(
    source: &Source,
    redis: &Redis,
    keys: &[&Parts],
    load: &mut Load,
) -> Result<Option<usize>> {
    let Some(cached_table) = source.table_sql().await?.cached_table.clone() else { return Ok(None) };
    let leases = Leases::take(redis, &cached_table, keys, false).await?;
    let leased: Vec<_> = (0..keys.len()).filter(|&at| leases.claims[at] == Claim::Leased).collect();
    let mut done = keys.len();
    if !leased.is_empty() {
        let selection = source.select_some(None, &leases.keys_at(&leased), true).await;
        let ended = leases.end(&leased, selection.as_ref().ok()).await;
        let (rows, ended) = (selection?.rows, ended?);
        load.stored += ended.stored;
        if ended.unserved {
            return Ok(None);
        }
        load.refused += ended.refused;
        for (row, &at) in rows.iter().zip(&leased) {
            match &row.json {
                Some(json) if json.is_empty() => load.too_large += 1,
                Some(_) if !cached_table.watches(row.relation) => load.postponed.push(keys[at].clone()),
                _ => {}
            }
        }
        done = leased.get(rows.len()).copied().unwrap_or(done);
    }
    for (claim, &key) in leases.claims[..done].iter().zip(keys) {
        match claim {
            Claim::Refused => load.refused += 1,
            Claim::Taken | Claim::Absent(_) => load.postponed.push(key.clone()),
            _ => {}
        }
    }
    Ok((!leases.claims.contains(&Claim::Unserved)).then_some(done))
}
