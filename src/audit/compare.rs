//! Compares cached rows with Postgres, and never takes a change in flight for a difference.
//!
//! A row that looks wrong gets a watch in its guard key, and is then read from both servers again. The stream
//! deletes the guard with every change that it applies. So if the watch is still there once the stream has
//! passed the second read, no change was on its way and the difference is real.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::cached_rows::{read_each, read_some};
use super::hashed_keys;
use super::pace::Pace;
use super::watches::Watches;
use crate::error::{Error, Kind, Result};
use crate::postgres::source::{Selected, Source};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::fresh_value::FreshValue;
use crate::protocol::key::{Parts, TaggedKey};
use crate::protocol::keyless;
use crate::reader::Token;
use crate::redis::connect::Redis;

pub(crate) const NOT_SERVED: &str = "not served";
/// How often a row that looks wrong is watched. A watch can also be lost to another verifier, or to eviction.
const ROUNDS: usize = 3;
const MOST_MARKS: usize = 250;
const PAUSE: Duration = Duration::from_millis(20);
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

/// What one step came to.
#[derive(Default)]
pub(crate) struct Comparison {
    /// How many keys it looked at for the first time.
    pub keys: usize,
    /// How many of those were in Redis.
    pub cached: usize,
    pub differences: Vec<Difference>,
}

pub(crate) struct Difference {
    pub key: Parts,
    pub placed: TaggedKey,
    pub cached: Vec<u8>,
    pub actual: Option<Vec<u8>>,
}

pub(crate) fn not_served(table: &impl Display) -> Error {
    Error::redis(format!("{table} is not being served: `walcache status` says why")).with_code(NOT_SERVED)
}

/// Compares some keys in steps, each of which holds a few megabytes of rows.
pub(crate) struct Comparer<'a> {
    source: &'a Source,
    redis: &'a Redis,
    watches: &'a Watches,
    cached_table: Arc<CachedTable>,
    /// The keys' parts are the digests of a `hash_key` table, so all that can be told is whether a row has them.
    are_digests: bool,
    /// How long the slowest first look took. A watch must outlast the second.
    slowest_look: Duration,
    unseen: Vec<Parts>,
    /// The keys that looked wrong, each with the number of watches that it has lost.
    suspects: Vec<(Parts, usize)>,
}

impl<'a> Comparer<'a> {
    pub async fn new(
        source: &'a Source,
        redis: &'a Redis,
        watches: &'a Watches,
        mut keys: Vec<Parts>,
    ) -> Result<Self> {
        let table_sql = source.table_sql().await?;
        let cached_table = table_sql.cached_table.clone().ok_or_else(|| not_served(&table_sql.table))?;
        keys.sort_by_cached_key(|key| cached_table.row_key(key, redis.has_tags()).bucket);
        Ok(Self {
            source,
            redis,
            watches,
            cached_table,
            are_digests: false,
            slowest_look: Duration::ZERO,
            unseen: keys,
            suspects: Vec::new(),
        })
    }

    /// Takes the keys' parts for digests, and looks only for keys that have no row.
    pub(super) fn of_digests(self) -> Self {
        Self { are_digests: true, ..self }
    }

    /// `None` once every key is dealt with.
    pub async fn next(&mut self) -> Result<Option<Comparison>> {
        if !self.unseen.is_empty() {
            let began = Instant::now();
            let mut first_look = self.look(&self.unseen).await?;
            self.slowest_look = self.slowest_look.max(began.elapsed());
            self.unseen.drain(..first_look.keys);
            self.suspects.extend(first_look.differences.drain(..).map(|suspect| (suspect.key, 0)));
            return Ok(Some(first_look));
        } else if self.suspects.is_empty() {
            return Ok(None);
        }
        let examined = self.examine().await;
        self.watches.remove(self.redis).await?;
        Ok(Some(Comparison { differences: examined?, ..Comparison::default() }))
    }

    /// Reads the first of the keys from Redis, and then from Postgres.
    async fn look(&self, keys: &[Parts]) -> Result<Comparison> {
        let placed: Vec<_> = keys.iter().map(|key| self.row_key(key)).collect();
        let values = read_some(self.redis, &placed).await?;
        let mut comparison = Comparison { keys: values.len(), ..Comparison::default() };
        let found: Vec<_> = values.into_iter().enumerate().filter_map(|(at, row)| Some((at, row?))).collect();
        let found_keys: Vec<_> = found.iter().map(|(at, _)| &keys[*at]).collect();
        let actual = if self.are_digests {
            let gone =
                hashed_keys::without_rows(self.source, &self.cached_table, &found_keys, &mut Pace::new(None))
                    .await?;
            found.iter().map(|(at, cached)| (!gone.contains(&keys[*at])).then(|| cached.clone())).collect()
        } else {
            self.actual(&found_keys).await?
        };
        comparison.cached = actual.len();
        if let Some((first_unread, _)) = found.get(actual.len()) {
            comparison.keys = *first_unread;
        }
        for ((at, cached), actual) in found.into_iter().zip(actual) {
            if actual.as_ref() != Some(&cached) {
                let (key, placed) = (keys[at].clone(), placed[at].clone());
                comparison.differences.push(Difference { key, placed, cached, actual });
            }
        }
        Ok(comparison)
    }

