//! Carries out what the statement cache says, for lists and queries alike.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;
use tracing::Instrument;

use super::trip::Trip;
use crate::error::{Kind, Result};
use crate::postgres::lock_gate::LockGate;
use crate::reader::consistency::Consistency;
use crate::reader::outcome::Outcome;
use crate::reader::route::Route;
use crate::reader::servers::Servers;
use crate::reader::single_flight::{Loaded, Need, SingleFlight, cut_short};
use crate::reader::statements::{
    Lookup, Parameters, Pass, Read, Session, SessionQuestion, Statement, StatementCache, Ticket,
};

const MOST_BYTES: u64 = 16 << 20;
/// A statement keeps what the cache knows of its text alive.
const OVERHEAD: usize = 6 << 10;
const TYPICAL_COUNT: usize = 1000;
/// One for the first answer, and one for a catalog epoch that begins meanwhile.
const MOST_SESSION_QUESTIONS: usize = 2;

pub(in crate::reader) struct Runner {
    pub servers: Arc<Servers>,
    pub cache: StatementCache,
    /// The pool's connections are set up alike, so one answer serves for hits. A miss checks its own connection's.
    session: Arc<ArcSwapOption<Session>>,
    /// By epoch.
    session_questions: SingleFlight<String>,
    /// Reads that leave the cache out, by statement and key.
    fallbacks: SingleFlight<(Arc<str>, Vec<u8>)>,
    by_sql: Cache<Arc<str>, Arc<Sql>, Size>,
}

pub(super) struct Sql {
    pub text: Arc<str>,
    statement: Option<Statement>,
    pub gate: LockGate,
    /// It has been seen to lock rows.
    pub locks_rows: AtomicBool,
}

/// One call.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub sql: &'a Sql,
    pub key: &'a [u8],
    pub parameters: &'a (dyn Parameters + Sync),
    pub consistency: &'a Consistency,
    pub began: Instant,
    /// It is known to depend on rows alone, even with no plan.
    pub is_harmless: bool,
}

impl Runner {
    pub fn new(servers: Arc<Servers>, cache: StatementCache) -> Self {
        Self {
            servers,
            cache,
            session: Arc::default(),
            session_questions: SingleFlight::default(),
            fallbacks: SingleFlight::default(),
            by_sql: Cache::with_weighter(TYPICAL_COUNT, MOST_BYTES, Size),
        }
    }

    pub(super) fn sql(&self, text: &str) -> Arc<Sql> {
        self.by_sql.get(text).unwrap_or_else(|| {
            let (statement, gate, locks_rows) =
                (Statement::new(text), LockGate::default(), AtomicBool::new(false));
            let sql = Arc::new(Sql { text: text.into(), statement, gate, locks_rows });
            self.by_sql.get_or_insert_with(&sql.text, || Ok::<_, ()>(sql.clone())).unwrap_or(sql)
        })
    }

