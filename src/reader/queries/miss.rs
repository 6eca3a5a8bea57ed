//! Asks Postgres for a query's result, and caches it if it may.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokio::time::Instant;

use super::cacheability::judge;
use super::entry::MissingEntry;
use super::manifest_copy::ManifestCopy;
use super::parameters::Parameters;
use super::run::{Inspection, Outcome, Purpose, run};
use super::statement::Statement;
use crate::error::Result;
use crate::postgres::source::counted;
use crate::reader::route::Route;
use crate::reader::servers::Servers;
use crate::reader::single_flight::Loaded;

pub(super) struct Loader {
    pub servers: Arc<Servers>,
    pub queries: AtomicU64,
    manifest: ManifestCopy,
}

impl Loader {
    pub fn new(servers: Arc<Servers>) -> Self {
        Self { servers, queries: AtomicU64::new(0), manifest: ManifestCopy::default() }
    }

    /// Finds a new statement's tables without reading them, so that even its first read can hit, or be stored.
    pub async fn plan(&self, statement: &Statement, parameters: &Parameters) -> Result<()> {
        let Ok(_planning) = statement.planning.try_lock() else {
            // If the other fails, we do not queue up to try in turn: the read itself will meet the same error.
            drop(statement.planning.lock().await);
            return Ok(());
        };
        let planned = self.run(statement, &parameters.texts()?, Purpose::Plan).await?;
        self.review(statement, planned.inspection.as_ref()).await;
        Ok(())
    }

    pub async fn load(
        &self,
        statement: &Statement,
        texts: &[Option<String>],
        missing: Option<MissingEntry>,
    ) -> Result<Loaded> {
        let now = Instant::now();
        let is_fallback = missing.is_none();
        let missing = missing.filter(|missing| statement.backoff.may_store(missing.outdated_by(), now));
        // The locks are read for each result that is stored, since a function or a partitioned table
        // can lead to other relations than it did last time.
        let purpose = match statement.uncacheable_reason {
            Some(Route::Locking) => Purpose::Lock,
            _ if missing.is_some() => Purpose::Store,
            _ if is_fallback && statement.is_judged() && statement.claim_review(now) => Purpose::Review,
            _ => Purpose::Read,
        };
        let outcome = counted(&self.queries, self.run(statement, texts, purpose).await)?;

        let route = match (missing, &outcome.inspection) {
            (Some(missing), Some(run)) if missing.cacheable.covers(&statement.sql, run) => {
                self.store(&missing, run, &outcome.json).await
            }
            (_, run) if matches!(purpose, Purpose::Store | Purpose::Review) => {
                self.review(statement, run.as_ref()).await
            }
            _ => None,
        };
        Ok(Loaded {
            json: Some(outcome.json),
            route: route.unwrap_or(Route::Miss),
            asked_at: outcome.asked_at,
        })
    }

    async fn run(
        &self,
        statement: &Statement,
        texts: &[Option<String>],
        purpose: Purpose,
    ) -> Result<Outcome> {
        let database = &self.servers.database;
        let attempt = || run(database, &statement.sql, texts, purpose);
        if purpose == Purpose::Lock {
            // It must not be tried again if it says `NOWAIT`.
            return attempt().await;
        }
        statement.gate.pass("a table of the query", database.pool.lock_patience, attempt).await
    }

    /// Gives the reason if the result is not fit to store.
    async fn store(&self, missing: &MissingEntry, run: &Inspection, json: &[u8]) -> Option<Route> {
        if json.len() as u64 > missing.cacheable.most_bytes() {
            return Some(Route::TooLarge);
        }
        // After a failover this connection may lead to another server than the one that the daemon follows.
        if run.marker.as_ref() != Some(&missing.marker) {
            return Some(Route::NotFresh);
        }
        if let Ok(connected) = self.servers.connected(missing.cacheable.is_sharded()) {
            missing.store(&connected, json).await;
        }
        None
    }

    /// Judges the statement anew, and gives the reason if it cannot be cached.
    /// `run` is `None` if the role may not read its own locks.
    async fn review(&self, statement: &Statement, run: Option<&Inspection>) -> Option<Route> {
        let manifest = self.manifest.tables(&self.servers.database).await;
        let earlier = statement.cacheability().ok();
        let judge = |run| judge(&statement.sql, run, &manifest, earlier.as_deref());
        let cacheability = run.ok_or(Route::Unmanaged).and_then(judge);
        statement.set_cacheability(cacheability.clone());
        cacheability.err()
    }
}
