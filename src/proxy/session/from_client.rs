//! The client's messages: which are held, and how the others are passed on.

use std::rc::Rc;

use super::own::Batch;
use super::pending::{Owner, Request};
use super::prepared::Prepared;
use super::read::{Found, LONGEST_READ, Read};
use super::{IDLE, IN_TRANSACTION, IsPlanned, Need, Session};
use crate::proxy::wire::message::{self, Fields, HEADER, Header};

/// Enough of a message to hold its names.
const NAMES: usize = 1024;

#[derive(Default)]
pub(super) struct State {
    /// Of a message that is being streamed.
    remaining: usize,
    /// Messages up to the next Sync are not to be held.
    pub released: Option<Released>,
    pub unanswered: Unanswered,
    /// Nothing was unanswered when this batch began.
    pub is_first_batch: bool,
    /// The last Bind of this batch, if its statement is known: the portal and the statement.
    pub bound: Option<(Vec<u8>, Rc<Prepared>)>,
    /// A Sync of ours has split the client's batch, and has not been answered.
    pub is_split: bool,
    /// The first part failed, so Postgres would have ignored the rest.
    pub is_discarding: bool,
    /// A statement of ours, to go at the end of the simple query that comes next.
    pub check: Option<Rc<str>>,
}

#[derive(Default)]
pub(super) struct Released {
    /// That of the first message, which need not be lexed again.
    pub first: Option<Rc<Prepared>>,
    /// `Some` for a read that was held: whether it has a plan that is no refusal.
    pub is_planned: Option<bool>,
    /// Bind a new Parse of this in place of the client's statement.
    pub stand_in: Option<Rc<Prepared>>,
}

/// What a read would have to wait for. Some drivers send `BEGIN` or `DISCARD ALL` together with it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Unanswered {
    /// Quick commands, which Postgres will answer without more from the client.
    Quick,
    /// The first messages of what may be one.
    Opening,
    /// A `BEGIN` with no Sync after it.
    Begin,
    #[default]
    Other,
}

impl Session {
    pub(super) fn take_requests(&mut self, is_planned: IsPlanned) -> Option<Need> {
        loop {
            let count = self.client.remaining.min(self.upstream.unread().len());
            self.client.remaining -= count;
            if self.client.is_discarding {
                self.upstream.discard(count);
            } else {
                self.upstream.pass(count);
            }
            let is_waiting = self.question.is_some() || self.client.is_split || self.pending.is_full();
            if self.client.remaining > 0 || is_waiting {
                return None;
            }
            let header = Header::of(self.upstream.unread())?;
            if matches!(header.kind, b'Q' | b'P' | b'B') && self.may_hold() {
                match Read::find(self.upstream.unread(), &self.statements, self.context.as_ref()) {
                    // The client may go on to fetch the other rows, which must come from the same snapshot.
                    Found::Read(read) if self.is_in_transaction() && read.has_row_limit => self.release(),
                    Found::Read(read) => return self.hold(read),
                    Found::Incomplete => return Some(Need::Rest),
                    Found::Other(first) => {
                        self.client.released = Some(Released { first, ..Released::default() })
                    }
                }
            }
            self.forward(header, is_planned)?;
        }
    }

    /// Has the next messages passed on.
    pub fn release(&mut self) {
        self.client.released = Some(Released::default());
    }

    /// A message of the client's is waiting for us, so Postgres would find nothing to cancel.
    pub fn is_delaying(&self) -> bool {
        self.question.is_some()
            || self.client.is_split
            || (!self.upstream.unread().is_empty() && self.may_hold())
    }

    fn may_hold(&self) -> bool {
        let is_in_turn =
            !self.is_busy || matches!(self.client.unanswered, Unanswered::Quick | Unanswered::Begin);
        let is_ignored = self.client.is_discarding || self.pending.is_skipping();
        // In another encoding, our own statements might mean something else.
        let may_ask = self.is_cached && self.is_utf8 && !self.pending.is_lost();
        let may_hit = matches!(self.status, IDLE | IN_TRANSACTION) && !self.transaction.is_uncached;
        self.client.released.is_none() && is_in_turn && !is_ignored && may_ask && may_hit
    }

