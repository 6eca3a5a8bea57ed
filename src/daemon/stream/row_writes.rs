//! Turns a row's change into the writes of its keys.

use super::batch::{Action, Batch, Write};
use super::pgoutput::Change;
use super::row_encoder::{RowEncoder, Tuple, Unrendered};
use crate::daemon::freshness::tables::Table;
use crate::protocol::key::Bucket;
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::Mode;

#[derive(Clone)]
pub(super) struct RowWrites {
    /// Each bucket's checkpoint when streaming began. What it had then is not written again.
    floors: Vec<Lsn>,
    parts: Vec<Vec<u8>>,
}

impl RowWrites {
    pub fn new(floors: Vec<Lsn>) -> Self {
        Self { floors, parts: Vec::new() }
    }

    pub fn is_new_to_every_bucket(&self, commit_lsn: Lsn) -> bool {
        self.floors.iter().all(|&floor| commit_lsn >= floor)
    }

    /// Gives false if the change does not fit the table's shape, which must then be suspended.
    pub fn gather(
        &mut self,
        change: &Change<'_>,
        (number, table): (usize, &Table),
        encoder: &RowEncoder,
        commit_lsn: Lsn,
        batch: &mut Batch,
    ) -> bool {
        table.meters.changes[change.operation as usize].inc();
        let old = change.old.as_deref();
        let gone = old.map(|values| (Tuple { values, old: None }, false));
        let present = change.new.as_deref().map(|values| (Tuple { values, old }, true));
        let mut fits = encoder.agrees;
        for (tuple, exists) in gone.into_iter().chain(present) {
            if encoder.key(tuple, &mut self.parts).is_none() {
                fits = false;
                continue;
            }
            let (start, bytes) = (batch.bytes.len(), &mut batch.bytes);
            table.definition().shape.pattern.write(&self.parts, bytes);
            let bucket = Bucket::of(&bytes[start..], self.floors.len() > 1);
            if commit_lsn < self.floors[bucket.index()] {
                bytes.truncate(start);
                continue;
            }
            bucket.append_tag(bytes);
            let key = start..bytes.len();
            let action =
                if exists { action(table, encoder, tuple, &self.parts, bytes) } else { Action::Delete };
            batch.push(Write { table: number, bucket, key, action });
        }
        fits
    }
}

/// What becomes of the key of a row that exists. Its JSON, if any, is appended to `bytes`.
fn action(
    table: &Table,
    encoder: &RowEncoder,
    tuple: Tuple<'_>,
    parts: &[Vec<u8>],
    bytes: &mut Vec<u8>,
) -> Action {
    let (definition, start) = (table.definition(), bytes.len());
    if definition.options.mode == Mode::Invalidate || parts.is_empty() {
        return Action::Delete;
    }
    if table.state.is_trusted() {
        match encoder.row(tuple, table.cached.settings.max_row_size.try_into().unwrap_or(usize::MAX), bytes) {
            Ok(()) => return Action::Set(start..bytes.len()),
            Err(Unrendered::TooLarge) => {
                table.meters.oversized_rows.inc();
                return Action::Delete;
            }
            Err(Unrendered::NeedsPostgres) => {}
        }
    }
    // A reload needs a fresh key, and cannot tell whether the row was cached or keep its expiry.
    if definition.options.mode == Mode::UpdateIfCached
        || definition.problem.is_some()
        || table.cached.entry.paused
    {
        return Action::Delete;
    }
    Action::Reload(parts.iter().map(|part| String::from_utf8_lossy(part).into_owned()).collect())
}