    /// `decode` is given an array of objects. A cached one that it refuses is read again from Postgres.
    /// What `load` gives runs as a task, so that it fills the cache even if its caller gives up.
    pub(super) async fn read<T, E, F>(
        &self,
        call: Call<'_>,
        decode: impl Fn(&[u8]) -> Result<T, E>,
        load: impl Fn(Trip) -> F,
    ) -> Result<(Result<T, E>, Outcome)>
    where
        F: Future<Output = Result<Loaded>> + Send + 'static,
    {
        let Some(statement) = &call.sql.statement else {
            return Box::pin(self.fall_back(call, Err(Route::Unsupported), decode, load)).await;
        };
        let (mut session, mut questions) = (self.session.load_full(), 0);
        let freshness = call.consistency.for_statement(&self.servers, call.began);
        let pass = loop {
            let Call { key, parameters, began: arrived, .. } = call;
            let read = Read {
                statement,
                session: session.as_deref(),
                key,
                parameters,
                arrived,
                freshness,
                may_join: true,
            };
            match self.cache.lookup(read).await {
                Lookup::Hit(hit) => match decode(&hit.result) {
                    Err(_) if hit.route.is_hit() => break Err(Route::Undecodable),
                    rows => return Ok((rows, hit.route.into())),
                },
                Lookup::Miss(ticket) => {
                    let detail = ticket.outdated_by().map(|table| format!("a row of {table} has changed"));
                    let route = ticket.route();
                    let trip = self.trip(true, session.map(|session| (ticket, session)));
                    let loaded =
                        tokio::spawn(load(trip).in_current_span()).await.map_err(|_| cut_short())??;
                    let outcome = Outcome {
                        route: loaded.route_after(route),
                        detail: detail.filter(|_| loaded.route.is_miss()),
                    };
                    return Ok((decode(&loaded.json.unwrap_or_default()), outcome));
                }
                Lookup::NeedSession(_) if questions == MOST_SESSION_QUESTIONS => break Err(Route::NotFresh),
                Lookup::NeedSession(question) => {
                    session = Some(Box::pin(self.ask_session(question, call.began)).await?);
                    questions += 1;
                }
                Lookup::Pass(pass) => break Ok(pass),
            }
        };
        Box::pin(self.fall_back(call, pass, decode, load)).await
    }

    async fn fall_back<T, E, F>(
        &self,
        call: Call<'_>,
        pass: Result<Pass, Route>,
        decode: impl Fn(&[u8]) -> Result<T, E>,
        load: impl Fn(Trip) -> F,
    ) -> Result<(Result<T, E>, Outcome)>
    where
        F: Future<Output = Result<Loaded>> + Send + 'static,
    {
        let outcome = pass
            .as_ref()
            .map_or_else(|&route| route.into(), |it| Outcome { route: it.route, detail: it.detail() });
        let is_harmless = call.is_harmless || pass.as_ref().is_ok_and(|pass| pass.is_planned);
        let load = || load(self.trip(is_harmless, None));
        let loaded = if is_harmless && !matches!(outcome.route, Route::Volatile | Route::Token) {
            let need = Need { began: call.began, has_token: true, max_staleness: Duration::ZERO };
            self.fallbacks.load_one((call.sql.text.clone(), call.key.to_vec()), need, load).await?
        } else {
            load().await?
        };
        if let Ok(pass) = pass {
            pass.finish(loaded.asked_at.elapsed());
        }
        Ok((decode(&loaded.json.unwrap_or_default()), outcome))
    }

    fn trip(&self, is_harmless: bool, ticket: Option<(Ticket, Arc<Session>)>) -> Trip {
        Trip { servers: self.servers.clone(), session: self.session.clone(), is_harmless, ticket }
    }

    async fn ask_session(&self, question: SessionQuestion, began: Instant) -> Result<Arc<Session>> {
        let ask = || {
            let (servers, question) = (self.servers.clone(), question.clone());
            async move {
                let (asked_at, epoch) = (Instant::now(), question.epoch().to_string());
                let json = match servers.database.pool.describe(question.sql(), &epoch).await {
                    // The statement would only wait as long again to fail in the same way.
                    Err(error) if error.code.is_none() || error.kind == Kind::Overloaded => {
                        return Err(error);
                    }
                    answer => answer.ok().map(|json| json.as_bytes().to_vec()),
                };
                Ok(Loaded { json, route: Route::Miss, asked_at })
            }
        };
        // Any answer that was asked for under this epoch will do.
        let need = Need { began, has_token: false, max_staleness: Duration::from_secs(3600) };
        let json = self.session_questions.load_one(question.epoch().to_string(), need, ask).await?.json;
        let session = Arc::new(question.answer(json.as_deref().and_then(|json| str::from_utf8(json).ok())));
        self.session.store(Some(session.clone()));
        Ok(session)
    }
}

#[derive(Clone)]
struct Size;

impl Weighter<Arc<str>, Arc<Sql>> for Size {
    fn weight(&self, text: &Arc<str>, _: &Arc<Sql>) -> u64 {
        (3 * text.len() + OVERHEAD) as u64
    }
}
