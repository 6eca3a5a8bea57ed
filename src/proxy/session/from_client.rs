//! The client's messages: which are held, and what the others mean for the session.

use std::rc::Rc;

use super::command::Command;
use super::own::Batch;
use super::pending::{Owner, Request};
use super::prepared::{self, Prepared};
use super::read::{Found, LONGEST_READ, Read};
use super::{Debt, IDLE, IN_TRANSACTION, Need, Session};
use crate::proxy::wire::message::{Fields, HEADER, Header};

/// Enough of a message to hold its names.
const NAMES: usize = 1024;

#[derive(Default)]
pub(super) struct State {
    /// Of a message that is being streamed.
    remaining: usize,
    /// Messages up to the next Sync are not to be held.
    pub released: Option<Released>,
    unanswered: Unanswered,
    /// Nothing was unanswered when this batch began.
    is_first_batch: bool,
    /// The last Bind of this batch: its portal, and its statement if that is known.
    bound: Option<(Vec<u8>, Option<Rc<Prepared>>)>,
    /// A Sync of ours has split the client's batch, and has not been answered.
    pub is_split: bool,
    /// The first part failed, so Postgres would have ignored the rest.
    pub is_discarding: bool,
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
enum Unanswered {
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
    pub(super) fn take_requests(&mut self) -> Option<Need> {
        loop {
            let count = self.client.remaining.min(self.upstream.unread().len());
            self.client.remaining -= count;
            if self.client.is_discarding {
                self.upstream.discard(count)
            } else {
                self.upstream.pass(count)
            }
            if self.client.remaining > 0 || self.question.is_some() || self.pending.is_full() {
                return None;
            }
            let header = Header::of(self.upstream.unread())?;
            if self.client.is_split {
                return None;
            }
            if self.client.released.is_none() && matches!(header.kind, b'Q' | b'P' | b'B') && self.may_hold()
            {
                match Read::find(self.upstream.unread(), &self.statements, self.context.as_ref()) {
                    Found::Read(read) if self.is_in_transaction() && read.has_row_limit => {
                        // The client may go on to fetch the other rows, which must come from the same snapshot.
                        self.release();
                    }
                    Found::Read(read) => return self.hold(read),
                    Found::Incomplete => return Some(Need::Rest),
                    Found::Other(_) if self.lacks_context(header) => return Some(Need::Context),
                    Found::Other(first) => {
                        self.client.released = Some(Released { first, ..Released::default() })
                    }
                }
            }
            self.forward(header)?;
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
            || (self.may_hold() && !self.upstream.unread().is_empty())
    }

    fn may_hold(&self) -> bool {
        let is_in_turn =
            !self.is_busy || matches!(self.client.unanswered, Unanswered::Quick | Unanswered::Begin);
        let is_ignored = self.client.is_discarding || self.pending.is_skipping();
        is_in_turn && !is_ignored && self.may_ask() && !self.transaction.is_uncached
    }

    /// In another encoding, our own statements might mean something else.
    fn may_ask(&self) -> bool {
        self.is_cached
            && self.is_utf8
            && !self.pending.is_lost()
            && matches!(self.status, IDLE | IN_TRANSACTION)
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

    fn lacks_context(&self, header: Header) -> bool {
        if header.kind != b'P' || self.is_busy || self.context.is_some() {
            return false;
        }
        let mut fields = Fields(self.upstream.unread().get(HEADER..header.size).unwrap_or_default());
        fields.text().is_some() && Prepared::parse(fields.0, None).has_settled_constants()
    }

    /// `None` if the message must wait.
    fn forward(&mut self, Header { kind, size }: Header) -> Option<()> {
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
        self.client.remaining = size;
        if self.client.is_discarding || matches!(kind, b'd' | b'X') {
            return Some(());
        }
        if !self.is_busy {
            (self.client.unanswered, self.client.is_first_batch) = (Unanswered::Quick, true);
        }
        if !matches!(kind, b'H' | b'c' | b'f') && !self.restore_statement(kind) {
            self.client.remaining = 0;
            return None;
        }
        // The pipe is set aside so that the message can be borrowed from it. What is sent meanwhile goes first.
        let pipe = std::mem::take(&mut self.upstream);
        let mut first = Batch::default();
        let request = self.note(kind, Fields(&pipe.unread()[HEADER..wanted]), size, &mut first);
        self.upstream = pipe;
        self.send(Owner::Silent, first);
        if let Some(request) = request {
            self.is_busy |= request != Request::CopyEnd;
            if request == Request::Bind && self.bind_stand_in(size) {
                self.client.remaining = 0;
            } else {
                self.pending.push(Owner::Client, request);
            }
            self.forget_unparsed();
        }
        Some(())
    }

    /// Gives the request that Postgres will answer. `first` takes what must be sent before it.
    fn note(&mut self, kind: u8, mut body: Fields, size: usize, first: &mut Batch) -> Option<Request> {
        let is_whole = size == HEADER + body.0.len();
        let looked_at = self.client.released.as_mut().and_then(|released| released.first.take());
        let request = match kind {
            b'Q' => {
                let query = looked_at.unwrap_or_else(|| Rc::new(Prepared::simple(body.0)));
                self.statements.remove(b"");
                if !matches!(query.command, Command::Empty) {
                    self.owed.portal = None;
                }
                let is_harmless = self.note_run(&query.command);
                let is_quick = query.command.is_quick() && self.client.unanswered == Unanswered::Quick;
                self.end_batch(is_quick);
                Some(Request::Query { is_harmless })
            }
            b'P' => body.text().map(prepared::name).map(|name| {
                let parse = || {
                    if is_whole {
                        Prepared::parse(body.0, self.context.as_ref())
                    } else {
                        Prepared::unknown()
                    }
                };
                let prepared = looked_at.unwrap_or_else(|| Rc::new(parse()));
                self.note_use(&prepared.command, prepared.statement().is_some());
                self.statements.insert(name, prepared);
                Request::Parse(Some(name.to_vec()))
            }),
            b'B' => body.text().zip(body.text()).map(|(portal, name)| {
                let prepared = self.statements.get(prepared::name(name)).cloned();
                self.note_use(
                    prepared.as_ref().map_or(&Command::Other, |known| &known.command),
                    self.is_planned(),
                );
                if portal.is_empty() {
                    self.owed.portal = None;
                }
                self.client.bound = Some((portal.to_vec(), prepared));
                Request::Bind
            }),
            b'E' => body.text().map(|portal| {
                self.restore_portal(portal, first);
                let bound = self
                    .client
                    .bound
                    .take()
                    .filter(|(bound, _)| bound == portal)
                    .and_then(|(_, known)| known);
                let command = bound.as_ref().map_or(&Command::Other, |known| &known.command);
                self.client.unanswered = match (self.client.unanswered, command) {
                    (Unanswered::Opening, Command::Begin)
                        if self.client.is_first_batch && self.status == IDLE =>
                    {
                        self.client.released = None;
                        Unanswered::Begin
                    }
                    (Unanswered::Opening, command) if command.is_quick() => Unanswered::Opening,
                    _ => Unanswered::Other,
                };
                Request::Execute { is_harmless: self.note_run(command) }
            }),
            b'D' | b'C' => body.byte().zip(body.text()).map(|(what, name)| {
                self.note_use(&Command::Empty, false);
                match (kind, what) {
                    (b'D', b'P') => self.restore_portal(name, first),
                    (b'C', b'P') if name.is_empty() => self.owed.portal = None,
                    (b'C', b'S') => self.statements.remove(prepared::name(name)),
                    _ => {}
                }
                if kind == b'D' { Request::Describe } else { Request::Close }
            }),
            b'S' if size == HEADER => {
                self.end_batch(self.client.unanswered != Unanswered::Other);
                Some(Request::Sync)
            }
            b'F' => {
                self.doubt();
                self.end_batch(false);
                Some(Request::Query { is_harmless: false })
            }
            b'c' | b'f' => Some(Request::CopyEnd),
            b'H' if size == HEADER => {
                if !self.is_busy {
                    self.client.released = None;
                }
                return None;
            }
            _ => None,
        };
        if request.is_none() {
            self.pending.lose();
        }
        request
    }

    fn is_planned(&self) -> bool {
        self.client.released.as_ref().is_some_and(|released| released.is_planned == Some(true))
    }

    /// For a message that comes before an Execute. Planning a statement can already call its functions.
    fn note_use(&mut self, command: &Command, is_harmless_read: bool) {
        if !command.is_quick() && !is_harmless_read {
            self.doubt();
        }
        self.client.unanswered = match self.client.unanswered {
            Unanswered::Quick | Unanswered::Opening if command.is_quick() => Unanswered::Opening,
            _ => Unanswered::Other,
        };
    }

    /// Whether the command is harmless.
    fn note_run(&mut self, command: &Command) -> bool {
        match command {
            Command::Read(_) if self.is_planned() => return true,
            Command::Read(_)
                if self.client.released.as_ref().is_some_and(|held| held.is_planned.is_some()) => {}
            Command::Read(_) if !self.is_cached => {}
            Command::Read(_) if self.transaction.is_uncached => self.events.reads_in_transaction += 1,
            Command::Read(_) => self.events.reads_in_pipeline += 1,
            Command::Deallocate(name) => self.statements.remove(prepared::name(name)),
            Command::End if self.transaction.may_have_set => self.context = None,
            _ => {}
        }
        if !command.is_harmless() {
            self.doubt();
        }
        command.is_harmless()
    }

    fn end_batch(&mut self, is_quick: bool) {
        (self.client.released, self.client.bound, self.client.is_first_batch) = (None, None, false);
        self.client.unanswered = if is_quick { Unanswered::Quick } else { Unanswered::Other };
    }

    /// Whether the next message may be sent now. A later one might be skipped after an error, so only this one can
    /// cancel the debt.
    fn restore_statement(&mut self, kind: u8) -> bool {
        let replaces_it = kind == b'Q' || (kind == b'P' && self.upstream.unread().get(HEADER) == Some(&0));
        match self.owed.statement.take().filter(|_| !replaces_it) {
            Some(Debt::Dropped) => self.send(Owner::Silent, Batch::default().close_unnamed(b'S')),
            Some(Debt::Replaced(prepared)) => {
                self.begin_question(|batch| batch.parse_unnamed(&prepared.source));
                return false;
            }
            None => {}
        }
        true
    }

    /// It had run to its end, so it gives no more rows, whatever the snapshot.
    fn restore_portal(&mut self, name: &[u8], first: &mut Batch) {
        match self.owed.portal.take_if(|_| name.is_empty()) {
            Some(Debt::Dropped) => *first = Batch::default().close_unnamed(b'P'),
            Some(Debt::Replaced((prepared, arguments))) => {
                *first = Batch::default()
                    .parse(&prepared.source)
                    .bind_for_client(&arguments)
                    .close()
                    .execute_unnamed();
                self.doubt();
            }
            None => {}
        }
    }

    /// Sends the Bind that comes next with our statement's name in it, if the read is to have a stand-in.
    fn bind_stand_in(&mut self, size: usize) -> bool {
        let Some(prepared) = self.client.released.as_mut().and_then(|released| released.stand_in.take())
        else {
            return false;
        };
        let mut body = Fields(&self.upstream.unread()[HEADER..size]);
        let _names = (body.text(), body.text());
        let bind = Batch::default().bind_for_client(body.0);
        self.upstream.discard(size);
        self.send(Owner::Silent, Batch::default().parse(&prepared.source));
        self.send(Owner::Client, bind);
        self.send(Owner::Silent, Batch::default().close());
        true
    }

    pub(super) fn send(&mut self, owner: Owner, batch: Batch) {
        if !batch.bytes.is_empty() {
            self.upstream.insert(batch.bytes.into());
            batch.requests.into_iter().for_each(|request| self.pending.push(owner, request));
        }
    }

    pub(super) fn forget_unparsed(&mut self) {
        while let Some(name) = self.pending.unparsed.pop() {
            self.statements.remove(&name);
        }
    }
}
