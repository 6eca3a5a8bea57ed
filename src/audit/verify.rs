//! Compares all of a table's cached rows with Postgres, or a sample of them.

use std::collections::HashSet;
use std::sync::Arc;

use super::cached_keys::parts_of;
use super::compare::{Comparer, Comparison, not_served};
use super::hashed_keys;
use super::pace::Pace;
use super::pages::Pages;
use super::watches::Watches;
use crate::error::Result;
use crate::fill;
use crate::postgres::source::Source;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::Parts;
use crate::redis::connect::Redis;
use crate::redis::scan::Scan;

/// Once this many random pages bring nothing new, the rest of a sample is taken in Redis's order.
const MOST_BARREN_PAGES: usize = 10;
/// How many hashed keys are held at once. Each such batch costs a pass over the table's primary keys.
const MOST_DIGESTS: usize = 100_000;

pub(crate) struct Verifier<'a, F> {
    pub source: &'a Source,
    pub redis: &'a Redis,
    pub watches: &'a Watches,
    pub pace: Pace,
    pub repair: bool,
    /// Is given each step's comparison.
    pub report: F,
}

impl<F: FnMut(&Comparison) -> Result<()>> Verifier<'_, F> {
    /// The first pass: goes through the table's rows, and finds those that are cached wrongly.
    pub async fn rows(&mut self) -> Result<()> {
        let mut pages = Pages::default();
        while let Some(keys) = pages.next(self.source, self.pace.page_size()).await? {
            self.check(keys, |_| {}).await?;
        }
        Ok(())
    }

    /// The second pass: goes through Redis's keys, and finds those whose rows are gone.
    pub async fn keys(&mut self) -> Result<()> {
        let (table, mut scan) = (self.cached_table().await?, self.scan().await?);
        if table.has_hashed_keys() {
            return self.hashed_keys(&table, scan).await;
        }
        while let Some(page) = scan.next(self.redis).await? {
            self.check(parts_of(self.redis, &table, &page), only_without_rows).await?;
        }
        Ok(())
    }

    async fn hashed_keys(&mut self, table: &CachedTable, mut scan: Scan) -> Result<()> {
        let mut digests = Vec::new();
        loop {
            let page = scan.next(self.redis).await?;
            digests.extend(page.iter().flat_map(|page| parts_of(self.redis, table, page)));
            if page.is_none() || digests.len() >= MOST_DIGESTS {
                let all: Vec<_> = digests.iter().collect();
                let gone = hashed_keys::without_rows(self.source, table, &all, &mut self.pace).await?;
                let comparer =
                    Comparer::new(self.source, self.redis, self.watches, gone.into_iter().collect()).await?;
                self.follow(comparer.of_digests(), only_without_rows).await?;
                digests.clear();
            }
            if page.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn sample(&mut self, size: usize) -> Result<()> {
        let table = self.cached_table().await?;
        if table.has_hashed_keys() {
            return self.first_cached(&table, size).await;
        }
        let (mut random, mut ordered) = (self.scan().await?, self.scan().await?);
        let (mut seen, mut barren) = (HashSet::new(), 0);
        while seen.len() < size {
            let page = match barren {
                ..MOST_BARREN_PAGES => Some(random.anywhere(self.redis).await?),
                _ => ordered.next(self.redis).await?,
            };
            let Some(page) = page else { break };
            let mut keys = parts_of(self.redis, &table, &page);
            keys.retain(|key| seen.len() < size && seen.insert(key.clone()));
            barren += usize::from(keys.is_empty());
            self.check(keys, |_| {}).await?;
        }
        Ok(())
    }

    async fn first_cached(&mut self, table: &CachedTable, mut left: usize) -> Result<()> {
        let (mut pages, size) = (Pages::default(), self.pace.page_size());
        while left > 0
            && let Some(mut keys) =
                hashed_keys::next_cached(self.source, self.redis, table, &mut pages, size).await?
        {
            self.pace.admit(size.saturating_sub(keys.len())).await;
            keys.truncate(left);
            left -= keys.len();
            self.check(keys, |_| {}).await?;
        }
        Ok(())
    }

    async fn check(&mut self, keys: Vec<Parts>, narrow: fn(&mut Comparison)) -> Result<()> {
        self.pace.admit(keys.len()).await;
        self.follow(Comparer::new(self.source, self.redis, self.watches, keys).await?, narrow).await
    }

    async fn follow(&mut self, mut comparer: Comparer<'_>, narrow: fn(&mut Comparison)) -> Result<()> {
        while let Some(mut comparison) = comparer.next().await? {
            narrow(&mut comparison);
            if self.repair {
                let wrong = comparison.differences.iter();
                self.redis
                    .delete(&wrong.clone().map(|wrong| wrong.placed.clone()).collect::<Vec<_>>())
                    .await?;
                let existing: Vec<_> =
                    wrong.filter(|wrong| wrong.actual.is_some()).map(|wrong| &wrong.key).collect();
                fill::load(self.source, self.redis, &existing).await?;
            }
            (self.report)(&comparison)?;
        }
        Ok(())
    }

    async fn cached_table(&self) -> Result<Arc<CachedTable>> {
        let table_sql = self.source.table_sql().await?;
        table_sql.cached_table.clone().ok_or_else(|| not_served(&table_sql.table))
    }

    async fn scan(&self) -> Result<Scan> {
        Ok(Scan::new(
            self.redis,
            [self.cached_table().await?.entry.definition.shape.pattern.head()],
            self.pace.page_size(),
        ))
    }
}

/// The first pass has counted the others.
fn only_without_rows(comparison: &mut Comparison) {
    comparison.differences.retain(|difference| difference.actual.is_none());
    comparison.cached = comparison.differences.len();
}
