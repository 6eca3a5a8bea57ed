//! The marks that row changes leave in their table's change set.
//!
//! A result can change only through a row that enters it or a row that was in it. The first leaves the values of its
//! tracked columns, and the second its old key. Neither needs more of the old row than the stream always gives.

use std::collections::{BTreeMap, BTreeSet};

use super::pgoutput::{Change, Operation, Relation};
use super::row_encoder::Tuple;
use crate::protocol::mark;

/// More than this in one write is a bulk change, whose marks would cost Redis more than the hits that they save.
const MOST_MARKS: usize = 2048;

/// What some changes of one table have left.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub digests: Vec<u64>,
    /// A row was updated or deleted.
    pub rewritten: bool,
    /// Some are missing, so no entry from before them may count.
    pub incomplete: bool,
}

impl Marks {
    pub fn give_up(&mut self) {
        *self = Self { incomplete: true, ..Self::default() };
    }

    fn add(&mut self, later: Self) {
        self.digests.extend(later.digests);
        self.rewritten |= later.rewritten;
        if self.incomplete || later.incomplete || self.digests.len() > MOST_MARKS {
            self.give_up();
        }
    }
}

/// By table number. A mark must go out with its own commit, so those of the open transaction are kept apart.
#[derive(Default)]
pub(crate) struct GatheredMarks {
    open: BTreeMap<usize, Marks>,
    committed: BTreeMap<usize, Marks>,
}

impl GatheredMarks {
    pub fn open(&mut self, table: usize) -> &mut Marks {
        self.open.entry(table).or_default()
    }

    pub fn commit(&mut self) {
        for (table, marks) in std::mem::take(&mut self.open) {
            self.committed.entry(table).or_default().add(marks);
        }
    }

    pub fn take(&mut self) -> BTreeMap<usize, Marks> {
        std::mem::take(&mut self.committed)
    }
}

/// Finds a table's key and tracked columns in what the stream sends for it.
pub(crate) struct MarkEncoder {
    salt: String,
    /// Positions in a tuple. `None` if the stream lacks one of the columns.
    key: Option<Vec<usize>>,
    tracked: Option<Vec<(String, usize)>>,
}

impl MarkEncoder {
    pub fn new(relation: &Relation, salt: &str, key: &[String], tracked: &BTreeSet<String>) -> Self {
        let position = |name: &String| relation.columns.iter().position(|column| column.name == *name);
        Self {
            salt: salt.to_owned(),
            key: key.iter().map(position).collect(),
            tracked: tracked.iter().map(|name| Some((name.clone(), position(name)?))).collect(),
        }
    }

    pub fn mark(&self, change: &Change<'_>, marks: &mut Marks) {
        if !marks.incomplete && (self.try_mark(change, marks).is_none() || marks.digests.len() > MOST_MARKS) {
            marks.give_up();
        }
    }

    /// `None` if a value is unknown, as a large one is that the update left alone.
    fn try_mark(&self, change: &Change<'_>, marks: &mut Marks) -> Option<()> {
        let (old, new) = (change.old.as_deref(), change.new.as_deref());
        if change.operation != Operation::Insert {
            // Postgres leaves the old key out if it is the new one.
            let tuple = Tuple { values: old.or(new)?, old: None };
            let key = self.key.as_ref()?.iter().map(|&position| tuple.get(position)?);
            marks.digests.push(self.digest(mark::OLD_KEY, &key.collect::<Option<Vec<_>>>()?));
            marks.rewritten = true;
        }
        let Some(values) = new else { return Some(()) };
        for (column, position) in self.tracked.as_ref()? {
            marks.digests.push(match (Tuple { values, old }).get(*position)? {
                Some(value) => self.digest(column, &[value]),
                None => self.digest(&format!("{column} is null"), &[b""]),
            });
        }
        Some(())
    }

    fn digest(&self, column: &str, values: &[&[u8]]) -> u64 {
        mark::digest(&self.salt, column, values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::stream::pgoutput::Datum::{self, Null, Text, Unchanged};

    fn encoder() -> MarkEncoder {
        MarkEncoder { salt: "s".into(), key: Some(vec![0]), tracked: Some(vec![("g".into(), 1)]) }
    }

    fn marks(operation: Operation, old: Option<[Datum; 2]>, new: Option<[Datum; 2]>) -> Marks {
        let mut marks = Marks::default();
        encoder().mark(
            &Change { relation: 1, operation, old: old.map(Vec::from), new: new.map(Vec::from) },
            &mut marks,
        );
        marks
    }

    #[test]
    fn a_change_leaves_its_old_key_and_its_new_values() {
        let (key, group) = (encoder().digest("", &[b"1"]), encoder().digest("g", &[b"7"]));
        let (old, new) = (Some([Text(b"1"), Null]), |id| Some([Text(id), Text(b"7")]));
        let left =
            |digests: &[u64], rewritten| Marks { digests: digests.into(), rewritten, incomplete: false };
        assert_eq!(marks(Operation::Insert, None, new(b"1")), left(&[group], false));
        assert_eq!(marks(Operation::Update, None, new(b"1")), left(&[key, group], true));
        assert_eq!(marks(Operation::Update, old, new(b"2")), left(&[key, group], true));
        assert_eq!(marks(Operation::Delete, old, None), left(&[key], true));
    }

    #[test]
    fn an_unknown_value_makes_the_marks_incomplete() {
        assert!(marks(Operation::Update, None, Some([Text(b"1"), Unchanged])).incomplete);
    }

    #[test]
    fn marks_wait_for_their_commit_and_are_bounded() {
        let mut gathered = GatheredMarks::default();
        gathered.open(0).digests = vec![1; MOST_MARKS];
        assert!(gathered.take().is_empty());
        gathered.commit();
        gathered.open(0).digests.push(2);
        gathered.commit();
        assert_eq!(gathered.take()[&0], Marks { incomplete: true, ..Marks::default() });
    }
}
