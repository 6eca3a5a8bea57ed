//! A lookup's first steps: the session and the plan.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::change_sets::ChangeSets;
use super::flights::Flights;
use super::fresh_keys::FreshKeys;
use super::hit::Planned;
use super::installation::Keyspace;
use super::lookup::{Lookup, Pass, Read};
use super::outbox::Outbox;
use super::plans::KnownPlan;
use super::session::{Epoch, Session, SessionQuestion, Standing};
use super::statement::{Statement, StatementState, States};
use super::store::{EntryName, Store};
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::Manifest;
use crate::protocol::name::quote;
use crate::protocol::want;
use crate::reader::route::Route;
use crate::reader::servers::Servers;

#[derive(Clone)]
pub(crate) struct StatementCache(Arc<Shared>);

pub(super) struct Shared {
    /// Keeps the entries of readers with different forms of result apart.
    pub kind: &'static str,
    pub keyspace: Keyspace,
    pub store: Store,
    pub flights: Flights,
    pub fresh_keys: FreshKeys,
    pub change_sets: ChangeSets,
    pub outbox: Outbox,
    /// The position after which a probe was last asked for, and when.
    pub probe_wanted: Mutex<Option<(Lsn, Instant)>>,
    pub read_set_sql: Arc<str>,
    session_sql: Arc<str>,
    states: States,
    redis_timeout: Duration,
}

impl StatementCache {
    pub(in crate::reader) fn start(
        servers: Arc<Servers>,
        manifest: Option<&Manifest>,
        kind: &'static str,
        store_bytes: usize,
    ) -> Self {
        let schema = quote(servers.database.schema.as_deref().unwrap_or_default());
        let redis_timeout = servers.breaker.as_ref().map(|breaker| breaker.timeout).unwrap_or_default();
        let keyspace = Keyspace::start(servers, manifest);
        // A question may find a batch under way before its own.
        let patience = 2 * redis_timeout;
        Self(Arc::new(Shared {
            kind,
            store: Store::new(store_bytes),
            flights: Flights::default(),
            fresh_keys: FreshKeys::start(keyspace.clone(), patience),
            change_sets: ChangeSets::start(keyspace.clone(), patience),
            outbox: Outbox::start(keyspace.clone()),
            keyspace,
            probe_wanted: Mutex::default(),
            read_set_sql: format!(
                "SELECT {schema}.read_set($1::pg_catalog.text, $2::pg_catalog.text, $3::pg_catalog.text)"
            )
            .into(),
            session_sql: format!("SELECT {schema}.session()").into(),
            states: States::default(),
            redis_timeout,
        }))
    }

    /// The future may be dropped at any point.
    pub async fn lookup(&self, read: Read<'_>) -> Lookup {
        if read.statement.text().len() > want::LARGEST {
            return uncounted(Route::TooLarge);
        }
        let shared = &self.0;
        let epoch = shared.fresh_keys.last_epoch();
        let standing =
            read.session.zip(epoch.as_ref()).map(|(it, epoch)| (it, it.standing(epoch, read.arrived)));
        drop(epoch);
        let session = match standing {
            Some((session, Standing::Holds | Standing::Hint)) => session,
            Some((session, Standing::Foreign)) => {
                return uncounted(session.refusal.unwrap_or(Route::NotFresh));
            }
            _ => return Box::pin(shared.need_session(read.arrived)).await.unwrap_or_else(uncounted),
        };
        let state = shared.states.of(read.statement, &session.schemas);
        let mut found = shared.find(&read, session, &state).await;
        // Reading the keys is how a new epoch is noticed.
        if matches!(found, Err(Route::NotFresh)) && self.epoch().as_ref() != Some(session.epoch()) {
            found = Box::pin(shared.need_session(read.arrived)).await;
        }
        match found {
            Ok(Lookup::Hit(hit)) => {
                state.backoff.hit();
                shared.count(&state, Route::Hit);
                Lookup::Hit(hit)
            }
            Ok(other) => other,
            Err(route) => {
                shared.count(&state, route);
                let is_planned = is_planned(&state, session);
                Lookup::Pass(Pass { route, is_planned, counted_in: Some((shared.clone(), state)) })
            }
        }
    }

