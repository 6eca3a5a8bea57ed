//! Compares cached rows with Postgres, and never takes a change in flight for a difference.
//!
//! A row that looks wrong gets a mark in its guard key, and is then read from both servers again. The stream
//! deletes the guard with every change that it applies. So if the mark is still there once the stream has
//! passed the second read, no change was on its way and the difference is real.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::cached_table::CachedTable;
use crate::fault::{Fault, Kind, Result};
use crate::fresh_value::FreshValue;
use crate::key::{Parts, Placed};
use crate::postgres::source::Source;
use crate::reader::Token;
use crate::redis::connect::Redis;

pub(crate) const NOT_SERVED: &str = "not served";
/// A mark can also be lost to another verifier, or to eviction.
const ROUNDS: usize = 3;
const PAUSE: Duration = Duration::from_millis(20);
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Comparison {
    /// How many of the keys were in Redis.
    pub cached: usize,
    pub differences: Vec<Difference>,
}

pub(crate) struct Difference {
    pub key: Parts,
    pub placed: Placed,
    pub cached: Vec<u8>,
    pub actual: Option<Vec<u8>>,
}

pub(crate) fn not_served(table: &impl Display) -> Fault {
    Fault::redis(format!("{table} is not being served: `walcache status` says why")).with_code(NOT_SERVED)
}

pub(crate) async fn compare(source: &Source, redis: &Redis, keys: &[Parts]) -> Result<Comparison> {
    let plan = source.plan().await?;
    let cached_table = plan.cached_table.clone().ok_or_else(|| not_served(&plan.table))?;
    let comparer = Comparer { source, redis, cached_table };
    let mut comparison = comparer.glance(keys).await?;
    let mut suspects: Vec<_> = comparison.differences.drain(..).map(|suspect| suspect.key).collect();
    for _ in 0..ROUNDS {
        if !suspects.is_empty() {
            suspects = comparer.examine(&suspects, &mut comparison.differences).await?;
        }
    }
    Ok(comparison)
}

struct Comparer<'a> {
    source: &'a Source,
    redis: &'a Redis,
    cached_table: Arc<CachedTable>,
}

impl Comparer<'_> {
    /// Reads Redis and then Postgres.
    async fn glance(&self, keys: &[Parts]) -> Result<Comparison> {
        let placed: Vec<_> =
            keys.iter().map(|key| self.cached_table.row_key(key, self.redis.is_cluster())).collect();
        let values = self.redis.get_many(&placed).await?;
        let found = keys
            .iter()
            .zip(placed)
            .zip(values)
            .filter_map(|((key, placed), value)| Some((key, (placed, value?))));
        let (keys, cached): (Vec<_>, Vec<_>) = found.unzip();
        let actual = self.actual(&keys).await?;
        let rows = keys.iter().zip(cached).zip(actual);
        let differences = rows.filter(|((_, (_, cached)), actual)| actual.as_ref() != Some(cached)).map(
            |((&key, (placed, cached)), actual)| Difference { key: key.clone(), placed, cached, actual },
        );
        Ok(Comparison { differences: differences.collect(), cached: keys.len() })
    }

    /// No row has a key that is spelled otherwise than the stream would, or that its type cannot hold.
    async fn actual(&self, keys: &[&Parts]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut rows = Vec::with_capacity(keys.len());
        let mut pending: Vec<_> = Some(keys).filter(|keys| !keys.is_empty()).into_iter().collect();
        while let Some(keys) = pending.pop() {
            match self.source.select(None, keys).await {
                Ok(selection) => rows.extend(
                    selection
                        .rows
                        .into_iter()
                        .zip(keys)
                        .map(|(row, key)| row.json.filter(|_| row.key == **key)),
                ),
                Err(fault) if fault.kind != Kind::Key => return Err(fault),
                Err(_) if keys.len() == 1 => rows.push(None),
                Err(_) => pending.extend([&keys[keys.len() / 2..], &keys[..keys.len() / 2]]),
            }
        }
        Ok(rows)
    }

    /// Adds the real differences to `found`, and gives the keys that remain in doubt.
    async fn examine(&self, keys: &[Parts], found: &mut Vec<Difference>) -> Result<Vec<Parts>> {
        let mark = uuid::Uuid::new_v4().simple().to_string();
        let patience = self.cached_table.settings.max_staleness().max(LEAST_PATIENCE);
        let guards: Vec<_> = keys
            .iter()
            .map(|key| self.guard(&self.cached_table.row_key(key, self.redis.is_cluster())))
            .collect();
        try_join_all(guards.iter().map(|guard| {
            let mut set = redis::cmd("SET");
            set.arg(guard.key.as_slice()).arg(&mark).arg("PX").arg(2 * patience.as_millis() as u64);
            async move { self.redis.node(guard.bucket).query::<()>(&set).await }
        }))
        .await?;
        let judged = self.judge(keys, mark.as_bytes(), patience, found).await;
        self.redis.delete(&guards).await?;
        judged
    }

    async fn judge(
        &self,
        keys: &[Parts],
        mark: &[u8],
        patience: Duration,
        found: &mut Vec<Difference>,
    ) -> Result<Vec<Parts>> {
        let suspects = self.glance(keys).await?.differences;
        let (token, began) = (Token::take(&self.source.database).await?, Instant::now());
        let watched = suspects.iter().flat_map(|Difference { placed, .. }| {
            [self.cached_table.fresh_key_beside(placed), placed.clone(), self.guard(placed)]
        });
        let watched: Vec<_> = watched.collect();
        let has_passed = |fresh: &Option<Vec<u8>>| {
            let stamp =
                fresh.as_ref().and_then(|fresh| FreshValue::parse(fresh, &self.cached_table.fresh_head));
            stamp.is_some_and(|stamp| token.is_covered_by(&stamp))
        };
        loop {
            let values = self.redis.get_many(&watched).await?;
            let (views, _) = values.as_chunks();
            let stands = |suspect: &Difference, [_, row, guard]: &[Option<Vec<u8>>; 3]| {
                guard.as_deref() == Some(mark) && row.as_ref() == Some(&suspect.cached)
            };
            if suspects
                .iter()
                .zip(views)
                .all(|(suspect, view)| !stands(suspect, view) || has_passed(&view[0]))
            {
                let (real, doubtful): (Vec<_>, Vec<_>) =
                    suspects.into_iter().zip(views).partition(|(suspect, view)| stands(suspect, view));
                found.extend(real.into_iter().map(|(difference, _)| difference));
                return Ok(doubtful.into_iter().map(|(suspect, _)| suspect.key).collect());
            }
            if began.elapsed() > patience {
                return Err(not_served(&self.cached_table.label));
            }
            sleep(PAUSE).await;
        }
    }

    fn guard(&self, row: &Placed) -> Placed {
        Placed { key: self.cached_table.bookkeeping.guard(&row.key), bucket: row.bucket }
    }
}
