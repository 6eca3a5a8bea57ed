//! What hits would have done to the unnamed statement and portal. Most clients replace both with their next
//! messages, so it is done only if they do not.

use std::rc::Rc;

use super::Session;
use super::own::Batch;
use super::pending::Owner;
use super::prepared::Prepared;
use crate::proxy::wire::message::HEADER;

#[derive(Default)]
pub(super) struct Owed {
    pub statement: Option<Debt<Rc<Prepared>>>,
    /// With its Bind's arguments. Only a transaction keeps a portal.
    pub portal: Option<Debt<(Rc<Prepared>, Vec<u8>)>>,
}

pub(super) enum Debt<T> {
    Dropped,
    Replaced(T),
}

impl Session {
    /// `None` if the next message must wait. A later one might be skipped after an error, so only this one can
    /// cancel the debt.
    pub(super) fn restore_statement(&mut self, kind: u8) -> Option<()> {
        let replaces_it = kind == b'Q' || (kind == b'P' && self.upstream.unread().get(HEADER) == Some(&0));
        match self.owed.statement.take().filter(|_| !replaces_it) {
            Some(Debt::Dropped) => self.send(Owner::Silent, Batch::default().close_unnamed(b'S')),
            Some(Debt::Replaced(prepared)) => {
                self.begin_question(|batch| batch.parse_unnamed(&prepared.source));
                return None;
            }
            None => {}
        }
        Some(())
    }

    /// The portal had run to its end, so it gives no more rows, whatever the snapshot.
    pub(super) fn restore_portal(&mut self, kind: u8, size: usize) {
        let body = &self.upstream.unread()[HEADER..size];
        let uses_it = matches!((kind, body), (b'E', [0, ..]) | (b'D', [b'P', 0, ..]));
        match self.owed.portal.take_if(|_| uses_it) {
            Some(Debt::Dropped) => self.send(Owner::Silent, Batch::default().close_unnamed(b'P')),
            Some(Debt::Replaced((prepared, arguments))) => {
                let bound = Batch::default().parse(&prepared.source).bind_for_client(&arguments);
                self.send(Owner::Silent, bound.close().execute_unnamed());
                self.doubt();
            }
            None => {}
        }
    }
}
