//! One client's conversation with Postgres after login: bytes in and bytes out, with no I/O.
//!
//! Everything is passed on, but for a whole read that arrives while nothing of the client's is unanswered. That is
//! held, and the caller answers it from the cache, has its reply collected, or lets it go. Postgres never sees a read
//! that hit, so what it would have done to the unnamed statement and portal is owed, and done later if it could show.

mod command;
mod from_client;
mod from_server;
mod held;
mod owed;
mod own;
mod passed_on;
mod pending;
mod prepared;
mod read;
#[cfg(test)]
mod tests;

use self::owed::Owed;
use self::pending::Pending;
use self::prepared::PreparedStatements;
pub(crate) use self::{
    own::Answer,
    prepared::{Context, Standing},
    read::{LONGEST_READ, Origin, Read},
};
use super::wire::pipe::Pipe;
use crate::reader::statements::Statement;

const IDLE: u8 = b'I';
const IN_TRANSACTION: u8 = b'T';

/// Whether a read that is not held is known to have a plan that is no refusal.
type IsPlanned<'a> = &'a dyn Fn(&Statement) -> bool;

/// What the session needs, beyond more bytes.
pub(crate) enum Need {
    /// A decision: `hit`, `collect` or `pass`.
    Read(Read),
    /// The rest of what may be a read. If that is slow to come, call `release`.
    Rest,
}

/// What has happened since the caller last took them. It must act on them before it writes to the client.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Events {
    /// A commit may have changed rows.
    pub wrote: bool,
    /// A commit may have changed the catalog.
    pub defined: bool,
    /// A setting or the role has been changed, not just possibly.
    pub set: bool,
    /// Reads that were not held, because of their transaction, or of the messages around them.
    pub reads_in_transaction: u64,
    pub reads_in_pipeline: u64,
}

/// How the reply to a collected read has ended.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Collected {
    Whole(Vec<u8>),
    TooLarge,
    /// It had an error, a notice or a change of setting.
    Unfit,
}

pub(crate) struct Session {
    /// From the client to Postgres.
    pub upstream: Pipe,
    pub downstream: Pipe,
    pub events: Events,
    pending: Pending,
    statements: PreparedStatements,
    client: from_client::State,
    server: from_server::State,
    /// From the last ReadyForQuery.
    status: u8,
    /// Something of the client's has been passed on, and no ReadyForQuery has followed its reply.
    is_busy: bool,
    /// False where nothing may be cached, as in another database.
    is_cached: bool,
    is_utf8: bool,
    /// `None` once anything has run that could have changed it.
    context: Option<Context>,
    transaction: Transaction,
    owed: Owed,
    question: Option<Question>,
    answer: Option<Option<Answer>>,
    collected: Option<Collected>,
}

/// What the current transaction, explicit or not, has held.
#[derive(Default)]
struct Transaction {
    /// Its end may undo a setting.
    may_have_set: bool,
    may_have_written: bool,
    may_have_defined: bool,
    /// It has written, or has a snapshot of its own.
    is_uncached: bool,
}

/// A batch of our own that Postgres has not finished. The client's messages wait for it.
#[derive(Default)]
struct Question {
    replies: Vec<u8>,
    has_failed: bool,
    is_cleaning_up: bool,
}

impl Session {
    /// Starts just after AuthenticationOk, with whatever each side has sent since.
    pub fn new(upstream: Pipe, downstream: Pipe, is_cached: bool) -> Self {
        let mut pending = Pending::default();
        pending.push(pending::Owner::Client, pending::Request::Sync);
        Self {
            upstream,
            downstream,
            events: Events::default(),
            pending,
            statements: PreparedStatements::default(),
            client: from_client::State::default(),
            server: from_server::State::default(),
            status: IDLE,
            is_busy: true,
            is_cached,
            is_utf8: false,
            context: None,
            transaction: Transaction::default(),
            owed: Owed::default(),
            question: None,
            answer: None,
            collected: None,
        }
    }

    /// Goes as far as the bytes that have been read allow.
    pub fn advance(&mut self, is_planned: IsPlanned) -> Option<Need> {
        self.take_replies();
        self.take_requests(is_planned)
    }

    pub fn is_in_transaction(&self) -> bool {
        self.status != IDLE
    }

    /// Closing now would interrupt nothing.
    pub fn is_idle(&self) -> bool {
        !self.is_busy && self.status == IDLE && self.upstream.unread().is_empty() && self.is_between_replies()
    }

    pub fn is_between_replies(&self) -> bool {
        self.server.is_between_messages()
    }

    /// Nothing of the client's is unanswered.
    pub fn is_answered(&self) -> bool {
        !self.is_busy
    }

    pub fn context(&self) -> Option<&Context> {
        self.context.as_ref()
    }

    /// `is_default_level` says that a plain `BEGIN` would be `READ COMMITTED`. This transaction may have named that level.
    pub fn set_context(&mut self, context: Context, is_default_level: bool) {
        self.transaction.may_have_set |= self.is_in_transaction() && !is_default_level;
        self.context = Some(context);
    }

    /// What a cancel request must quote.
    pub fn take_cancel_key(&mut self) -> Option<Vec<u8>> {
        self.server.cancel_key.take()
    }

    fn doubt(&mut self) {
        self.context = None;
        self.transaction.may_have_set = true;
    }
}
