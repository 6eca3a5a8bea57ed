//! Which column a name means.

use std::rc::Rc;

use crate::planner::facts::{Family, Holds};

/// A table's own column, in one scan of that table.
#[derive(Clone, PartialEq)]
pub(super) struct Origin {
    pub scan: usize,
    pub column: Rc<str>,
    pub family: Family,
    pub rows_per_value: Option<f64>,
    /// An outer join or the like may have put a null in its place.
    pub may_be_padded: bool,
}

#[derive(Clone, Default)]
pub(super) struct Column {
    /// With none, it stands for any number of columns whose names are not known.
    pub name: Option<Rc<str>>,
    pub holds: Holds,
    pub origin: Option<Origin>,
    pub is_hidden: bool,
    /// Its table or view may have a hidden column beside it before this plan is outdated.
    pub may_gain_hidden: bool,
    pub is_unstable: bool,
}

impl Column {
    pub fn unknown(name: Option<&str>, holds: Holds) -> Self {
        Self { name: name.map(Rc::from), holds, ..Self::default() }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }

    pub fn pad(&mut self) {
        self.origin.iter_mut().for_each(|origin| origin.may_be_padded = true);
    }
}

pub(super) fn held_by<'c>(columns: impl IntoIterator<Item = &'c Column>) -> Holds {
    Holds::union(columns.into_iter().map(|column| column.holds))
}

/// Gives the first columns new names. Past one with no name, it is not known which column gets which.
pub(super) fn rename(mut columns: Vec<Column>, names: &[String]) -> Vec<Column> {
    let certain = columns.iter().take_while(|column| column.name.is_some()).count();
    if let Some(uncertain) = names.get(certain..).filter(|names| !names.is_empty()) {
        let rest = columns.split_off(certain);
        let blend = Column {
            is_hidden: rest.iter().any(|column| column.is_hidden),
            may_gain_hidden: rest.iter().any(|column| column.may_gain_hidden),
            is_unstable: rest.iter().any(|column| column.is_unstable),
            ..Column::unknown(None, held_by(&rest))
        };
        columns.resize(certain + uncertain.len() + 1, blend);
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name = Some(name.as_str().into()));
    columns
}

/// What can qualify a column's name.
pub(super) struct Item {
    /// Only a relation with no alias has one.
    pub schema: Option<String>,
    pub name: String,
    pub columns: Vec<Column>,
}

/// The rows of a `FROM`, or of a part of one.
#[derive(Default)]
pub(super) struct Rows {
    pub items: Vec<Item>,
    /// What `*` and names with no qualifier mean.
    pub columns: Vec<Column>,
    /// The scans that a condition on these rows limits.
    pub scans: Vec<usize>,
}

impl Rows {
    pub fn append(&mut self, other: Self) {
        self.items.extend(other.items);
        self.columns.extend(other.columns);
        self.scans.extend(other.scans);
    }

    pub fn pad(&mut self) {
        self.items
            .iter_mut()
            .flat_map(|item| &mut item.columns)
            .chain(&mut self.columns)
            .for_each(Column::pad);
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'s> {
    outer: Option<&'s Scope<'s>>,
    rows: Option<&'s Rows>,
    /// The queries of a `WITH`.
    named: &'s [(&'s str, Vec<Column>)],
}

impl<'s> Scope<'s> {
    pub fn with_rows(&'s self, rows: &'s Rows) -> Self {
        Self { outer: Some(self), rows: Some(rows), named: &[] }
    }

    pub fn with_named(&'s self, named: &'s [(&'s str, Vec<Column>)]) -> Self {
        Self { outer: Some(self), rows: None, named }
    }

    fn outward(&'s self) -> impl Iterator<Item = &'s Self> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }

    pub fn levels(&'s self) -> impl Iterator<Item = &'s Rows> {
        self.outward().filter_map(|scope| scope.rows)
    }

    pub fn named_query(&'s self, name: &str) -> Option<&'s [Column]> {
        self.outward()
            .flat_map(|scope| scope.named)
            .find(|(it, _)| *it == name)
            .map(|(_, columns)| &columns[..])
    }

    pub fn item(&'s self, qualifiers: &[String]) -> Option<&'s Item> {
        self.levels().flat_map(|rows| &rows.items).find(|item| match qualifiers {
            [name] => item.name == *name,
            [schema, name] => item.name == *name && item.schema.as_ref() == Some(schema),
            _ => false,
        })
    }
}
