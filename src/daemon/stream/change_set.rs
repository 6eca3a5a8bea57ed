//! What one write adds to the tables' change sets.
//!
//! A change set says itself what it covers: it has `from:COLUMN` for each tracked column, and `to:EPOCH`. So a reader
//! needs no word from the daemon on what is tracked, and a set that was evicted or left behind only causes misses.

use std::collections::BTreeSet;

use redis::Cmd;

use super::marks::Marks;
use crate::daemon::freshness::tables::Table;
use crate::protocol::key::short_digest;
use crate::protocol::lsn::Lsn;
use crate::protocol::mark;

/// Past this a set loses its oldest quarter. That is about 3 MB of Redis's memory.
const MOST_MEMBERS: usize = 32_768;
/// In all the tables of one write, which keeps its script call to a few milliseconds.
const MOST_MARKS_PER_WRITE: usize = 4096;

pub(crate) struct ChangeSetWrite {
    pub key: String,
    /// If the set does not end here, or has other columns, it starts again from here.
    from: Lsn,
    to: Lsn,
    epoch: u64,
    columns: Vec<String>,
    /// With spaces between them.
    marks: String,
    /// No entry lives longer, so an idle set may go after this.
    ttl_ms: u64,
}

/// The changes of one table since its stamp was `previous`.
pub(crate) struct TableChanges {
    pub table: usize,
    pub previous: Lsn,
    pub columns: BTreeSet<String>,
    pub marks: Marks,
}

impl ChangeSetWrite {
    /// `spent` counts the marks of this write so far.
    pub fn new(changes: TableChanges, table: &Table, spent: &mut usize) -> Self {
        let TableChanges { previous, columns, mut marks, .. } = changes;
        marks.digests.sort_unstable();
        marks.digests.dedup();
        if *spent + marks.digests.len() > MOST_MARKS_PER_WRITE {
            marks.give_up();
        }
        *spent += marks.digests.len();
        let mut text = String::from(if marks.rewritten { "rewritten" } else { "" });
        for digest in marks.digests {
            text.extend([" ", &mark::spell(digest)]);
        }
        let to = table.state.stamp();
        Self {
            key: table.cached.internal_keys.change_set(&table.cached.label),
            from: if marks.incomplete { to } else { previous },
            to,
            epoch: table.state.epoch(),
            columns: columns.into_iter().collect(),
            marks: text,
            ttl_ms: table.definition().options.ttl_ms,
        }
    }

    /// As `apply.lua` reads them.
    pub fn write_arguments(&self, call: &mut Cmd) {
        call.arg(self.from.0).arg(self.to.0).arg(end_member(self.epoch));
        call.arg(&self.marks).arg(self.ttl_ms).arg(MOST_MEMBERS).arg(1 + self.columns.len());
        call.arg(format!("columns:{}", short_digest(self.columns.iter().map(Some))));
        for column in &self.columns {
            call.arg(start_member(column));
        }
    }
}

pub(crate) fn start_member(column: &str) -> String {
    format!("from:{column}")
}

fn end_member(epoch: u64) -> String {
    format!("to:{epoch:x}")
}
