//! Answers the reads that missed, and caches what it may.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Token;
use super::read::{Cached, Reader, Request};
use crate::fault::Result;
use crate::fill::{self, Claim, Leases};
use crate::key::Parts;
use crate::postgres::source::Selection;

/// The wait before each try for a lease. If another process holds it all that time, we query too.
const PAUSES_MS: [u64; 9] = [0, 1, 2, 4, 8, 15, 20, 25, 25];

#[derive(Clone)]
pub(super) struct Loaded {
    pub json: Option<Vec<u8>>,
    pub from_cache: bool,
    /// When the server that answered was asked.
    pub asked_at: Instant,
}

impl Reader {
    pub(super) async fn load(
        &self,
        request: Request<'_>,
        keys: &[&Parts],
        may_fill: bool,
    ) -> Result<Vec<Loaded>> {
        let mut loaded = vec![None; keys.len()];
        let cached = self.cached().ok().filter(|_| may_fill);
        if let (Some(cached), None) = (&cached, request.lookup) {
            self.load_under_lease(cached, keys, request.token, &mut loaded).await?;
        }
        let (positions, rest) = unanswered(keys, &loaded);
        if !rest.is_empty() {
            let selection = self.source.select(request.lookup, &rest).await?;
            if let (Some(_), Some(lookup)) = (&cached, request.lookup) {
                self.cache_lookup(lookup, &rest, &selection).await;
            }
            answer(selection, positions, &mut loaded);
        }
        Ok(loaded.into_iter().flatten().collect())
    }

    /// Leaves unanswered what Redis fails on, and what another process takes too long over.
    async fn load_under_lease(
        &self,
        cached: &Cached<'_>,
        keys: &[&Parts],
        token: Option<&Token>,
        loaded: &mut [Option<Loaded>],
    ) -> Result<()> {
        for pause in PAUSES_MS {
            if pause > 0 {
                sleep(Duration::from_millis(pause)).await;
            }
            let (positions, wanted) = unanswered(keys, loaded);
            let asked_at = Instant::now();
            let taken = Leases::take(&cached.redis, &cached.cached_table, &wanted, true).await;
            let Some(leases) = cached.survive(taken) else { break };
            let mut to_query = Vec::new();
            for (number, claim) in leases.claims.iter().enumerate() {
                let json = match claim {
                    Claim::Taken => continue,
                    Claim::Absent(fresh) if cached.vouches(fresh, token).is_ok() => None,
                    Claim::Cached(fresh, row) if cached.vouches(fresh, token).is_ok() => Some(row.clone()),
                    _ => {
                        to_query.push(number);
                        continue;
                    }
                };
                loaded[positions[number]] = Some(Loaded { json, from_cache: true, asked_at });
            }
            if !to_query.is_empty() {
                let (selection, stored) = leases.fill(&self.source, &to_query).await;
                cached.survive(stored);
                answer(selection?, to_query.iter().map(|&number| positions[number]), loaded);
            }
            if !leases.claims.contains(&Claim::Taken) {
                break;
            }
        }
        Ok(())
    }

    /// The index query held no lease, so the rows that it found are cached by a fill of their own.
    async fn cache_lookup(&self, lookup: &str, values: &[&Parts], selection: &Selection) {
        let (Ok(mut cached), Some(cached_table)) = (self.cached(), &selection.plan.cached_table) else {
            return;
        };
        cached.cached_table = cached_table.clone();
        if selection.plan.is_listed_layout {
            let keys = cached.remember(lookup, values, selection).await;
            cached.survive(fill::load(&self.source, &cached.redis, &keys).await);
        }
    }
}

fn unanswered<'k>(keys: &[&'k Parts], loaded: &[Option<Loaded>]) -> (Vec<usize>, Vec<&'k Parts>) {
    keys.iter().copied().enumerate().filter(|&(position, _)| loaded[position].is_none()).unzip()
}

fn answer(selection: Selection, positions: impl IntoIterator<Item = usize>, loaded: &mut [Option<Loaded>]) {
    for (position, row) in positions.into_iter().zip(selection.rows) {
        loaded[position] = Some(Loaded { json: row.json, from_cache: false, asked_at: selection.asked_at });
    }
}