    /// As [`Pass::is_planned`], for a statement that is not looked up.
    pub fn is_planned(&self, statement: &Statement, session: &Session) -> bool {
        is_planned(&self.0.states.of(statement, &session.schemas), session)
    }

    /// As it was last seen.
    pub fn epoch(&self) -> Option<Arc<Epoch>> {
        Option::clone(&self.0.fresh_keys.last_epoch())
    }

    /// Call it once a write's commit has finished, and before its client can know.
    pub fn note_write(&self) {
        self.0.keyspace.servers.positions.iter().for_each(|positions| positions.note_write());
    }

    /// Likewise for anything that may have changed the catalog. Exact reads then miss until the daemon has looked.
    pub fn note_ddl(&self) {
        self.0.keyspace.servers.positions.iter().for_each(|positions| positions.note_ddl());
    }

    /// For a process that is about to end: returns once its entries and wants have been sent.
    pub async fn drain(&self) {
        self.0.outbox.drain(self.0.redis_timeout).await;
    }
}

impl Shared {
    async fn find(
        self: &Arc<Self>,
        read: &Read<'_>,
        session: &Session,
        state: &Arc<StatementState>,
    ) -> Result<Lookup, Route> {
        let constants = &read.statement.lexed.constants;
        let name = EntryName { text_id: state.text_id, session: session.digest(), constants, key: read.key };
        let known = state.plan.load_full().filter(|known| {
            self.fresh_keys.last_epoch().as_ref().is_some_and(|epoch| known.holds(epoch, read.arrived))
        });
        let known = match known {
            Some(known) => known,
            None => Box::pin(self.fetch_plan(state, self.store.hash(name), read.arrived)).await?,
        };
        let body = known.body.as_ref().map_err(|(route, _)| *route)?;
        if state.backoff.is_paused(read.arrived) {
            return Err(Route::BackedOff);
        }
        if session.standing(&known.epoch, read.arrived) != Standing::Holds {
            return Box::pin(self.need_session(read.arrived)).await;
        }
        session.refusal.map_or(Ok(()), Err)?;
        Planned { shared: self, read, state, known: &known, body, name }.find().await
    }

    async fn need_session(&self, arrived: Instant) -> Result<Lookup, Route> {
        self.session_question(arrived).await.map(Lookup::NeedSession)
    }

    /// Only a live daemon shows that the function is there. Its absence would end the caller's transaction.
    async fn session_question(&self, arrived: Instant) -> Result<SessionQuestion, Route> {
        self.keyspace.for_reads()?;
        Ok(SessionQuestion {
            sql: self.session_sql.clone(),
            epoch: self.fresh_keys.live_epoch(arrived).await?,
        })
    }

    pub(super) fn count(&self, state: &Arc<StatementState>, route: Route) {
        state.tally.count(route);
        self.outbox.list(state);
    }

    pub(super) fn note_postgres(&self, state: &StatementState, took: Duration) {
        state.tally.add_postgres(took);
        self.keyspace.servers.database.pool.latency.add(took);
    }
}

fn is_planned(state: &StatementState, session: &Session) -> bool {
    // That refusal comes only once all else has passed. Pools test a connection with `SELECT 1`.
    let only_reads = |known: &KnownPlan| matches!(known.body, Ok(_) | Err((Route::NoTable, _)));
    state.plan.load().as_ref().is_some_and(|known| only_reads(known) && known.epoch == *session.epoch())
}

fn uncounted(route: Route) -> Lookup {
    Lookup::Pass(Pass { route, is_planned: false, counted_in: None })
}