    /// The rows of the first keys, as Redis should hold them. A key has no row if it is spelled otherwise than the
    /// stream would spell it, or if its type cannot hold it.
    async fn actual(&self, mut keys: &[&Parts]) -> Result<Vec<Option<Vec<u8>>>> {
        while !keys.is_empty() {
            match self.source.select_some(None, keys, false).await {
                Ok(selection) => {
                    let stored = |(row, key): (Selected, &&Parts)| {
                        let json = row.json.filter(|_| row.key == **key)?;
                        Some(keyless::stored_row(&self.cached_table.entry.definition, &json)?.into_owned())
                    };
                    return Ok(selection.rows.into_iter().zip(keys).map(stored).collect());
                }
                Err(error) if error.kind != Kind::Key => return Err(error),
                Err(_) if keys.len() == 1 => return Ok(vec![None]),
                // One bad key fails its whole query, so it is found by halving.
                Err(_) => keys = &keys[..keys.len() / 2],
            }
        }
        Ok(Vec::new())
    }

    /// Watches the first suspects and looks again. Gives the real differences, and keeps those still in doubt.
    async fn examine(&mut self) -> Result<Vec<Difference>> {
        let patience = self.cached_table.settings.max_staleness().max(LEAST_PATIENCE);
        let keys: Vec<_> = self.suspects.iter().take(MOST_MARKS).map(|(key, _)| key.clone()).collect();
        let guards = keys.iter().map(|key| self.guard(&self.row_key(key))).collect();
        let watch = self.watches.place(self.redis, guards, 2 * (patience + self.slowest_look)).await?;
        let second_look = self.look(&keys).await?;
        let differences = second_look.differences;
        let kept_watch = self.wait_for_the_stream(&differences, watch.as_bytes(), patience).await?;
        // A sweep can pass the guard before it is watched, and the row afterwards.
        let rows: Vec<_> = differences.iter().map(|difference| difference.placed.clone()).collect();
        let kept_row =
            read_each(self.redis, &rows, |at, row| row.as_ref() == Some(&differences[at].cached)).await?;

        let (examined, mut real): (Vec<_>, _) =
            (self.suspects.drain(..second_look.keys).collect(), Vec::new());
        for (at, difference) in differences.into_iter().enumerate() {
            if kept_watch[at] && kept_row[at] {
                real.push(difference);
            } else if let Some((key, lost)) = examined.iter().find(|(key, _)| *key == difference.key) {
                self.suspects.extend((lost + 1 < ROUNDS).then(|| (key.clone(), lost + 1)));
            }
        }
        Ok(real)
    }

    /// Says of each row whether it still had its watch when the stream had passed every commit made so far.
    async fn wait_for_the_stream(
        &self,
        rows: &[Difference],
        watch: &[u8],
        patience: Duration,
    ) -> Result<Vec<bool>> {
        let (token, began) = (Token::take(&self.source.database).await?, Instant::now());
        let beside =
            |row: &Difference| [self.cached_table.fresh_key_beside(&row.placed), self.guard(&row.placed)];
        let watched: Vec<_> = rows.iter().flat_map(beside).collect();
        let has_passed = |fresh: &[u8]| {
            FreshValue::parse(fresh, &self.cached_table.fresh_head)
                .is_some_and(|fresh| token.is_covered_by(&fresh))
        };
        loop {
            let values = self.redis.get_many(&watched).await?;
            let answers =
                values.as_chunks().0.iter().map(|[fresh, guard]| match guard.as_deref() == Some(watch) {
                    true => fresh.as_deref().is_some_and(has_passed).then_some(true),
                    false => Some(false),
                });
            if let Some(answers) = answers.collect() {
                return Ok(answers);
            } else if began.elapsed() > patience {
                return Err(not_served(&self.cached_table.label));
            }
            sleep(PAUSE).await;
        }
    }

    fn row_key(&self, key: &Parts) -> TaggedKey {
        match self.are_digests {
            true => hashed_keys::row_key(&self.cached_table, key, self.redis.has_tags()),
            false => self.cached_table.row_key(key, self.redis.has_tags()),
        }
    }

    fn guard(&self, row: &TaggedKey) -> TaggedKey {
        TaggedKey { key: self.cached_table.internal_keys.guard(&row.key), bucket: row.bucket }
    }
}
