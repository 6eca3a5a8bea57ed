use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::outcome::Outcome;
use super::route::Route;
use crate::error::Result;

const BOUNDS_MICROS: [u64; 14] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    5_000_000,
];

/// A snapshot of a [`Cache`](crate::Cache)'s counters, which start at zero and only grow.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Reads of rows, by table as keys spell it.
    pub tables: BTreeMap<String, TableStats>,
    /// Reads of lists, for each table that has had one.
    pub lists: BTreeMap<String, TableStats>,
    /// All calls of [`Cache::query`](crate::Cache::query).
    pub queries: TableStats,
}

/// Each key, list or query that is asked for counts as one hit, miss or fallback.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TableStats {
    /// Reads that the cache answered. That a row does not exist is an answer too.
    pub hits: u64,
    /// Those of the hits that were answered in the process, without Redis.
    pub local_hits: u64,
    /// Reads of what was not cached.
    pub misses: u64,
    /// Reads for which the cache could not be used.
    pub fallbacks: Fallbacks,
    /// Queries sent to Postgres. Concurrent and batched misses share one.
    pub queries: u64,
    /// Calls that failed, other than on decoding a row.
    pub errors: u64,
    /// How long the calls took, whatever their number of keys.
    pub latency: Latency,
}

/// Reads that went to Postgres for another reason than a miss.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Fallbacks {
    /// Redis did not answer, or answered with an error.
    pub redis_down: u64,
    /// No daemon kept the table fresh: it is down or behind, or the table is suspended or paused.
    pub not_fresh: u64,
    /// The cache had not reached the read's token.
    pub token: u64,
    /// Postgres did not give the position that an exact read needs.
    pub no_token: u64,
    /// The table or lookup, or a table of the query, is not in the daemon's configuration.
    pub unmanaged: u64,
    /// The cached row did not fit the type that it was read into.
    pub undecodable: u64,
    /// The result of the list or query is over `max_row_size`.
    pub too_large: u64,
    /// The query reads no table.
    pub no_table: u64,
    /// The role lacks a privilege or a policy applies to it, or a lookup is on a table with `hash_key`.
    pub restricted: u64,
    /// The query locks rows.
    pub locking: u64,
    /// The query depends on the clock, `random()`, a setting or the like.
    pub volatile: u64,
    /// The statement has something that the daemon does not know to be safe.
    pub unsupported: u64,
    /// The daemon has not planned the statement yet.
    pub no_plan: u64,
    /// The statement's results have kept going unread.
    pub backed_off: u64,
    /// The session has settings under which no statement is cached.
    pub session: u64,
}

/// A histogram of durations.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Latency {
    /// How many calls there were.
    pub count: u64,
    /// Their durations added up.
    pub total: Duration,
    /// For each bound, how many took no longer than that.
    pub buckets: BTreeMap<Duration, u64>,
}

impl TableStats {
    /// The fallbacks that only lists and queries have come last.
    pub(super) fn by_route(&mut self) -> [(Route, &mut u64); Route::Session as usize + 1] {
        [
            (Route::Local, &mut self.local_hits),
            (Route::Hit, &mut self.hits),
            (Route::Miss, &mut self.misses),
            (Route::RedisDown, &mut self.fallbacks.redis_down),
            (Route::NotFresh, &mut self.fallbacks.not_fresh),
            (Route::Token, &mut self.fallbacks.token),
            (Route::NoToken, &mut self.fallbacks.no_token),
            (Route::Unmanaged, &mut self.fallbacks.unmanaged),
            (Route::Undecodable, &mut self.fallbacks.undecodable),
            (Route::Restricted, &mut self.fallbacks.restricted),
            (Route::TooLarge, &mut self.fallbacks.too_large),
            (Route::NoTable, &mut self.fallbacks.no_table),
            (Route::Locking, &mut self.fallbacks.locking),
            (Route::Volatile, &mut self.fallbacks.volatile),
            (Route::Unsupported, &mut self.fallbacks.unsupported),
            (Route::NoPlan, &mut self.fallbacks.no_plan),
            (Route::BackedOff, &mut self.fallbacks.backed_off),
            (Route::Session, &mut self.fallbacks.session),
        ]
    }
}

/// The span of one call, with room for what [`Counters::record`] adds.
macro_rules! read_span {
    ($name:literal $(, $field:ident = $value:expr)*) => {
        tracing::debug_span!(
            $name,
            $($field = $value,)*
            hits = tracing::field::Empty,
            misses = tracing::field::Empty,
            fallbacks = tracing::field::Empty,
            fallback_reason = tracing::field::Empty,
        )
    };
}
pub(super) use read_span;

#[derive(Default)]
pub(super) struct Counters {
    routes: [AtomicU64; Route::COUNT],
    /// One more than the bounds, for calls beyond the last.
    calls: [AtomicU64; BOUNDS_MICROS.len() + 1],
    /// In tenths of a microsecond, since a hit in the process takes less than a whole one.
    time: AtomicU64,
    errors: AtomicU64,
}

impl Counters {
    /// Counts one call.
    pub fn record(&self, routes: impl Iterator<Item = Route> + Clone, began: Instant, span: &Span) {
        for route in routes.clone() {
            self.routes[route as usize].fetch_add(1, Relaxed);
        }
        let tenths = began.elapsed().as_nanos() as u64 / 100;
        self.calls[BOUNDS_MICROS.partition_point(|&bound| bound < tenths / 10)].fetch_add(1, Relaxed);
        self.time.fetch_add(tenths, Relaxed);
        if !span.is_disabled() {
            let mut reasons = routes.clone().filter_map(Route::fallback_reason);
            span.record("hits", routes.clone().filter(|route| route.is_hit()).count());
            span.record("misses", routes.filter(|route| route.is_miss()).count());
            span.record("fallbacks", reasons.clone().count());
            span.record("fallback_reason", reasons.next());
        }
    }

    /// Runs and counts a call that has one answer.
    pub async fn count<T>(
        &self,
        span: Span,
        began: Instant,
        read: impl Future<Output = Result<(T, Outcome)>>,
    ) -> Result<(T, Outcome)> {
        let answer = read.instrument(span.clone()).await;
        self.record(answer.iter().map(|(_, outcome)| outcome.route), began, &span);
        answer.inspect_err(|_| self.record_error())
    }

    pub fn record_error(&self) {
        self.errors.fetch_add(1, Relaxed);
    }

    pub fn is_unused(&self) -> bool {
        self.calls.iter().all(|calls| calls.load(Relaxed) == 0)
    }

    pub fn add_to(&self, stats: &mut TableStats, queries: &AtomicU64) {
        let local_before = stats.local_hits;
        for (route, count) in stats.by_route() {
            *count += self.routes[route as usize].load(Relaxed);
        }
        stats.misses += self.routes[Route::Outdated as usize].load(Relaxed);
        stats.hits += stats.local_hits - local_before;
        stats.queries += queries.load(Relaxed);
        stats.errors += self.errors.load(Relaxed);
        let mut calls = 0;
        for (number, bucket) in self.calls.iter().enumerate() {
            calls += bucket.load(Relaxed);
            if let Some(&bound) = BOUNDS_MICROS.get(number) {
                *stats.latency.buckets.entry(Duration::from_micros(bound)).or_default() += calls;
            }
        }
        stats.latency.count += calls;
        stats.latency.total += Duration::from_nanos(self.time.load(Relaxed)) * 100;
    }
}
