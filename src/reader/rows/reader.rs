//! The course of a read of rows: look in the process, then in Redis, and load what is in neither.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::{Instrument, Level, Span};

use super::hit::{CachedRows, Found};
use super::mget_batcher::MgetBatcher;
use super::miss;
use crate::error::Result;
use crate::fill::MOST_KEYS;
use crate::protocol::key::{Parts, check_size};
use crate::reader::decode::is_row;
use crate::reader::local::Question;
use crate::reader::route::{Answer, Route};
use crate::reader::single_flight::{Need, SingleFlight};
use crate::reader::stats::{Counters, read_span};
use crate::reader::table_source::TableSource;
use crate::reader::token::Token;

pub(crate) struct RowReader {
    pub(in crate::reader) table: Arc<TableSource>,
    pub(in crate::reader) counters: Counters,
    batcher: MgetBatcher,
    /// By lookup and key.
    loads: SingleFlight<(Option<String>, Parts)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    /// `None` reads by primary key.
    pub lookup: Option<&'a str>,
    pub token: Option<&'a Token>,
}

/// `None` if the row does not exist.
type Row<T, E> = Answer<Option<Result<T, E>>>;

impl RowReader {
    pub(in crate::reader) fn new(table: Arc<TableSource>) -> Self {
        let batcher = MgetBatcher::new(table.clone());
        Self { table, counters: Counters::default(), batcher, loads: SingleFlight::default() }
    }

