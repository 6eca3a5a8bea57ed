//! Postgres's messages: whose they are, and what they say of the session.

use super::command::{Rows, Tag};
use super::own::{Answer, Batch};
use super::pending::{Owner, Request};
use super::read::LONGEST_READ;
use super::{Collected, IDLE, Session, Transaction};
use crate::proxy::wire::message::{self, Fields, HEADER, Header};

/// Of the replies to a question. A longer read set is done without.
const LONGEST_ANSWER: usize = 1 << 20;

#[derive(Default)]
pub(super) struct State {
    /// Of a message that is being streamed.
    remaining: usize,
    sink: Sink,
    rows: Rows,
    /// The reply to a miss so far, and the most bytes that it may have.
    pub collecting: Option<(Vec<u8>, usize)>,
    pub cancel_key: Option<Vec<u8>>,
}

/// Where a message goes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Sink {
    #[default]
    Client,
    ClientAndEntry,
    Answer,
    Nowhere,
}

impl State {
    pub fn is_between_messages(&self) -> bool {
        self.remaining == 0
    }
}

impl Session {
    /// Leaves the client's messages as they are.
    pub fn take_replies(&mut self) {
        while self.stream() && self.begin_reply().is_some() {}
    }

    /// Whether the message has ended.
    fn stream(&mut self) -> bool {
        let count = self.server.remaining.min(self.downstream.unread().len());
        if count > 0 {
            let part = &self.downstream.unread()[..count];
            match (self.server.sink, &mut self.server.collecting, &mut self.question) {
                (Sink::ClientAndEntry, Some((entry, _)), _) => entry.extend_from_slice(part),
                (Sink::Answer, _, Some(question)) => question.replies.extend_from_slice(part),
                _ => {}
            }
            match self.server.sink {
                Sink::Client | Sink::ClientAndEntry => self.downstream.pass(count),
                Sink::Answer | Sink::Nowhere => self.downstream.discard(count),
            }
            self.server.remaining -= count;
        }
        self.server.remaining == 0
    }

    /// `None` if too little of it has come.
    fn begin_reply(&mut self) -> Option<()> {
        let Header { kind, size } = Header::of(self.downstream.unread())?;
        if size < HEADER {
            self.pending.lose();
            (self.server.remaining, self.server.sink) = (usize::MAX, Sink::Client);
            return Some(());
        }
        let is_read = matches!(kind, b'Z' | b'C' | b'S' | b'K' | b'E');
        let body =
            self.downstream.unread().get(HEADER..if is_read { size.min(LONGEST_READ) } else { HEADER })?;
        let owner = self.pending.owner();
        let mut sink = match owner {
            Owner::Client => Sink::ClientAndEntry,
            Owner::Silent => Sink::Nowhere,
            Owner::Question => Sink::Answer,
        };
        match kind {
            b'A' => sink = Sink::Client,
            b'K' => (self.server.cancel_key, sink) = (Some(body.to_vec()), Sink::Client),
            b'N' if owner == Owner::Question => sink = Sink::Nowhere,
            b'N' => {
                self.stop_collecting(Collected::Unfit);
                sink = Sink::Client;
            }
            b'S' => {
                let mut fields = Fields(body);
                let name = fields.text().unwrap_or_default();
                if name == b"client_encoding" {
                    self.is_utf8 = fields.text() == Some(b"UTF8");
                }
                if name != b"application_name" {
                    self.statements.forget_settled();
                }
                self.stop_collecting(Collected::Unfit);
                self.doubt();
                (self.events.set, sink) = (true, Sink::Client);
            }
            b'E' => {
                let ends_connection = message::error_field(body, b'V') != Some(b"ERROR");
                sink =
                    if owner == Owner::Question && !ends_connection { Sink::Nowhere } else { Sink::Client };
                self.note_error(owner);
            }
            b'C' if self.pending.running() == Some(&Request::Verify) => {
                if body != b"SELECT 1\0" {
                    self.stop_collecting(Collected::Unfit);
                    self.doubt();
                }
                self.pending.note_reply(kind);
            }
            b'C' => {
                if !self.pending.is_running_harmless() {
                    // A simple query describes whatever gives rows.
                    let is_rowless = self.server.rows == Rows::Unknown
                        && matches!(self.pending.running(), Some(Request::Query { .. }));
                    self.note_tag(Tag::of(body, if is_rowless { Rows::None } else { self.server.rows }));
                } else if body == b"COMMIT\0" {
                    self.note_tag(Tag::Commit);
                }
                self.pending.note_reply(kind);
            }
            b'Z' => {
                self.status = body.first().copied().unwrap_or_default();
                self.note_ready(owner);
                sink = if owner == Owner::Client { Sink::Client } else { Sink::Nowhere };
            }
            _ => {
                self.owed
                    .replaced_statement
                    .take_if(|_| self.pending.running() == Some(&Request::Checkpoint));
                self.pending.note_reply(kind);
                self.transaction.may_have_written |= kind == b'V';
                // An entry serves a read with or without a Parse.
                if kind == b'1' && owner == Owner::Client {
                    sink = Sink::Client;
                }
            }
        }
        self.server.rows = match kind {
            b'T' | b'D' => Rows::Some,
            b'n' => Rows::None,
            b'A' | b'N' | b'S' => self.server.rows,
            _ => Rows::Unknown,
        };
        (self.server.remaining, self.server.sink) = (size, self.with_room(sink, size));
        Some(())
    }

