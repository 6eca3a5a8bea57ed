//! Turns the stream's messages into writes, marks and suspensions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::batch::{Action, Batch, Transaction, Write};
use super::change_set::TableChanges;
use super::marks::{GatheredMarks, MarkEncoder};
use super::pgoutput::{Change, Message, Operation, Relation};
use super::row_encoder::{RowEncoder, Tuple, Unrendered};
use crate::admin::manifest_diff::cause;
use crate::daemon::freshness::table_state::Event;
use crate::daemon::freshness::tables::{Table, Tables};
use crate::daemon::tracked::TrackedColumns;
use crate::error::{Error, Result};
use crate::protocol::key::Bucket;
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::Mode;

pub(crate) struct Changes {
    pub batch: Batch,
    /// Each bucket's checkpoint when streaming began. What it had then is not written again.
    floors: Vec<Lsn>,
    lowest_floor: Lsn,
    /// As last described, by OID.
    relations: HashMap<u32, Relation, RandomState>,
    /// For the relations that are cached tables.
    encoders: HashMap<u32, Encoders, RandomState>,
    tracked: Arc<TrackedColumns>,
    marks: GatheredMarks,
    /// Postgres describes a partition just before the first change that it sends from it.
    just_described: Option<u32>,
    /// The tables of which Redis has part of the open transaction.
    torn: BTreeSet<usize>,
    parts: Vec<Vec<u8>>,
}

/// How the columns that the stream sends for a relation match those of a table.
struct Encoders {
    table: usize,
    row: RowEncoder,
    /// `None` if the table has no tracked column.
    marks: Option<MarkEncoder>,
}

impl Changes {
    pub fn new(start: Lsn, floors: Vec<Lsn>) -> Self {
        Self {
            batch: Batch::new(start),
            lowest_floor: floors.iter().copied().min().unwrap_or_default(),
            floors,
            relations: HashMap::default(),
            encoders: HashMap::default(),
            tracked: Arc::default(),
            marks: GatheredMarks::default(),
            just_described: None,
            torn: BTreeSet::new(),
            parts: Vec::new(),
        }
    }

    /// To be called when the manifest or the tracked columns have changed, and nothing is ready to be written.
    pub fn follow(&mut self, tables: &Tables, tracked: Arc<TrackedColumns>) {
        self.tracked = tracked;
        self.encoders =
            self.relations.values().filter_map(|relation| self.encoders_for(relation, tables)).collect();
        // What has been gathered of the open transaction left no marks for a column that is new.
        for write in self.batch.unfinished() {
            self.marks.open(write.table).give_up();
        }
    }

    fn encoders_for(&self, relation: &Relation, tables: &Tables) -> Option<(u32, Encoders)> {
        let table = tables.with_oid(relation.oid)?;
        let (definition, columns) = (tables[table].definition(), self.tracked_in(&tables[table]));
        let salt = tables.salt().filter(|_| !columns.is_empty());
        let marks =
            salt.map(|salt| MarkEncoder::new(relation, salt, &definition.shape.primary_key, &columns));
        Some((relation.oid, Encoders { table, row: RowEncoder::new(relation, definition), marks }))
    }

    fn tracked_in(&self, table: &Table) -> BTreeSet<String> {
        self.tracked.of(&table.cached.label, &table.definition().options)
    }

    /// Tells the tables of the writes that are ready, which must be visible by now. Gives the tables that have any,
    /// and what their change sets are to be told.
    pub fn announce(&mut self, tables: &mut Tables) -> (BTreeSet<usize>, Vec<TableChanges>) {
        let changed: BTreeSet<_> = self.batch.ready().iter().map(|write| write.table).collect();
        if self.batch.is_piece() {
            self.marks.commit();
        }
        let marked = self.marks.take().into_iter().filter(|(table, _)| changed.contains(table));
        let marked = marked.map(|(table, marks)| TableChanges {
            table,
            previous: tables[table].state.stamp(),
            columns: self.tracked_in(&tables[table]),
            marks,
        });
        let marked = marked.filter(|changes| !changes.columns.is_empty()).collect();
        let is_piece = self.batch.is_piece();
        let position = if is_piece { self.batch.frontier() } else { self.batch.checkpoint() };
        for &table in &changed {
            tables.tell(table, Event::Changed(position));
            if is_piece && self.torn.insert(table) {
                tables.tell(table, Event::Torn(true));
            }
        }
        if !is_piece {
            std::mem::take(&mut self.torn)
                .into_iter()
                .for_each(|table| tables.tell(table, Event::Torn(false)));
        }
        (changed, marked)
    }