    /// A shortcut past [`read`](Self::read) for one row that is kept in the process. It allocates nothing.
    pub fn read_local<T>(
        &self,
        request: Request<'_>,
        key: &[String],
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Option<T> {
        let local = self.table.servers.local.as_ref().filter(|_| !tracing::span_enabled!(Level::DEBUG))?;
        let began = Instant::now();
        let row = local.get(&self.question(request, key), request.token, began, decode)?;
        self.counters.record([Route::Local].into_iter(), began, &Span::none());
        Some(row)
    }

    /// One answer for each key. A cached row that `decode` refuses is read again from Postgres.
    pub async fn read<T, E>(
        &self,
        request: Request<'_>,
        keys: &[Parts],
        decode: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<Vec<Row<T, E>>> {
        let span = read_span!(
            "walcache.read",
            table = self.table.label(),
            lookup = request.lookup,
            keys = keys.len()
        );
        let began = Instant::now();
        let mut answers = Vec::with_capacity(keys.len());
        let reading = async {
            keys.iter().try_for_each(check_size)?;
            for chunk in keys.chunks(MOST_KEYS) {
                self.table.find().await?;
                let start = answers.len();
                answers.extend(chunk.iter().map(|key| self.local_answer(request, key, began, &decode)));
                let answers = &mut answers[start..];
                self.answer_from_redis(request, chunk, &decode, answers).await;
                if !answers.iter().all(|answer| matches!(answer.value, Some(Ok(_)))) {
                    // Boxed, so that a hit does not carry the state of a miss around.
                    Box::pin(self.answer_the_rest(request, chunk, began, &decode, answers)).await?;
                }
            }
            Ok(())
        };
        let outcome = reading.instrument(span.clone()).await;
        self.counters.record(answers.iter().map(|answer| answer.route), began, &span);
        outcome.map(|()| answers).inspect_err(|_| self.counters.record_error())
    }

    fn question<'a>(&self, request: Request<'a>, key: &'a [String]) -> Question<'a> {
        Question { table: self.table.number, lookup: request.lookup.map(Into::into), key: key.into() }
    }

    fn local_answer<T, E>(
        &self,
        request: Request<'_>,
        key: &[String],
        began: Instant,
        decode: &impl Fn(&[u8]) -> Result<T, E>,
    ) -> Row<T, E> {
        let local = self.table.servers.local.as_ref();
        let decode = |json: &[u8]| decode(json).ok();
        match local.and_then(|local| local.get(&self.question(request, key), request.token, began, decode)) {
            Some(row) => Answer { value: Some(Ok(row)), route: Route::Local },
            None => Answer { value: None, route: Route::Miss },
        }
    }

    async fn answer_from_redis<T, E>(
        &self,
        request: Request<'_>,
        keys: &[Parts],
        decode: &impl Fn(&[u8]) -> Result<T, E>,
        answers: &mut [Row<T, E>],
    ) {
        let wanted = keys_where(keys, answers, |answer| !answer.is_hit());
        let found = self.find(request, &wanted).await;
        for ((answer, key), found) in
            answers.iter_mut().filter(|answer| !answer.is_hit()).zip(wanted).zip(found)
        {
            let hit = match found {
                Ok(hit) => hit,
                Err(route) => {
                    answer.route = route;
                    continue;
                }
            };
            let row = decode(&hit.json);
            match (&row, &self.table.servers.local, hit.dependencies) {
                // Another program has written to the key. A row that decodes needs no second parse to show that it is one.
                _ if !hit.json.starts_with(b"{") || row.is_err() && !is_row(&hit.json) => continue,
                (Ok(_), Some(local), Some(dependencies)) => {
                    local.keep(&self.question(request, key), hit.json, dependencies)
                }
                _ => {}
            }
            *answer = Answer { value: Some(row), route: Route::Hit };
        }
    }

    async fn find(&self, request: Request<'_>, keys: &[&Parts]) -> Vec<Found> {
        let rows = match CachedRows::of(&self.table, request.token) {
            Ok(rows) if !keys.is_empty() => rows,
            other => return vec![Err(other.err().unwrap_or(Route::Miss)); keys.len()],
        };
        match (request.lookup, keys) {
            (Some(lookup), _) => Box::pin(rows.by_lookup(lookup, keys)).await,
            (None, [key]) if request.token.is_none() && !rows.connected.redis.has_tags() => {
                self.batcher.find(&rows, key).await
            }
            (None, _) => rows.by_primary_key(keys).await,
        }
    }

    async fn answer_the_rest<T, E>(
        &self,
        request: Request<'_>,
        keys: &[Parts],
        began: Instant,
        decode: &impl Fn(&[u8]) -> Result<T, E>,
        answers: &mut [Row<T, E>],
    ) -> Result<()> {
        let may_fill = answers.iter().any(|answer| answer.route == Route::Miss);
        let lookup = request.lookup.map(str::to_owned);
        let missing = keys_where(keys, answers, |answer| !answer.is_hit());
        let questions: Vec<_> = missing.into_iter().map(|key| (lookup.clone(), key.clone())).collect();
        let need =
            Need { began, has_token: request.token.is_some(), max_staleness: self.table.max_staleness() };
        let load = |questions: Vec<(_, Parts)>| {
            let (table, lookup, token) = (self.table.clone(), lookup.clone(), request.token.cloned());
            async move {
                let keys: Vec<_> = questions.iter().map(|(_, key)| key).collect();
                miss::load(&table, lookup.as_deref(), &keys, token.as_ref(), may_fill).await
            }
        };
        let loaded = self.loads.load(&questions, need, load).await?;
        for (answer, loaded) in answers.iter_mut().filter(|answer| !answer.is_hit()).zip(loaded) {
            *answer =
                Answer { value: loaded.json.as_deref().map(decode), route: loaded.route_after(answer.route) };
        }

        let is_refused = |answer: &Row<T, E>| answer.is_hit() && matches!(answer.value, Some(Err(_)));
        let refused = keys_where(keys, answers, is_refused);
        if !refused.is_empty() {
            let selection = self.table.source.select(request.lookup, &refused).await?;
            for (answer, row) in answers.iter_mut().filter(|answer| is_refused(answer)).zip(selection.rows) {
                *answer = Answer { value: row.json.as_deref().map(decode), route: Route::Undecodable };
            }
        }
        Ok(())
    }
}

fn keys_where<'k, A>(keys: &'k [Parts], answers: &[A], wanted: impl Fn(&A) -> bool) -> Vec<&'k Parts> {
    keys.iter().zip(answers).filter(|(_, answer)| wanted(answer)).map(|(key, _)| key).collect()
}
