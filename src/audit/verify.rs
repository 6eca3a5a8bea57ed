//! Compares all of a table's cached rows with Postgres, or a sample of them.

use std::collections::HashSet;
use std::sync::Arc;

use super::cached_keys::primary_keys;
use super::compare::{Comparer, Comparison, not_served};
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
        let mut scan = self.scan().await?;
        while let Some(page) = scan.next(self.redis).await? {
            // The first pass has counted the others.
            let only_without_rows = |comparison: &mut Comparison| {
                comparison.differences.retain(|difference| difference.actual.is_none());
                comparison.cached = comparison.differences.len();
            };
            self.check(self.primary_keys(&page).await?, only_without_rows).await?;
        }
        Ok(())
    }

    pub async fn sample(&mut self, size: usize) -> Result<()> {
        let (mut random, mut ordered) = (self.scan().await?, self.scan().await?);
        let (mut seen, mut barren) = (HashSet::new(), 0);
        while seen.len() < size {
            let page = match barren {
                ..MOST_BARREN_PAGES => Some(random.anywhere(self.redis).await?),
                _ => ordered.next(self.redis).await?,
            };
            let Some(page) = page else { break };
            let mut keys = self.primary_keys(&page).await?;
            keys.retain(|key| seen.len() < size && seen.insert(key.clone()));
            barren += usize::from(keys.is_empty());
            self.check(keys, |_| {}).await?;
        }
        Ok(())
    }

    async fn check(&mut self, keys: Vec<Parts>, narrow: fn(&mut Comparison)) -> Result<()> {
        self.pace.admit(keys.len()).await;
        let mut comparer = Comparer::new(self.source, self.redis, self.watches, keys).await?;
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

    async fn primary_keys(&self, page: &[Vec<u8>]) -> Result<Vec<Parts>> {
        primary_keys(self.redis, &*self.cached_table().await?, page, usize::MAX).await
    }
}
