//! The course of a query: look in the process, then in Redis, and else ask Postgres.

use std::sync::Arc;

use tokio::time::Instant;

use super::entry::{self, Found, MissingEntry};
use super::miss::Loader;
use super::parameters::Parameters;
use super::statement::{Statement, Statements};
use super::text::names_relative_time;
use crate::error::Result;
use crate::reader::local::Question;
use crate::reader::route::{Answer, Route};
use crate::reader::servers::Servers;
use crate::reader::single_flight::{Loaded, Need, SingleFlight};
use crate::reader::stats::{Counters, TableStats, read_span};
use crate::reader::token::Token;

pub(crate) struct QueryReader {
    loader: Arc<Loader>,
    counters: Counters,
    statements: Statements,
    loads: SingleFlight<(Arc<str>, Parameters)>,
}

/// One call.
#[derive(Clone, Copy)]
struct Request<'a> {
    statement: &'a Arc<Statement>,
    parameters: &'a Parameters,
    token: Option<&'a Token>,
    began: Instant,
}

impl QueryReader {
    pub(in crate::reader) fn new(servers: Arc<Servers>) -> Self {
        Self {
            loader: Arc::new(Loader::new(servers)),
            counters: Counters::default(),
            statements: Statements::default(),
            loads: SingleFlight::default(),
        }
    }

    pub(in crate::reader) fn add_stats(&self, stats: &mut TableStats) {
        self.counters.add_to(stats, &self.loader.queries);
    }

    /// `decode` is given an array of objects. A cached one that it refuses is read again from Postgres.
    pub async fn read<T, E>(
        &self,
        sql: &str,
        parameters: &Parameters,
        token: Option<&Token>,
        decode: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<Answer<Result<T, E>>> {
        let began = Instant::now();
        let reading = async {
            let local = self.loader.servers.local.as_ref();
            let question = Question::Query { sql: sql.into(), parameters: parameters.json().into() };
            if let Some(rows) =
                local.and_then(|local| local.get(&question, token, began, |json| decode(json).ok()))
            {
                return Ok(Answer { value: Ok(rows), route: Route::Local });
            }
            let statement = self.statements.get(sql);
            let request = Request { statement: &statement, parameters, token, began };
            let missing = match self.find(request).await? {
                Ok(Found::Hit(hit)) => match decode(&hit.json) {
                    Ok(rows) => {
                        statement.backoff.hit();
                        if let Some((local, dependencies)) = local.zip(hit.dependencies) {
                            local.keep(&question, hit.json, dependencies);
                        }
                        return Ok(Answer { value: Ok(rows), route: Route::Hit });
                    }
                    Err(_) => Err(Route::Undecodable),
                },
                Ok(Found::Miss(missing)) => Ok(missing),
                Err(route) => Err(route),
            };
            // Boxed, so that a hit does not carry the state of a miss around.
            let loaded = Box::pin(self.load(request, missing)).await?;
            Ok(Answer { value: decode(&loaded.json.unwrap_or_default()), route: loaded.route })
        };
        self.counters.count(read_span!("walcache.query"), began, reading).await
    }

    async fn find(&self, request: Request<'_>) -> Result<Result<Found, Route>> {
        let Request { statement, parameters, token, .. } = request;
        let servers = &self.loader.servers;
        if let Some(route) = statement.uncacheable_reason.or_else(|| servers.connected(false).err()) {
            return Ok(Err(route));
        }
        if !statement.is_judged() {
            Box::pin(self.loader.plan(statement, parameters)).await?;
        }
        let find = async {
            let cacheable = statement.cacheability()?;
            entry::find(&servers.connected(cacheable.is_sharded())?, &cacheable, parameters, token).await
        };
        Ok(find.await)
    }

    /// The answer's route is how the whole read counts.
    async fn load(&self, request: Request<'_>, mut missing: Result<MissingEntry, Route>) -> Result<Loaded> {
        let Request { statement, parameters, token, began } = request;
        let texts = Arc::new(parameters.texts()?);
        let cacheability = statement.cacheability();
        if cacheability.is_ok() && texts.iter().flatten().any(|text| names_relative_time(text)) {
            missing = Err(Route::Volatile);
        }
        let reason = missing.as_ref().err().copied().unwrap_or(Route::Miss);
        let load = || {
            let (loader, statement, texts) = (self.loader.clone(), statement.clone(), texts.clone());
            let missing = missing.clone().ok();
            async move { loader.load(&statement, &texts, missing).await }
        };
        let loaded = match cacheability {
            // Only what could be cached may be shared, since only that has a bound.
            Ok(cacheable) if reason != Route::Volatile => {
                let need =
                    Need { began, has_token: token.is_some(), max_staleness: cacheable.max_staleness() };
                self.loads.load_one((statement.sql.clone(), parameters.clone()), need, load).await?
            }
            _ => load().await?,
        };
        Ok(Loaded { route: loaded.route_after(reason), ..loaded })
    }
}
