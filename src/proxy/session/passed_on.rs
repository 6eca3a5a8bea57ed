//! What a message that is passed on means for the session. It is taken to succeed: an error puts all in doubt.

use std::rc::Rc;

use super::command::Command;
use super::from_client::Unanswered;
use super::pending::Request;
use super::prepared::{self, Prepared};
use super::{IDLE, IsPlanned, Session};
use crate::proxy::wire::message::Fields;

impl Session {
    /// Gives the request that Postgres will answer, or `None` if there is no telling what it will do.
    pub(super) fn note(
        &mut self,
        kind: u8,
        mut body: Fields,
        is_whole: bool,
        is_planned: IsPlanned,
    ) -> Option<Request> {
        let looked_at = self.client.released.as_mut().and_then(|released| released.first.take());
        Some(match kind {
            b'Q' => {
                self.note_query(&looked_at.unwrap_or_else(|| Rc::new(Prepared::simple(body.0))), is_planned)
            }
            b'P' => {
                let name = prepared::name(body.text()?);
                let source = if is_whole { body.0 } else { &[] };
                let prepared =
                    looked_at.unwrap_or_else(|| Rc::new(Prepared::parse(source, self.context.as_ref())));
                self.note_use(&prepared.command, true);
                self.statements.insert(name, prepared);
                Request::Parse(Some(name.to_vec()))
            }
            b'B' => self.note_bind(body.text()?, body.text()?, is_planned),
            b'E' => self.note_execute(body.text()?, is_planned),
            b'D' | b'C' => {
                match (kind, body.byte()?, body.text()?) {
                    (b'C', b'P', b"") => self.owed.portal = None,
                    (b'C', b'S', name) => self.statements.remove(prepared::name(name)),
                    _ => {}
                }
                self.note_use(&Command::Empty, true);
                if kind == b'D' { Request::Describe } else { Request::Close }
            }
            b'S' if is_whole => {
                self.end_batch(self.client.unanswered != Unanswered::Other);
                Request::Sync
            }
            b'F' => {
                self.doubt();
                self.end_batch(false);
                Request::Query { is_harmless: false }
            }
            b'c' | b'f' => Request::CopyEnd,
            _ => return None,
        })
    }

    fn note_query(&mut self, query: &Prepared, is_planned: IsPlanned) -> Request {
        self.statements.remove(b"");
        if !matches!(query.command, Command::Empty) {
            self.owed.portal = None;
        }
        let is_harmless = self.note_run(&query.command, is_planned);
        self.end_batch(query.command.is_quick() && self.client.unanswered == Unanswered::Quick);
        Request::Query { is_harmless }
    }

    fn note_bind(&mut self, portal: &[u8], name: &[u8], is_planned: IsPlanned) -> Request {
        let prepared = self.statements.get(prepared::name(name)).cloned();
        let command = prepared.as_ref().map_or(&Command::Other, |known| &known.command);
        // Postgres plans a statement at Bind, which can already call its functions.
        self.note_use(command, self.is_planned_read(command, is_planned));
        if portal.is_empty() {
            self.owed.portal = None;
        }
        self.client.bound = prepared.map(|known| (portal.to_vec(), known));
        Request::Bind
    }

    fn note_execute(&mut self, portal: &[u8], is_planned: IsPlanned) -> Request {
        let bound = self.client.bound.take().filter(|(bound, _)| bound == portal);
        let command = bound.as_ref().map_or(&Command::Other, |(_, known)| &known.command);
        self.client.unanswered = match (self.client.unanswered, command) {
            (Unanswered::Opening, Command::Begin) if self.client.is_first_batch && self.status == IDLE => {
                self.client.released = None;
                Unanswered::Begin
            }
            (Unanswered::Opening, command) if command.is_quick() => Unanswered::Opening,
            _ => Unanswered::Other,
        };
        Request::Execute { is_harmless: self.note_run(command, is_planned) }
    }

    /// For a message that comes before an Execute.
    fn note_use(&mut self, command: &Command, is_harmless_if_a_read: bool) {
        if !(command.is_quick() || (matches!(command, Command::Read(_)) && is_harmless_if_a_read)) {
            self.doubt();
        }
        self.client.unanswered = match self.client.unanswered {
            Unanswered::Quick | Unanswered::Opening if command.is_quick() => Unanswered::Opening,
            _ => Unanswered::Other,
        };
    }

    /// Whether the command is harmless.
    fn note_run(&mut self, command: &Command, is_planned: IsPlanned) -> bool {
        match command {
            Command::Read(_) if self.held_read_is_planned().is_some() || !self.is_cached => {}
            Command::Read(_) if self.transaction.is_uncached => self.events.reads_in_transaction += 1,
            Command::Read(_) => self.events.reads_in_pipeline += 1,
            Command::Deallocate(name) => self.statements.remove(prepared::name(name)),
            Command::End if self.transaction.may_have_set => self.context = None,
            _ => {}
        }
        let is_harmless = command.is_harmless() || self.is_planned_read(command, is_planned);
        if !is_harmless {
            self.doubt();
        }
        is_harmless
    }

    fn is_planned_read(&self, command: &Command, is_planned: IsPlanned) -> bool {
        let Command::Read(statement) = command else { return false };
        self.held_read_is_planned().unwrap_or_else(|| self.context.is_some() && is_planned(statement))
    }

    /// `None` unless these messages are those of a read that was held.
    fn held_read_is_planned(&self) -> Option<bool> {
        self.client.released.as_ref()?.is_planned
    }

    fn end_batch(&mut self, is_quick: bool) {
        (self.client.released, self.client.bound, self.client.is_first_batch) = (None, None, false);
        self.client.unanswered = if is_quick { Unanswered::Quick } else { Unanswered::Other };
    }
}
