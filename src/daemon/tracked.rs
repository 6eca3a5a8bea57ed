//! The columns whose values leave marks.

use std::collections::{BTreeMap, BTreeSet};

use crate::protocol::manifest::Options;

/// For each table, besides those in its `lists`. Each one costs every changed row a digest, and Redis a mark.
const MOST_COLUMNS: usize = 8;

/// Those that plans have asked for, by table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TrackedColumns(BTreeMap<String, BTreeSet<String>>);

impl TrackedColumns {
    pub fn has_room_for(&self, table: &str, column: &str) -> bool {
        self.0.get(table).is_none_or(|columns| columns.len() < MOST_COLUMNS || columns.contains(column))
    }

    /// Whether that is news.
    pub fn add(&mut self, table: &str, column: &str) -> bool {
        self.has_room_for(table, column)
            && self.0.entry(table.to_owned()).or_default().insert(column.to_owned())
    }

    /// With the columns that the table's configuration names.
    pub fn of(&self, table: &str, options: &Options) -> BTreeSet<String> {
        self.0.get(table).into_iter().flatten().chain(options.lists.iter().flatten()).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_room_for_a_few_columns() {
        let mut tracked = TrackedColumns::default();
        let added = (0..20).filter(|column| tracked.add("t", &column.to_string())).count();
        assert_eq!(added, MOST_COLUMNS);
        assert!(
            tracked.has_room_for("t", "0")
                && !tracked.has_room_for("t", "19")
                && tracked.has_room_for("u", "19")
        );
    }
}
