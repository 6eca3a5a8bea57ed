//! Turns the stream's messages into writes and suspensions.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use crate::admin::manifest_diff::cause;
use crate::daemon::stream::batch::{Action, Batch, Transaction, Write};
use crate::daemon::stream::pgoutput::{self, Change, Message, Operation, Relation};
use crate::daemon::stream::row_encoder::{RowEncoder, Tuple, Unrendered};
use crate::daemon::trust::tables::{Table, Tables};
use crate::fault::{Fault, Result};
use crate::key::Bucket;
use crate::lsn::Lsn;
use crate::manifest::Mode;

pub(crate) struct Changes {
    pub batch: Batch,
    /// Each bucket's checkpoint when streaming began. What it had then is not written again.
    floors: Vec<Lsn>,
    lowest_floor: Lsn,
    /// As last described, by OID.
    relations: HashMap<u32, Relation, RandomState>,
    /// For the relations that are cached tables: the table's number, and how the columns match.
    bindings: HashMap<u32, (usize, RowEncoder), RandomState>,
    /// Postgres describes a partition just before the first change that it sends from it.
    just_described: Option<u32>,
    parts: Vec<Vec<u8>>,
}

impl Changes {
    pub fn new(start: Lsn, floors: Vec<Lsn>) -> Self {
        Self {
            batch: Batch::new(start),
            lowest_floor: floors.iter().copied().min().unwrap_or_default(),
            floors,
            relations: HashMap::default(),
            bindings: HashMap::default(),
            just_described: None,
            parts: Vec::new(),
        }
    }

    /// To be called when the manifest has changed.
    pub fn rebind(&mut self, tables: &Tables) {
        self.bindings = self.relations.values().filter_map(|relation| bind(relation, tables)).collect();
    }

    pub fn take(&mut self, message: &[u8], tables: &mut Tables) -> Result<()> {
        let malformed = || Fault::postgres("Postgres sent a replication message that walcache cannot decode");
        match pgoutput::decode(message).ok_or_else(malformed)? {
            Message::Begin { commit_lsn, commit_micros, xid } => {
                self.batch.begin(Transaction { xid, commit_lsn: Lsn(commit_lsn), commit_micros });
            }
            Message::Commit { end_lsn } => self.batch.commit(Lsn(end_lsn)),
            Message::Relation(relation) => {
                self.just_described = Some(relation.oid);
                self.bindings.extend(bind(&relation, tables));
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
        for &(number, _) in relations.iter().filter_map(|oid| self.bindings.get(oid)) {
            tables[number].meters.count(Operation::Truncate);
            tables.suspend(number, cause::TRUNCATE, self.batch.frontier());
        }
    }

    fn change(&mut self, change: &Change<'_>, source: Option<u32>, commit_lsn: Lsn, tables: &mut Tables) {
        // Even if we do not know the table: it may be in a manifest that the next probe will bring.
        self.batch.touch();
        if let Some(partition) = source.filter(|&oid| oid != change.relation) {
            self.suspend_hidden_tables(partition, change.relation, tables);
        }
        let Some(&(number, ref binding)) = self.bindings.get(&change.relation) else { return };
        tables[number].meters.count(change.operation);
        // A partition that nobody watched may since have been emptied or taken away without a trace.
        let members = &tables[number].definition().shape.members;
        let watched = |oid| members.get(&oid).is_some_and(|member| member.watched_since <= commit_lsn);
        if !binding.agrees || !source.is_none_or(watched) {
            tables.suspend(number, cause::SCHEMA, self.batch.frontier());
        }
        let old = change.old.as_deref();
        let gone = old.map(|values| (Tuple { values, old: None }, false));
        let present = change.new.as_deref().map(|values| (Tuple { values, old }, true));
        for (tuple, exists) in gone.into_iter().chain(present) {
            if binding.key(tuple, &mut self.parts).is_none() {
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
                if exists { action(table, binding, tuple, &self.parts, bytes) } else { Action::Delete };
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

fn bind(relation: &Relation, tables: &Tables) -> Option<(u32, (usize, RowEncoder))> {
    let number = tables.with_oid(relation.oid)?;
    Some((relation.oid, (number, RowEncoder::new(relation, &tables[number].definition().shape))))
}

/// What becomes of the key of a row that exists. Its JSON, if any, is appended to `bytes`.
fn action(
    table: &Table,
    binding: &RowEncoder,
    tuple: Tuple<'_>,
    parts: &[Vec<u8>],
    bytes: &mut Vec<u8>,
) -> Action {
    let (definition, start) = (table.definition(), bytes.len());
    if definition.options.mode == Mode::Invalidate {
        return Action::Delete;
    }
    if table.standing.is_trusted() {
        match binding.row(
            tuple,
            table.cached_table.settings.max_row_size.try_into().unwrap_or(usize::MAX),
            bytes,
        ) {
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
        || table.cached_table.entry.paused
    {
        return Action::Delete;
    }
    Action::Reload(parts.iter().map(|part| String::from_utf8_lossy(part).into_owned()).collect())
}
