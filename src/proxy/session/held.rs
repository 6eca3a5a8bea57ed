//! What the caller can do while a read is held.

use std::rc::Rc;

use bytes::Bytes;

use super::from_client::Released;
use super::owed::Debt;
use super::own::{Answer, Batch};
use super::pending::Owner;
use super::read::{Origin, Read};
use super::{Collected, Question, Session};

const PARSE_COMPLETE: &[u8] = b"1\0\0\0\x04";

impl Session {
    /// Answers the read with what was collected for an equal one.
    pub fn hit(&mut self, read: Read, entry: Bytes) {
        self.upstream.discard(read.size);
        if self.is_in_transaction() {
            self.owed.portal = Some(if read.origin == Origin::Simple || read.closes_portal {
                Debt::Dropped
            } else {
                Debt::Replaced(read.prepared.clone(), read.arguments().to_vec())
            });
        }
        match read.origin {
            Origin::Simple => {
                self.statements.remove(b"");
                (self.owed.is_statement_left, self.owed.statement) = (true, None);
            }
            Origin::Parsed => {
                self.statements.insert(b"", read.prepared.clone());
                (self.owed.is_statement_left, self.owed.statement) = (true, Some(read.prepared));
                self.downstream.insert(Bytes::from_static(PARSE_COMPLETE));
            }
            Origin::Earlier(_) => {}
        }
        self.downstream.insert(entry);
        let ready = if self.is_in_transaction() { b"Z\0\0\0\x05T" } else { b"Z\0\0\0\x05I" };
        self.downstream.insert(Bytes::from_static(ready));
    }

    /// Passes a planned read on, and keeps its reply for [`take_collected`](Self::take_collected).
    /// With a `check`, only if that statement gives a row in the same transaction.
    pub fn collect(&mut self, read: Read, most_bytes: usize, check: Option<Rc<str>>) {
        match check {
            // Postgres 18 fails on a simple query that follows other messages with no Sync between.
            Some(check) if read.origin == Origin::Simple => self.client.check = Some(check),
            Some(check) => self.send(Owner::Silent, Batch::default().verify(&check)),
            None => {}
        }
        // Others will get this reply, so it must not depend on the settings under which Postgres last read the constants.
        let needs_stand_in =
            matches!(read.origin, Origin::Earlier(_)) && read.prepared.has_settled_constants();
        let stand_in = needs_stand_in.then(|| read.prepared.clone());
        self.client.released =
            Some(Released { first: Some(read.prepared), is_planned: Some(true), stand_in });
        self.server.collecting = Some((Vec::new(), most_bytes));
    }

    pub fn pass(&mut self, read: Read, is_planned: bool) {
        self.client.released =
            Some(Released { first: Some(read.prepared), is_planned: Some(is_planned), stand_in: None });
    }

    pub fn take_collected(&mut self) -> Option<Collected> {
        self.collected.take()
    }

    /// Holds no more reads until the transaction ends.
    pub fn leave_transaction_uncached(&mut self) {
        self.transaction.is_uncached = self.is_in_transaction();
    }

    /// Whether the statement that the read binds is still known to be the one that was parsed.
    pub fn still_knows(&self, read: &Read) -> bool {
        !matches!(&read.origin, Origin::Earlier(name) if self.statements.get(name).is_none())
    }

    pub fn forget(&mut self, name: &[u8]) {
        self.statements.remove(name);
    }

    pub fn has_named_statements(&self) -> bool {
        self.statements.has_named()
    }

    pub fn forget_named_statements(&mut self) {
        self.statements.forget_named();
    }

    /// Restarts Postgres's idle timeouts, which do not see hits.
    pub fn keep_alive(&mut self) {
        self.send(Owner::Silent, Batch::default().sync());
    }

    /// Runs a statement of ours. Wait for [`take_answer`](Self::take_answer) before anything else.
    pub fn ask(&mut self, sql: &str, parameters: &[&str]) {
        self.begin_question(|batch| batch.run(sql, parameters));
    }

    /// Asks for [`Answer::agreed_types`] of a named statement.
    pub fn compare(&mut self, name: &[u8], source: &[u8]) {
        let (owed, is_in_transaction) =
            (self.owed.statement.clone().filter(|_| name.is_empty()), self.is_in_transaction());
        self.begin_question(|batch| {
            // Only the client's own statement may wait for a lock, since that is what its cancel and timeouts end.
            let batch = batch.run("SELECT pg_catalog.set_config('lock_timeout', '20ms', true)", &[]);
            let batch = owed
                .iter()
                .fold(batch, |batch, owed| batch.parse_unnamed(&owed.source))
                .compare(source, name);
            if is_in_transaction { batch.run(r#"ROLLBACK TO "walcache.proxy""#, &[]) } else { batch }
        });
    }

    /// `Some(None)` if the question has failed.
    pub fn take_answer(&mut self) -> Option<Option<Answer>> {
        self.answer.take()
    }

    /// The savepoint keeps a failure of ours from failing the client's transaction.
    fn begin_question(&mut self, add: impl FnOnce(Batch) -> Batch) {
        let batch = if self.is_in_transaction() {
            add(Batch::default().run(r#"SAVEPOINT "walcache.proxy""#, &[]))
                .run(r#"RELEASE "walcache.proxy""#, &[])
        } else {
            add(Batch::default())
        };
        (self.question, self.answer) = (Some(Question::default()), None);
        self.send(Owner::Question, batch.sync());
    }
}
