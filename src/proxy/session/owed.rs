//! What hits would have done to the unnamed statement and portal. Most clients replace both with their next
//! messages, so it is done only if they do not.

use std::rc::Rc;

use super::Session;
use super::own::Batch;
use super::pending::Owner;
use super::prepared::Prepared;
use crate::proxy::wire::message::{Fields, HEADER};

#[derive(Default)]
pub(super) struct Owed {
    /// Postgres may still hold the statement that a hit has replaced or dropped.
    pub is_statement_left: bool,
    /// The one that it replaced it with.
    pub statement: Option<Rc<Prepared>>,
    /// That one, from when the client replaces it until Postgres shows whether it has skipped that message.
    pub replaced_statement: Option<Rc<Prepared>>,
    /// With its Bind's arguments. Only a transaction keeps a portal.
    pub portal: Option<Debt>,
}

pub(super) enum Debt {
    Dropped,
    Replaced(Rc<Prepared>, Vec<u8>),
}

impl Session {
    /// A Parse waits for its tables' locks, so it is sent only once the client comes back to the statement.
    pub(super) fn restore_statement(&mut self, kind: u8, size: usize) {
        let Owed { is_statement_left, statement, replaced_statement, .. } = &mut self.owed;
        if !*is_statement_left && statement.is_none() && replaced_statement.is_none() {
            return;
        }
        let mut body = Fields(&self.upstream.unread()[HEADER..size]);
        let names_it = match kind {
            b'P' => body.text() == Some(b""),
            b'B' => body.text().and(body.text()) == Some(b""),
            b'C' | b'D' => body.0.starts_with(b"S\0"),
            _ => kind == b'Q',
        };
        let replaces_it = names_it && matches!(kind, b'Q' | b'P' | b'C');
        // The first message after a hit cannot be skipped, as a later one is after an error.
        match (std::mem::take(is_statement_left), replaces_it) {
            (true, true) => *statement = None,
            (true, false) => self.send(Owner::Silent, Batch::default().close_unnamed(b'S')),
            (false, true) => {
                *replaced_statement = statement.take().or(replaced_statement.take());
                self.send(Owner::Silent, Batch::default().checkpoint());
            }
            (false, false) => {}
        }
        if let Some(prepared) = self.owed.statement.clone().filter(|_| names_it) {
            self.send(Owner::Silent, Batch::default().parse_unnamed(&prepared.source));
        }
    }

    /// The portal had run to its end, so it gives no more rows, whatever the snapshot.
    pub(super) fn restore_portal(&mut self, kind: u8, size: usize) {
        let body = &self.upstream.unread()[HEADER..size];
        let uses_it = matches!((kind, body), (b'E', [0, ..]) | (b'D', [b'P', 0, ..]));
        match self.owed.portal.take_if(|_| uses_it) {
            Some(Debt::Dropped) => self.send(Owner::Silent, Batch::default().close_unnamed(b'P')),
            Some(Debt::Replaced(prepared, arguments)) => {
                let bound = Batch::default().parse(&prepared.source).bind_for_client(&arguments);
                self.send(Owner::Silent, bound.close().execute_unnamed());
                self.doubt();
            }
            None => {}
        }
    }
}
