//! The writes that have gathered since the last were sent.
//!
//! Only whole transactions leave a batch, with the last write to each key, so Redis holds no version that
//! was never committed. The exception is a transaction too big to hold, which leaves in pieces.

use std::collections::HashSet;
use std::ops::Range;

use foldhash::fast::RandomState;

use crate::protocol::key::{Bucket, Parts};
use crate::protocol::lsn::Lsn;

const CAPACITY: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transaction {
    pub xid: u32,
    pub commit_lsn: Lsn,
    /// Since 2000, by Postgres's clock.
    pub commit_micros: i64,
}

pub(crate) struct Write {
    pub table: usize,
    pub bucket: Bucket,
    /// In [`Batch::bytes`], as the row is.
    pub key: Range<usize>,
    pub action: Action,
}

pub(crate) enum Action {
    Set(Range<usize>),
    Delete,
    /// Delete, and then load from Postgres.
    Reload(Parts),
}

#[derive(Default)]
pub(crate) struct Batch {
    pub bytes: Vec<u8>,
    writes: Vec<Write>,
    /// Those that touched a published table. The open one is last, if it has.
    transactions: Vec<Transaction>,
    open: Option<Transaction>,
    /// How much of the three lists belongs to finished transactions.
    finished: Extent,
    open_is_in_pieces: bool,
    /// Everything that committed before this has been gathered.
    checkpoint: Lsn,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    bytes: usize,
    writes: usize,
    transactions: usize,
}

impl Batch {
    pub fn new(checkpoint: Lsn) -> Self {
        Self { checkpoint, ..Self::default() }
    }

    pub fn begin(&mut self, transaction: Transaction) {
        self.open = Some(transaction);
    }

    pub fn open(&self) -> Option<Transaction> {
        self.open
    }

    /// Notes that the open transaction touches a published table, so it must be visible before it is applied.
    pub fn touch(&mut self) {
        if self.transactions.len() == self.finished.transactions {
            self.transactions.extend(self.open);
        }
    }

    pub fn push(&mut self, write: Write) {
        self.writes.push(write);
    }

    /// Takes in another batch's write, with its bytes. With no row it deletes the key.
    pub fn push_copy(&mut self, write: &Write, key: &[u8], row: Option<&[u8]>) {
        let mut append = |bytes: &[u8]| {
            self.bytes.extend(bytes);
            self.bytes.len() - bytes.len()..self.bytes.len()
        };
        let (key, action) = (append(key), row.map_or(Action::Delete, |row| Action::Set(append(row))));
        self.push(Write { key, action, ..*write });
    }

    pub fn commit(&mut self, end: Lsn) {
        (self.open, self.open_is_in_pieces, self.finished) = (None, false, self.whole());
        self.advance(end);
    }

    /// Postgres has nothing more to send from before `position`.
    pub fn advance(&mut self, position: Lsn) {
        if self.open.is_none() {
            self.checkpoint = self.checkpoint.max(position);
        }
    }

    pub fn checkpoint(&self) -> Lsn {
        self.checkpoint
    }

    /// A checkpoint that is past everything received so far.
    pub fn frontier(&self) -> Lsn {
        self.open.map_or(self.checkpoint, |open| Lsn(open.commit_lsn.0.saturating_add(1)))
    }

    pub fn is_full(&self) -> bool {
        self.size_beyond(Extent::default()) > CAPACITY
    }

    /// Whether what is ready takes in part of the open transaction.
    pub fn is_piece(&self) -> bool {
        self.open_is_in_pieces || self.size_beyond(self.finished) > CAPACITY
    }

    pub fn ready_transactions(&self) -> &[Transaction] {
        &self.transactions[..self.ready_extent().transactions]
    }

    /// Every write of the transactions that are ready.
    pub fn ready(&self) -> &[Write] {
        &self.writes[..self.ready_extent().writes]
    }

    /// Those of the open transaction.
    pub fn unfinished(&self) -> &[Write] {
        &self.writes[self.finished.writes..]
    }

