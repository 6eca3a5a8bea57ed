//! The course of a read of a list: look in the process, then in Redis, and else ask Postgres.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::hit::{self, Found};
use crate::error::Result;
use crate::fill::list::{Outcome, fill};
use crate::postgres::list::Wanted;
use crate::protocol::list::List;
use crate::reader::backoff::Backoff;
use crate::reader::decode::json_array;
use crate::reader::local::Question;
use crate::reader::route::{Answer, Route};
use crate::reader::rows::hit::CachedRows;
use crate::reader::single_flight::{Loaded, Need, SingleFlight};
use crate::reader::stats::{Counters, read_span};
use crate::reader::table_source::TableSource;
use crate::reader::token::Token;

const MOST_SHAPES: usize = 256;

pub(crate) struct ListReader {
    pub(in crate::reader) table: Arc<TableSource>,
    pub(in crate::reader) counters: Counters,
    loads: SingleFlight<List>,
    /// By the hash of a list's shape, which is all of it but its values and its page.
    backoffs: Cache<u64, Arc<Backoff>>,
    hasher: RandomState,
}

impl ListReader {
    pub(in crate::reader) fn new(table: Arc<TableSource>) -> Self {
        Self {
            table,
            counters: Counters::default(),
            loads: SingleFlight::default(),
            backoffs: Cache::new(MOST_SHAPES),
            hasher: RandomState::new(),
        }
    }

    /// `decode` is given an array of rows. A cached one that it refuses is read again from Postgres.
    pub async fn read<T, E>(
        &self,
        list: &List,
        token: Option<&Token>,
        decode: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<Answer<Result<T, E>>> {
        let began = Instant::now();
        let reading = async {
            let local = self.table.servers.local.as_ref();
            let question = Question::List { table: self.table.number, list: Cow::Borrowed(list) };
            if let Some(rows) =
                local.and_then(|local| local.get(&question, token, began, |json| decode(json).ok()))
            {
                return Ok(Answer { value: Ok(rows), route: Route::Local });
            }
            self.table.find().await?;
            let found = async { hit::find(&CachedRows::of(&self.table, token)?, list).await };
            let (reason, outdated_by) = match found.await {
                Ok(Found::Hit(hit)) => match decode(&hit.json) {
                    Ok(rows) => {
                        self.backoff(list).hit();
                        if let Some((local, dependencies)) = local.zip(hit.dependencies) {
                            local.keep(&question, hit.json, dependencies);
                        }
                        return Ok(Answer { value: Ok(rows), route: Route::Hit });
                    }
                    Err(_) => (Route::Undecodable, None),
                },
                Ok(Found::Miss { outdated_by }) => (Route::Miss, outdated_by),
                Err(route) => (route, None),
            };
            let need = Need { began, has_token: token.is_some(), max_staleness: self.table.max_staleness() };
            let load = || {
                let may_store = reason == Route::Miss
                    && self.backoff(list).may_store(outdated_by.as_deref(), Instant::now());
                load(self.table.clone(), list.clone(), may_store)
            };
            // Boxed, so that a hit does not carry the state of a miss around.
            let loaded = Box::pin(self.loads.load_one(list.clone(), need, load)).await?;
            Ok(Answer { route: loaded.route_after(reason), value: decode(&loaded.json.unwrap_or_default()) })
        };
        self.counters.count(read_span!("walcache.list", table = self.table.label()), began, reading).await
    }

    fn backoff(&self, list: &List) -> Arc<Backoff> {
        let shape = self.hasher.hash_one((list.conditions.keys().collect::<Vec<_>>(), &list.order_by));
        self.backoffs.get_or_insert_with(&shape, || Ok::<_, ()>(Arc::default())).unwrap_or_default()
    }
}

async fn load(table: Arc<TableSource>, list: List, may_store: bool) -> Result<Loaded> {
    let (listed, outcome) = match table.cached().ok().filter(|_| may_store) {
        Some((_, connected)) => {
            let (listed, outcome) = fill(&table.source, &connected.redis, &list).await;
            (listed?, connected.survive(outcome))
        }
        None => (table.source.list(&list, Wanted::Rows).await?, None),
    };
    let route = if outcome == Some(Outcome::TooLarge) { Route::TooLarge } else { Route::Miss };
    Ok(Loaded { json: Some(json_array(&listed.rows)), route, asked_at: listed.asked_at })
}
