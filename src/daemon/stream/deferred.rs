//! Writes a large transaction's rows between those of later transactions, so that other tables do not wait for it.
//!
//! The checkpoint passes its commit at once. Until its last row is in Redis, its tables have no fresh key and are
//! recorded as suspended, so a successor, which will not be sent the transaction again, sweeps them.

use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;

use super::batch::{Batch, Write};
use super::pgoutput::Message;
use super::reassembly::Committed;
use super::row_encoder::RowEncoder;
use super::row_writes::RowWrites;
use super::visibility::Visibility;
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
    pub batch: Batch,
    /// The keys that later transactions have written. `None` until the write that has its commit.
    superseded: Option<HashSet<Box<[u8]>, RandomState>>,
    superseded_bytes: usize,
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
            batch: Batch::default(),
            superseded: None,
            superseded_bytes: 0,
            is_read: false,
        }
    }

    pub fn holds_the_stream(&self) -> bool {
        self.superseded_bytes > MOST_SUPERSEDED_BYTES
    }

    /// Gathers the next piece. `frontier` is a checkpoint past every change that has been received.
    pub async fn read(&mut self, tables: &mut Tables, visibility: &Visibility, frontier: Lsn) -> Result<()> {
        let Self { committed, encoders, row_writes, batch, .. } = self;
        let take = |message: Message<'_>| {
            match message {
                Message::Relation(relation) => {
                    if let Some((table, encoder)) = encoders.get_mut(&relation.oid) {
                        *encoder = RowEncoder::new(&relation, tables[*table].definition());
                    }
                }
                Message::Change(change) => {
                    if let Some(&(table, ref encoder)) = encoders.get(&change.relation)
                        && !row_writes.gather(&change, (table, &tables[table]), encoder, Lsn(u64::MAX), batch)
                    {
                        tables.suspend(table, cause::SCHEMA, frontier);
                    }
                }
                _ => {}
            }
            Ok(())
        };
        let has_more = committed.next_piece(async |xids| visibility.aborted(xids).await, take).await?;
        self.batch.commit(Lsn(0));
        self.is_read = !has_more;
        Ok(())
    }

    /// To be called before each write, with the stream's part in it. Gives whether it is the last that this needs.
    pub fn announce(&mut self, streamed: &Batch, tables: &mut Tables) -> bool {
        self.encoders.retain(|_, (table, _)| tables[*table].state.is_deferred());
        if let Some(superseded) = &mut self.superseded {
            for write in streamed.ready().iter().filter(|write| tables[write.table].state.is_deferred()) {
                if superseded.insert(streamed.bytes[write.key.clone()].into()) {
                    self.superseded_bytes += write.key.len() + BYTES_PER_KEY;
                }
            }
        }
        self.superseded.get_or_insert_default();
        // The end of the spool is found by a read that gathers nothing.
        if self.is_read {
            self.encoders.drain().for_each(|(_, (table, _))| tables.tell(table, Event::Deferred(false)));
        }
        self.encoders.is_empty()
    }

    pub fn ready_writes(&self, tables: &Tables) -> Vec<&Write> {
        let is_superseded = |key| self.superseded.as_ref().is_some_and(|keys| keys.contains(key));
        let mut writes = self.batch.ready_writes();
        writes.retain(|write| {
            tables[write.table].state.is_deferred() && !is_superseded(&self.batch.bytes[write.key.clone()])
        });
        writes
    }
}
