//! The columns that a table's reads were last allowed to show. They stand in for a manifest that is gone.

use super::catalog::{Attribute, Table};
use crate::protocol::manifest::Shape;

#[derive(Clone)]
pub(crate) struct KnownColumns {
    oid: u32,
    /// Each with its number.
    names: Vec<(String, i16)>,
}

impl KnownColumns {
    pub(super) fn of(table: &Table, columns: &[&Attribute]) -> Self {
        Self {
            oid: table.oid,
            names: columns.iter().map(|column| (column.name.clone(), column.number)).collect(),
        }
    }

    pub(super) fn cached_in(shape: &Shape) -> Self {
        let cached = shape.columns.iter().filter(|column| column.cached);
        Self { oid: shape.oid, names: cached.map(|column| (column.name.clone(), column.number)).collect() }
    }

    /// The number keeps a hidden column from coming back under the name of one that was shown.
    pub(super) fn still_in<'t>(&self, table: &'t Table) -> Vec<&'t Attribute> {
        let is_known = |column: &&Attribute| {
            self.names.iter().any(|(name, number)| {
                *name == column.name && (*number == column.number || self.oid != table.oid)
            })
        };
        table.columns.iter().filter(is_known).collect()
    }
}