    fn hold(&mut self, read: Read) -> Option<Need> {
        if self.is_busy && self.client.unanswered == Unanswered::Begin {
            // Inside a transaction a Sync changes nothing, but it has the BEGIN answered.
            self.send(Owner::Silent, Batch::default().sync());
            (self.client.unanswered, self.client.is_split) = (Unanswered::Quick, true);
        }
        let is_in_turn = !self.is_busy && self.server.is_between_messages() && self.downstream.is_written();
        is_in_turn.then_some(Need::Read(read))
    }

    /// `None` if the message must wait.
    fn forward(&mut self, Header { kind, size }: Header, is_planned: IsPlanned) -> Option<()> {
        let wanted = match kind {
            _ if size < HEADER => {
                // Postgres will end the connection, in its own words.
                self.pending.lose();
                (self.client.remaining, self.client.is_discarding, self.is_busy) = (usize::MAX, false, true);
                return Some(());
            }
            b'Q' | b'P' if size <= LONGEST_READ => size,
            b'P' | b'B' | b'D' | b'E' | b'C' => size.min(NAMES),
            _ => HEADER,
        };
        self.upstream.unread().get(..wanted)?;
        self.client.is_discarding &= kind != b'S';
        if self.client.is_discarding || matches!(kind, b'd' | b'X') || (kind, size) == (b'H', HEADER) {
            self.client.remaining = size;
            return Some(());
        }
        if !matches!(kind, b'c' | b'f') {
            self.restore_statement(kind, wanted);
        }
        if !self.is_busy {
            (self.client.unanswered, self.client.is_first_batch) = (Unanswered::Quick, true);
        }
        self.restore_portal(kind, wanted);
        // The pipe is set aside, so that the message can be borrowed from it.
        let pipe = std::mem::take(&mut self.upstream);
        let request = self.note(kind, Fields(&pipe.unread()[HEADER..wanted]), size == wanted, is_planned);
        self.upstream = pipe;
        self.client.remaining = size;
        self.is_busy |= request != Some(Request::CopyEnd);
        match request {
            Some(Request::Bind) if self.bind_stand_in(size) => self.client.remaining = 0,
            Some(Request::Query { .. }) if self.append_check(size) => self.client.remaining = 0,
            Some(request) => self.pending.push(Owner::Client, request),
            None => self.pending.lose(),
        }
        self.forget_unparsed();
        Some(())
    }

    /// Sends the Bind that comes next with our statement's name in it, if the read is to have a stand-in.
    fn bind_stand_in(&mut self, size: usize) -> bool {
        let Some(prepared) = self.client.released.as_mut().and_then(|released| released.stand_in.take())
        else {
            return false;
        };
        let mut body = Fields(&self.upstream.unread()[HEADER..size]);
        let (_portal, name) = (body.text(), body.text().unwrap_or_default());
        // As the client's own Bind would, this fails if the statement's columns have changed.
        let stand_in = Batch::default().describe(name).parse(&prepared.source);
        let bind = Batch::default().bind_for_client(body.0);
        self.upstream.discard(size);
        self.send(Owner::Silent, stand_in);
        self.send(Owner::Client, bind);
        self.send(Owner::Silent, Batch::default().close());
        true
    }

    /// Sends the simple query that comes next with our check after its statement, if it is to have one.
    fn append_check(&mut self, size: usize) -> bool {
        let Some(check) = self.client.check.take() else { return false };
        let (text, mut bytes) = (Fields(&self.upstream.unread()[HEADER..size]).text(), Vec::new());
        // The line break ends any comment.
        message::put(&mut bytes, b'Q', &[text.unwrap_or_default(), b"\n;", check.as_bytes(), b"\0"]);
        self.upstream.discard(size);
        self.upstream.insert(bytes.into());
        // The replies are those of a batch with these requests.
        self.pending.push(Owner::Client, Request::Execute { is_harmless: true });
        self.pending.push(Owner::Silent, Request::Verify);
        self.pending.push(Owner::Client, Request::Sync);
        true
    }

    pub(super) fn send(&mut self, owner: Owner, batch: Batch) {
        self.upstream.insert(batch.bytes.into());
        batch.requests.into_iter().for_each(|request| self.pending.push(owner, request));
    }

    pub(super) fn forget_unparsed(&mut self) {
        while let Some(name) = self.pending.unparsed.pop() {
            self.statements.remove(&name);
        }
    }
}
