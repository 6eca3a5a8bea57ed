//! What a lookup is given, and what comes of it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::cache::Shared;
use super::session::{Session, SessionQuestion};
use super::statement::{Statement, StatementState};
use super::ticket::Ticket;
use super::values::Parameters;
use crate::reader::route::Route;
use crate::reader::token::Token;

#[derive(Clone, Copy)]
pub(crate) struct Read<'a> {
    pub statement: &'a Statement,
    /// The last answer of the session that would run the statement.
    pub session: Option<&'a Session>,
    /// All else that the result depends on, such as the parameters, framed so that no two reads are confused.
    pub key: &'a [u8],
    pub parameters: &'a (dyn Parameters + Sync),
    pub arrived: Instant,
    pub freshness: Freshness<'a>,
    /// False inside a transaction: another read's miss may be waiting for a lock that it holds.
    pub may_join: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Freshness<'a> {
    /// Within `max_staleness`, and with the token's commits.
    Bounded { token: Option<&'a Token> },
    /// Also with every commit that finished before `asked_after`.
    Exact { asked_after: Instant, token: Option<&'a Token> },
}

pub(crate) enum Lookup {
    Hit(Hit),
    /// Send the statement, and give the ticket its result.
    Miss(Ticket),
    /// Ask the session, and look again. Another catalog epoch may begin meanwhile, so bound the rounds.
    NeedSession(SessionQuestion),
    /// Send the statement, and leave the cache out.
    Pass(Pass),
}

pub(crate) struct Hit {
    pub result: Bytes,
    /// `Miss` if the result is that of another read's miss, which this one waited for.
    pub route: Route,
}

pub(crate) struct Pass {
    pub route: Route,
    /// The statement cannot change its session, so the session's answer outlives it.
    pub is_planned: bool,
    pub(super) counted_in: Option<(Arc<Shared>, Arc<StatementState>)>,
}

impl Pass {
    /// The daemon's own words, if it has refused the statement.
    pub fn detail(&self) -> Option<String> {
        let plan = self.counted_in.as_ref()?.1.plan.load_full()?;
        plan.body.as_ref().err().filter(|(route, _)| *route == self.route).map(|(_, detail)| detail.clone())
    }

    /// Tells `walcache top` how long Postgres took.
    pub fn finish(self, took: Duration) {
        if let Some((shared, state)) = &self.counted_in {
            shared.note_postgres(state, took);
        }
    }
}
