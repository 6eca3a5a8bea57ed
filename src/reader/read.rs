//! The course of a read: look in Redis, and load what is not there.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;
use tracing::Instrument;

use super::breaker::Link;
use super::hit::Peeked;
use super::mget_batcher::Convoys;
use super::single_flight::Flights;
use super::stats::{Counters, Route};
use super::{TableStats, Token};
use crate::cached_table::CachedTable;
use crate::fault::Result;
use crate::fill::MOST_KEYS;
use crate::key::Parts;
use crate::postgres::source::Source;
use crate::redis::connect::Redis;

/// Everything that the handles of one table share.
pub(crate) struct Reader {
    typed_label: String,
    pub(super) source: Source,
    pub(super) link: Option<Arc<Link>>,
    pub(super) flights: Flights,
    pub(super) convoys: Convoys,
    counters: Counters,
}

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    /// `None` reads by primary key.
    pub lookup: Option<&'a str>,
    pub token: Option<&'a Token>,
}

pub(crate) struct Answer<T> {
    pub row: Option<T>,
    route: Route,
}

impl<T> Answer<T> {
    pub fn is_hit(&self) -> bool {
        self.route == Route::Hit
    }
}

/// A table that may be in Redis, and a connection that has not failed.
pub(super) struct Cached<'a> {
    pub cached_table: Arc<CachedTable>,
    pub redis: Arc<Redis>,
    pub link: &'a Link,
}

impl Reader {
    pub(super) fn new(typed_label: String, source: Source, link: Option<Arc<Link>>) -> Self {
        Self {
            typed_label,
            source,
            link,
            flights: Flights::default(),
            convoys: Convoys::default(),
            counters: Counters::default(),
        }
    }

    pub fn label(&self) -> String {
        self.source
            .cached_table
            .load()
            .as_ref()
            .map_or(&self.typed_label, |cached_table| &cached_table.label)
            .clone()
    }

    pub(super) fn add_stats(&self, stats: &mut TableStats) {
        self.counters.add_to(stats);
        stats.queries += self.source.queries.load(Relaxed);
    }

    /// One answer for each key. A cached row that `decode` refuses is read again from Postgres.
    pub async fn read<T, E>(
        self: &Arc<Self>,
        request: Request<'_>,
        keys: &[Parts],
        decode: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<Vec<Answer<Result<T, E>>>> {
        use tracing::field::Empty;
        let span = tracing::debug_span!(
            "walcache.read",
            table = self.label(),
            lookup = request.lookup,
            keys = keys.len(),
            hits = Empty,
            misses = Empty,
            fallbacks = Empty,
            fallback_reason = Empty,
        );
        let began = Instant::now();
        let mut answers = Vec::with_capacity(keys.len());
        let reading = async {
            for chunk in keys.chunks(MOST_KEYS) {
                self.read_chunk(request, chunk, began, &decode, &mut answers).await?;
            }
            Ok(())
        };
        let outcome = reading.instrument(span.clone()).await;
        self.counters.record(answers.iter().map(|answer| answer.route), began.elapsed(), &span);
        outcome.map(|()| answers).inspect_err(|_| _ = self.counters.errors.fetch_add(1, Relaxed))
    }

    async fn read_chunk<T, E>(
        self: &Arc<Self>,
        request: Request<'_>,
        keys: &[Parts],
        began: Instant,
        decode: &impl Fn(&[u8]) -> Result<T, E>,
        answers: &mut Vec<Answer<Result<T, E>>>,
    ) -> Result<()> {
        let start = answers.len();
        if self.link.is_some() && self.source.cached_table.load().is_none() {
            Box::pin(self.source.plan()).await?;
        }
        answers.extend(self.peek(request, keys).await.into_iter().map(|peeked| match peeked {
            Peeked::Row(json) => Answer { row: Some(decode(&json)), route: Route::Hit },
            Peeked::Elsewhere(route) => Answer { row: None, route },
        }));
        let answers = &mut answers[start..];
        if answers.iter().all(|answer| matches!(answer.row, Some(Ok(_)))) {
            return Ok(());
        }
        // Boxed, so that a hit does not carry the state of a miss around.
        Box::pin(self.complete(request, keys, began, decode, answers)).await
    }

    async fn complete<T, E>(
        self: &Arc<Self>,
        request: Request<'_>,
        keys: &[Parts],
        began: Instant,
        decode: &impl Fn(&[u8]) -> Result<T, E>,
        answers: &mut [Answer<Result<T, E>>],
    ) -> Result<()> {
        let missing: Vec<_> = keys.iter().zip(&mut *answers).filter(|(_, answer)| !answer.is_hit()).collect();
        let may_fill = missing.iter().any(|(_, answer)| answer.route == Route::Miss);
        let wanted: Vec<_> = missing.iter().map(|(key, _)| *key).collect();
        let loaded = self.load_together(request, &wanted, began, may_fill).await?;
        for ((_, answer), loaded) in missing.into_iter().zip(loaded) {
            answer.row = loaded.json.as_deref().map(decode);
            if loaded.from_cache {
                answer.route = Route::Hit;
            }
        }

        let refused = |answer: &Answer<_>| answer.is_hit() && matches!(answer.row, Some(Err(_)));
        let again: Vec<_> = keys.iter().zip(answers).filter(|(_, answer)| refused(answer)).collect();
        if !again.is_empty() {
            let wanted: Vec<_> = again.iter().map(|(key, _)| *key).collect();
            let selection = self.source.select(request.lookup, &wanted).await?;
            for ((_, answer), selected) in again.into_iter().zip(selection.rows) {
                *answer = Answer { row: selected.json.as_deref().map(decode), route: Route::Undecodable };
            }
        }
        Ok(())
    }

    /// The error says why the read must do without Redis.
    pub(super) fn cached(&self) -> Result<Cached<'_>, Route> {
        let link = self.link.as_deref().ok_or(Route::Unmanaged)?;
        let cached_table = self.source.cached_table.load_full().ok_or(Route::Unmanaged)?;
        Ok(Cached { cached_table, redis: link.redis().ok_or(Route::RedisDown)?, link })
    }
}

impl Cached<'_> {
    /// Turns a fault of Redis into a reason to ask Postgres.
    pub fn survive<T>(&self, result: Result<T>) -> Option<T> {
        result.inspect_err(|fault| self.link.report(&self.redis, fault)).ok()
    }
}