    /// The last write to each key in the transactions that are ready.
    pub fn ready_writes(&self) -> Vec<&Write> {
        let writes = self.ready();
        let mut seen = HashSet::with_capacity_and_hasher(writes.len(), RandomState::default());
        let mut last: Vec<_> =
            writes.iter().rev().filter(|write| seen.insert(&self.bytes[write.key.clone()])).collect();
        last.reverse();
        last
    }

    pub fn clear_ready(&mut self) {
        let extent = self.ready_extent();
        self.open_is_in_pieces = self.is_piece();
        self.finished = Extent::default();
        self.transactions.drain(..extent.transactions);
        self.writes.drain(..extent.writes);
        if extent.bytes == 0 {
            return;
        }
        self.bytes.drain(..extent.bytes);
        self.bytes.shrink_to(2 * CAPACITY);
        let shift = |range: &mut Range<usize>| {
            *range = range.start.saturating_sub(extent.bytes)..range.end.saturating_sub(extent.bytes)
        };
        for write in &mut self.writes {
            shift(&mut write.key);
            if let Action::Set(row) = &mut write.action {
                shift(row);
            }
        }
    }

    fn ready_extent(&self) -> Extent {
        if self.is_piece() { self.whole() } else { self.finished }
    }

    fn whole(&self) -> Extent {
        Extent { bytes: self.bytes.len(), writes: self.writes.len(), transactions: self.transactions.len() }
    }

    fn size_beyond(&self, extent: Extent) -> usize {
        self.bytes.len() - extent.bytes + (self.writes.len() - extent.writes) * size_of::<Write>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(batch: &mut Batch, xid: u32) {
        batch.begin(Transaction { xid, commit_lsn: Lsn(xid.into()), commit_micros: 0 });
    }

    fn set(batch: &mut Batch, key: &str, row: &str) {
        let (start, middle) = (batch.bytes.len(), batch.bytes.len() + key.len());
        batch.bytes.extend([key, row].concat().bytes());
        batch.touch();
        let action = Action::Set(middle..batch.bytes.len());
        batch.push(Write { table: 0, bucket: Bucket::of(b"", false), key: start..middle, action });
    }

    /// The transactions, and each write's key with the first byte of its row.
    fn send(batch: &mut Batch) -> (Vec<u32>, Vec<String>) {
        let (transactions, writes) = (batch.ready_transactions(), batch.ready_writes());
        let text = |write: &&Write| {
            String::from_utf8(batch.bytes[write.key.start..=write.key.end].to_vec()).unwrap()
        };
        let sent = (
            transactions.iter().map(|transaction| transaction.xid).collect(),
            writes.iter().map(text).collect(),
        );
        batch.clear_ready();
        sent
    }

    #[test]
    fn only_finished_transactions_leave_with_the_last_write_to_each_key() {
        let mut batch = Batch::default();
        begin(&mut batch, 10);
        set(&mut batch, "a", "1");
        set(&mut batch, "a", "2");
        batch.commit(Lsn(11));
        begin(&mut batch, 20);
        set(&mut batch, "a", "3");
        batch.advance(Lsn(15));
        assert_eq!((batch.checkpoint(), batch.frontier()), (Lsn(11), Lsn(21)));
        assert_eq!(send(&mut batch), (vec![10], vec!["a2".into()]));
        assert_eq!(send(&mut batch), (vec![], vec![]));
        batch.commit(Lsn(21));
        assert_eq!(send(&mut batch), (vec![20], vec!["a3".into()]));
    }

    #[test]
    fn a_transaction_that_outgrows_the_batch_leaves_in_pieces_until_it_ends() {
        let mut batch = Batch::default();
        begin(&mut batch, 10);
        set(&mut batch, "a", &"1".repeat(CAPACITY));
        assert!(batch.is_full() && batch.is_piece());
        assert_eq!(send(&mut batch), (vec![10], vec!["a1".into()]));
        set(&mut batch, "b", "2");
        assert!(batch.is_piece());
        assert_eq!((send(&mut batch), batch.checkpoint()), ((vec![10], vec!["b2".into()]), Lsn(0)));
        batch.commit(Lsn(11));
        assert!(!batch.is_piece());
    }
}
