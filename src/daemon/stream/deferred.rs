//! Writes a large transaction's rows between those of later transactions, so that other tables do not wait for it.
//!
//! The checkpoint passes its commit at once. Until its last row is in Redis, its tables have no fresh key and are
//! recorded as suspended, so a successor, which will not be sent the transaction again, sweeps them.
//!
//! Later transactions only remove their keys meanwhile, and their rows follow its last. A plain `GET` then sees rows
//! arrive in the order of their commits.

use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;

use super::batch::{Batch, Write};
use super::pgoutput::Message;
use super::postponed::Postponed;
use super::reassembly::Committed;
use super::row_encoder::RowEncoder;
use super::row_writes::RowWrites;
use super::visibility::Visibility;
use super::writer::KeyWrite;
use crate::admin::manifest_diff::cause;
use crate::daemon::freshness::table_state::Event;
use crate::daemon::freshness::tables::Tables;
use crate::error::Result;
use crate::protocol::lsn::Lsn;

/// Past this the stream waits for the transaction after all.
const MOST_SUPERSEDED_BYTES: usize = 8 << 20;
const BYTES_PER_KEY: usize = 48;

pub(crate) struct Deferred {
    committed: Committed,
    /// The table of each relation that it has changed. One that is suspended meanwhile is left to its sweep.
    encoders: HashMap<u32, (usize, RowEncoder), RandomState>,
    row_writes: RowWrites,
    piece: Batch,
    /// The keys of its tables that later transactions have written.
    superseded: HashSet<Box<[u8]>, RandomState>,
    superseded_bytes: usize,
    postponed: Postponed,
    /// Until then, what the stream has gathered is from earlier transactions.
    is_commit_written: bool,
    is_read: bool,
}

impl Deferred {
    pub(super) fn new(
        committed: Committed,
        encoders: HashMap<u32, (usize, RowEncoder), RandomState>,
        row_writes: RowWrites,
        tables: &mut Tables,
    ) -> Self {
        encoders.values().for_each(|&(table, _)| tables.tell(table, Event::Deferred(true)));
        Self {
            committed,
            encoders,
            row_writes,
            piece: Batch::default(),
            superseded: HashSet::default(),
            superseded_bytes: 0,
            postponed: Postponed::default(),
            is_commit_written: false,
            is_read: false,
        }
    }

    pub fn holds_the_stream(&self) -> bool {
        self.superseded_bytes > MOST_SUPERSEDED_BYTES
    }

    /// Gathers the next piece. `frontier` is a checkpoint past every change that has been received.
    pub async fn read(&mut self, tables: &mut Tables, visibility: &Visibility, frontier: Lsn) -> Result<()> {
        let Self { committed, encoders, row_writes, piece, .. } = self;
        let take = |message: Message<'_>| {
            match message {
                Message::Relation(relation) => {
                    if let Some((table, encoder)) = encoders.get_mut(&relation.oid) {
                        *encoder = RowEncoder::new(&relation, tables[*table].definition());
                    }
                }
                Message::Change(change) => {
                    if let Some(&(table, ref encoder)) = encoders.get(&change.relation)
                        && !row_writes.gather(&change, (table, &tables[table]), encoder, Lsn(u64::MAX), piece)
                    {
                        tables.suspend(table, cause::SCHEMA, frontier);
                    }
                }
                _ => {}
            }
            Ok(())
        };
        let has_more = committed.next_piece(async |xids| visibility.aborted(xids).await, take).await?;
        self.piece.commit(Lsn(0));
        self.is_read = !has_more;
        Ok(())
    }

    /// To be called before each write, with the stream's part in it.
    pub fn announce(&mut self, streamed: &Batch, tables: &mut Tables) {
        self.encoders.retain(|_, (table, _)| tables[*table].state.is_deferred());
        if self.is_commit_written {
            for write in streamed.ready().iter().filter(|write| tables[write.table].state.is_deferred()) {
                if self.superseded.insert(streamed.bytes[write.key.clone()].into()) {
                    self.superseded_bytes += write.key.len() + BYTES_PER_KEY;
                }
            }
            self.postponed.add(streamed, |table| tables[table].state.is_trusted());
        }
        // The end of the spool is found by a read that gathers nothing.
        if self.is_read {
            self.encoders.drain().for_each(|(_, (table, _))| tables.tell(table, Event::Deferred(false)));
        }
    }

    /// What to write in place of the stream's own writes.
    pub fn interleave<'a>(&'a self, streamed: Vec<KeyWrite<'a>>, tables: &Tables) -> Vec<KeyWrite<'a>> {
        if !self.is_commit_written {
            return streamed;
        }
        if self.is_at_end() {
            let postponed = &self.postponed.batch;
            return KeyWrite::all_of(&postponed.ready_writes(), &postponed.bytes, tables, false);
        }
        let piece = KeyWrite::all_of(&self.piece_writes(tables), &self.piece.bytes, tables, true);
        streamed.into_iter().map(KeyWrite::without_row).chain(piece).collect()
    }

    pub fn piece_writes(&self, tables: &Tables) -> Vec<&Write> {
        let mut writes = self.piece.ready_writes();
        writes.retain(|write| {
            tables[write.table].state.is_deferred()
                && !self.superseded.contains(&self.piece.bytes[write.key.clone()])
        });
        writes
    }

    /// To be called after each write. Gives whether that was the last.
    pub fn written(&mut self) -> bool {
        self.piece.clear_ready();
        self.is_commit_written = true;
        self.is_at_end()
    }

    fn is_at_end(&self) -> bool {
        self.encoders.is_empty()
    }
}