    pub fn take(&mut self, message: Message<'_>, tables: &mut Tables) -> Result<()> {
        let malformed = || Error::postgres("Postgres sent a change outside a transaction");
        match message {
            Message::Begin { commit_lsn, commit_micros, xid } => {
                self.batch.begin(Transaction { xid, commit_lsn: Lsn(commit_lsn), commit_micros });
            }
            Message::Commit { end_lsn } => {
                self.batch.commit(Lsn(end_lsn));
                self.marks.commit();
            }
            Message::Relation(relation) => {
                self.just_described = Some(relation.oid);
                self.encoders.extend(self.encoders_for(&relation, tables));
                self.relations.insert(relation.oid, relation);
            }
            Message::Change(change) => {
                let transaction = self.batch.open().ok_or_else(malformed)?;
                let source = self.just_described.take();
                if transaction.commit_lsn >= self.lowest_floor {
                    self.change(&change, source, transaction.commit_lsn, tables);
                }
            }
            Message::Truncate(relations) => {
                self.just_described = None;
                if self.batch.open().ok_or_else(malformed)?.commit_lsn >= self.lowest_floor {
                    self.truncate(&relations, tables);
                }
            }
            Message::Ignored => {}
        }
        Ok(())
    }

    fn truncate(&mut self, relations: &[u32], tables: &mut Tables) {
        self.batch.touch();
        for number in relations.iter().filter_map(|oid| Some(self.encoders.get(oid)?.table)) {
            tables[number].meters.changes[Operation::Truncate as usize].inc();
            tables.suspend(number, cause::TRUNCATE, self.batch.frontier());
        }
    }

    fn change(&mut self, change: &Change<'_>, source: Option<u32>, commit_lsn: Lsn, tables: &mut Tables) {
        // Even if we do not know the table: it may be in a manifest that the next probe will bring.
        self.batch.touch();
        if let Some(partition) = source.filter(|&oid| oid != change.relation) {
            self.suspend_hidden_tables(partition, change.relation, tables);
        }
        let Some(&Encoders { table: number, row: ref encoder, ref marks }) =
            self.encoders.get(&change.relation)
        else {
            return;
        };
        tables[number].meters.changes[change.operation as usize].inc();
        // A partition that nobody watched may since have been emptied or taken away without a trace.
        let members = &tables[number].definition().shape.members;
        let watched = |oid| members.get(&oid).is_some_and(|member| member.watched_since <= commit_lsn);
        if !encoder.agrees || !source.is_none_or(watched) {
            tables.suspend(number, cause::SCHEMA, self.batch.frontier());
        }
        let old = change.old.as_deref();
        let gone = old.map(|values| (Tuple { values, old: None }, false));
        let present = change.new.as_deref().map(|values| (Tuple { values, old }, true));
        if let Some(marks) = marks {
            marks.mark(change, self.marks.open(number));
        }
        for (tuple, exists) in gone.into_iter().chain(present) {
            if encoder.key(tuple, &mut self.parts).is_none() {
                tables.suspend(number, cause::SCHEMA, self.batch.frontier());
                continue;
            }
            let (table, bytes) = (&tables[number], &mut self.batch.bytes);
            let start = bytes.len();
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
            self.batch.push(Write { table: number, bucket, key, action });
        }
    }

    /// Those that hold `partition`, whose changes come under another table's name.
    fn suspend_hidden_tables(&self, partition: u32, sent_as: u32, tables: &mut Tables) {
        let hidden = tables.iter().filter(|(_, table)| {
            let shape = &table.definition().shape;
            shape.oid != sent_as && shape.members.contains_key(&partition)
        });
        for number in hidden.map(|(number, _)| number).collect::<Vec<_>>() {
            tables.suspend(number, cause::PUBLICATION, self.batch.frontier());
        }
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
    if definition.options.mode == Mode::Invalidate {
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
