//! What the reader remembers of the statements that it has run.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::cacheability::Cacheability;
use super::text;
use crate::lock;
use crate::postgres::lock_gate::LockGate;
use crate::reader::backoff::Backoff;
use crate::reader::route::Route;

const MOST_BYTES: u64 = 16 << 20;
const OVERHEAD: usize = 512;
const TYPICAL_COUNT: usize = 1000;
/// While a statement falls back, it is judged anew this often: its tables may have joined the manifest, or changed.
const BETWEEN_VERDICTS: Duration = Duration::from_millis(500);

pub(super) struct Statement {
    pub sql: Arc<str>,
    /// Why it can never be cached, if its text shows that.
    pub uncacheable_reason: Option<Route>,
    pub backoff: Backoff,
    /// Held while its tables are first looked for.
    pub planning: tokio::sync::Mutex<()>,
    pub gate: LockGate,
    cacheability: ArcSwapOption<Cacheability>,
    review_at: Mutex<Instant>,
}

impl Statement {
    pub fn is_judged(&self) -> bool {
        self.cacheability.load().is_some()
    }

    pub fn cacheability(&self) -> Cacheability {
        self.cacheability.load().as_deref().cloned().unwrap_or(Err(Route::Unmanaged))
    }

    pub fn set_cacheability(&self, cacheability: Cacheability) {
        self.cacheability.store(Some(Arc::new(cacheability)));
    }

    /// Whether this run should look at the statement's tables again. Of many together, one is told to.
    pub fn claim_review(&self, now: Instant) -> bool {
        let mut review_at = lock(&self.review_at);
        let is_due = *review_at <= now;
        if is_due {
            *review_at = now + BETWEEN_VERDICTS;
        }
        is_due
    }
}

pub(super) struct Statements(Cache<Arc<str>, Arc<Statement>, Bytes>);

impl Default for Statements {
    fn default() -> Self {
        Self(Cache::with_weighter(TYPICAL_COUNT, MOST_BYTES, Bytes))
    }
}

impl Statements {
    pub fn get(&self, sql: &str) -> Arc<Statement> {
        self.0.get(sql).unwrap_or_else(|| {
            let statement = Arc::new(Statement {
                sql: sql.into(),
                uncacheable_reason: text::uncacheable_reason(sql),
                cacheability: ArcSwapOption::empty(),
                backoff: Backoff::default(),
                gate: LockGate::default(),
                planning: Default::default(),
                review_at: Mutex::new(Instant::now()),
            });
            let first = self.0.get_or_insert_with(&statement.sql, || Ok::<_, ()>(statement.clone()));
            first.unwrap_or(statement)
        })
    }
}

#[derive(Clone)]
struct Bytes;

impl Weighter<Arc<str>, Arc<Statement>> for Bytes {
    fn weight(&self, sql: &Arc<str>, _: &Arc<Statement>) -> u64 {
        (sql.len() + OVERHEAD) as u64
    }
}
