//! Compares all of a table's cached rows with Postgres, or a sample of them.

use std::collections::HashSet;

use super::cached_keys::primary_keys;
use super::compare::{Comparison, compare, not_served};
use super::pace::Pace;
use super::pages::Pages;
use crate::fault::Result;
use crate::fill;
use crate::key::Parts;
use crate::postgres::source::Source;
use crate::redis::connect::Redis;
use crate::redis::scan::Scan;

/// Once this many random pages bring nothing new, the rest of a sample is taken in Redis's order.
const MOST_BARREN_PAGES: usize = 10;

pub(crate) struct Verifier<'a, F> {
    pub source: &'a Source,
    pub redis: &'a Redis,
    pub pace: Pace,
    pub repair: bool,
    /// Is given the number of rows in each page, and how they compared.
    pub report: F,
}

impl<F: FnMut(usize, &Comparison) -> Result<()>> Verifier<'_, F> {
    pub async fn all(&mut self) -> Result<()> {
        let mut pages = Pages::default();
        while let Some(keys) = pages.next(self.source, self.pace.page_size()).await? {
            let comparison = self.check(&keys, |_| true).await?;
            (self.report)(keys.len(), &comparison)?;
        }
        // Only Redis knows the keys whose rows are gone.
        let mut scan = self.scan().await?;
        while let Some(page) = scan.next(self.redis).await? {
            let keys = self.primary_keys(&page).await?;
            let ghosts = self.check(&keys, |actual| actual.is_none()).await?.differences;
            (self.report)(0, &Comparison { cached: ghosts.len(), differences: ghosts })?;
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
            let comparison = self.check(&keys, |_| true).await?;
            (self.report)(keys.len(), &comparison)?;
        }
        Ok(())
    }

    async fn check(&mut self, keys: &[Parts], counts: fn(&Option<Vec<u8>>) -> bool) -> Result<Comparison> {
        self.pace.admit(keys.len()).await;
        let mut comparison = compare(self.source, self.redis, keys).await?;
        comparison.differences.retain(|difference| counts(&difference.actual));
        if self.repair {
            let wrong = &comparison.differences;
            self.redis
                .delete(&wrong.iter().map(|difference| difference.placed.clone()).collect::<Vec<_>>())
                .await?;
            let existing: Vec<_> =
                wrong.iter().filter(|wrong| wrong.actual.is_some()).map(|wrong| &wrong.key).collect();
            for keys in existing.chunks(fill::MOST_KEYS) {
                fill::load(self.source, self.redis, keys).await?;
            }
        }
        Ok(comparison)
    }

    async fn cached_table(&self) -> Result<std::sync::Arc<crate::cached_table::CachedTable>> {
        let plan = self.source.plan().await?;
        plan.cached_table.clone().ok_or_else(|| not_served(&plan.table))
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
