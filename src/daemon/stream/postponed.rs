//! The writes of the transactions that commit while a large one is being written.

use std::collections::BTreeSet;

use super::batch::{Action, Batch};
use crate::protocol::lsn::Lsn;

/// Their keys are removed from Redis as they come, so forgetting these only costs misses.
#[derive(Default)]
pub(super) struct Postponed {
    pub batch: Batch,
    /// Those that it has rows of.
    tables: BTreeSet<usize>,
}

impl Postponed {
    /// To be called before each write, so that no suspension goes unseen.
    pub fn add(&mut self, streamed: &Batch, is_trusted: impl Fn(usize) -> bool) {
        // A row from before its table's trouble must not come back after the sweep.
        if self.batch.is_full() || !self.tables.iter().copied().all(&is_trusted) {
            *self = Self::default();
        }
        for write in streamed.ready() {
            let row = match &write.action {
                Action::Set(row) if is_trusted(write.table) => Some(&streamed.bytes[row.clone()]),
                _ => None,
            };
            self.tables.extend(row.map(|_| write.table));
            self.batch.push_copy(write, &streamed.bytes[write.key.clone()], row);
        }
        self.batch.commit(Lsn(0));
    }
}

#[cfg(test)]
mod tests {
    use super::super::batch::Write;
    use super::*;
    use crate::protocol::key::Bucket;

    /// Adds a write to table 0, and gives what is then due: each key, and its row's length.
    fn add(
        postponed: &mut Postponed,
        key: u8,
        row: Option<usize>,
        is_trusted: bool,
    ) -> Vec<(u8, Option<usize>)> {
        let write = Write { table: 0, bucket: Bucket::of(b"", false), key: 0..0, action: Action::Delete };
        let mut streamed = Batch::default();
        streamed.push_copy(&write, &[key], row.map(|length| vec![0; length]).as_deref());
        streamed.commit(Lsn(1));
        postponed.add(&streamed, |_| is_trusted);
        let length =
            |write: &Write| if let Action::Set(row) = &write.action { Some(row.len()) } else { None };
        let writes = postponed.batch.ready_writes().into_iter();
        writes.map(|write| (postponed.batch.bytes[write.key.start], length(write))).collect()
    }

    #[test]
    fn the_last_write_to_a_key_counts() {
        let mut postponed = Postponed::default();
        add(&mut postponed, 1, Some(5), true);
        assert_eq!(add(&mut postponed, 2, Some(6), true), [(1, Some(5)), (2, Some(6))]);
        assert_eq!(add(&mut postponed, 1, None, true), [(2, Some(6)), (1, None)]);
    }

    #[test]
    fn no_row_outlives_its_tables_suspension() {
        let mut postponed = Postponed::default();
        add(&mut postponed, 1, Some(5), true);
        add(&mut postponed, 2, Some(6), false);
        assert_eq!(add(&mut postponed, 3, Some(7), true), [(2, None), (3, Some(7))]);
    }

    #[test]
    fn a_full_one_begins_anew() {
        let mut postponed = Postponed::default();
        add(&mut postponed, 1, Some(9 << 20), true);
        assert_eq!(add(&mut postponed, 2, Some(6), true), [(2, Some(6))]);
    }
}
