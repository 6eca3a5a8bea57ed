//! Turns the stream's messages into writes, marks and suspensions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::batch::{Batch, Transaction};
use super::change_set::TableChanges;
use super::deferred::Deferred;
use super::marks::{GatheredMarks, MarkEncoder};
use super::outline::Step;
use super::pgoutput::{Change, Message, Operation, Relation};
use super::reassembly::Committed;
use super::row_encoder::RowEncoder;
use super::row_writes::RowWrites;
use crate::admin::manifest_diff::cause;
use crate::daemon::freshness::table_state::Event;
use crate::daemon::freshness::tables::{Table, Tables};
use crate::daemon::tracked::TrackedColumns;
use crate::error::{Error, Result};
use crate::protocol::lsn::Lsn;

pub(crate) struct Changes {
    pub batch: Batch,
    row_writes: RowWrites,
    /// Every bucket had what committed before this when streaming began.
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
            row_writes: RowWrites::new(floors),
            relations: HashMap::default(),
            encoders: HashMap::default(),
            tracked: Arc::default(),
            marks: GatheredMarks::default(),
            just_described: None,
            torn: BTreeSet::new(),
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

    /// Whether the open transaction may be deferred. Otherwise it is being sent again, and some bucket has it.
    pub fn may_defer(&self) -> bool {
        self.batch.open().is_some_and(|open| self.row_writes.is_new_to_every_bucket(open.commit_lsn))
    }

    /// Takes the open transaction by its outline alone, and leaves its rows for later.
    pub(super) fn defer(&mut self, mut committed: Committed, tables: &mut Tables) -> Result<Deferred> {
        let commit_lsn = self.batch.open().map(|open| open.commit_lsn).unwrap_or_default();
        let mut changed = BTreeSet::new();
        for step in committed.take_outline() {
            match step {
                Step::Described(relation) => self.take(Message::Relation(relation), tables)?,
                Step::Truncated(relations) => self.take(Message::Truncate(relations), tables)?,
                Step::Changed(relation) => {
                    let source = self.just_described.take();
                    self.check(relation, source, commit_lsn, tables);
                    changed.insert(relation);
                }
            }
        }
        self.take(committed.commit(), tables)?;
        let encoders = changed.iter().filter_map(|oid| self.encoders_for(self.relations.get(oid)?, tables));
        let encoders = encoders.map(|(oid, encoders)| (oid, (encoders.table, encoders.row))).collect();
        Ok(Deferred::new(committed, encoders, self.row_writes.clone(), tables))
    }

    /// Suspends what a change of `relation` shows to be out of step. `source` is what was described just before it.
    fn check(&mut self, relation: u32, source: Option<u32>, commit_lsn: Lsn, tables: &mut Tables) {
        // Even if we do not know the table: it may be in a manifest that the next probe will bring.
        self.batch.touch();
        if let Some(partition) = source.filter(|&oid| oid != relation) {
            self.suspend_hidden_tables(partition, relation, tables);
        }
        let Some(encoders) = self.encoders.get(&relation) else { return };
        // A partition that nobody watched may since have been emptied or taken away without a trace.
        let members = &tables[encoders.table].definition().shape.members;
        let watched = |oid| members.get(&oid).is_some_and(|member| member.watched_since <= commit_lsn);
        if !encoders.row.agrees || !source.is_none_or(watched) {
            tables.suspend(encoders.table, cause::SCHEMA, self.batch.frontier());
        }
    }

    fn change(&mut self, change: &Change<'_>, source: Option<u32>, commit_lsn: Lsn, tables: &mut Tables) {
        self.check(change.relation, source, commit_lsn, tables);
        let Some(&Encoders { table, ref row, ref marks }) = self.encoders.get(&change.relation) else {
            return;
        };
        if let Some(marks) = marks {
            marks.mark(change, self.marks.open(table));
        }
        if !self.row_writes.gather(change, (table, &tables[table]), row, commit_lsn, &mut self.batch) {
            tables.suspend(table, cause::SCHEMA, self.batch.frontier());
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