    fn with_room(&mut self, sink: Sink, size: usize) -> Sink {
        match (sink, &self.server.collecting, &mut self.question) {
            (Sink::ClientAndEntry, Some((entry, most)), _) if entry.len() + size > *most => {
                self.stop_collecting(Collected::TooLarge);
                Sink::Client
            }
            (Sink::Answer, _, Some(question)) if question.replies.len() + size > LONGEST_ANSWER => {
                Sink::Nowhere
            }
            _ => sink,
        }
    }

    fn stop_collecting(&mut self, why: Collected) {
        if self.server.collecting.take().is_some() {
            self.collected = Some(why);
        }
    }

    fn note_error(&mut self, owner: Owner) {
        match &mut self.question {
            Some(question) if owner == Owner::Question => question.has_failed = true,
            _ => {
                // A procedure can commit before it fails. And a Parse that failed may have been followed by a Bind
                // of the statement that already had its name.
                self.transaction.may_have_written = true;
                self.doubt();
                self.stop_collecting(Collected::Unfit);
                self.client.is_discarding |= self.client.is_split;
            }
        }
        self.pending.note_reply(b'E');
        self.forget_unparsed();
    }

    fn note_tag(&mut self, tag: Tag) {
        let transaction = &mut self.transaction;
        match tag {
            Tag::Read => transaction.may_have_written = true,
            Tag::Write => (transaction.may_have_written, transaction.is_uncached) = (true, true),
            Tag::Definition => (transaction.may_have_written, transaction.may_have_defined) = (true, true),
            Tag::Setting => self.events.set = true,
            Tag::Deallocate => {
                self.statements.forget_named();
                self.events.set = true;
            }
            Tag::Commit => self.note_commit(),
            Tag::Harmless => {}
        }
    }

    fn note_commit(&mut self) {
        self.events.wrote |= self.transaction.may_have_written;
        self.events.defined |= self.transaction.may_have_defined;
    }

    fn note_ready(&mut self, owner: Owner) {
        self.pending.note_reply(b'Z');
        let is_last = !self.pending.awaits_client_reply();
        self.is_busy &= !is_last;
        if let Some(prepared) = self.owed.replaced_statement.take_if(|_| is_last) {
            self.owed.statement = Some(prepared);
        }
        self.client.is_split &= !(is_last && owner == Owner::Silent);
        if self.status == IDLE {
            self.note_commit();
            if self.transaction.may_have_set && owner != Owner::Question {
                self.context = None;
            }
            let may_have_set = self.transaction.may_have_set && !is_last;
            self.transaction = Transaction { may_have_set, ..Transaction::default() };
            self.owed.portal = None;
        }
        match owner {
            Owner::Client => {
                if let Some((entry, _)) = self.server.collecting.take() {
                    self.collected = Some(Collected::Whole(entry));
                }
            }
            Owner::Question => self.end_question(),
            Owner::Silent => {}
        }
    }

    fn end_question(&mut self) {
        let Some(mut question) = self.question.take() else { return };
        if !question.has_failed || question.is_cleaning_up {
            self.answer = Some((!question.has_failed).then_some(Answer(question.replies)));
            return;
        }
        let mut batch = Batch::default();
        if self.is_in_transaction() {
            batch = batch.run(r#"ROLLBACK TO "walcache.proxy""#, &[]).run(r#"RELEASE "walcache.proxy""#, &[]);
        }
        question.is_cleaning_up = true;
        self.question = Some(question);
        self.send(Owner::Question, batch.close().sync());
    }
}
