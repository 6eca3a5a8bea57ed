//! What a list asks for: the rows where some columns equal given values or are null, in an order, with a
//! limit and an offset.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::{Error, Kind, Result, excerpt};
use crate::protocol::key::{self, short_digest};

/// A list with more members, those that its offset skips included, is not cached.
pub(crate) const MOST_MEMBERS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct List {
    /// Each column's value, or `None` for null.
    pub conditions: BTreeMap<String, Option<String>>,
    pub order_by: Vec<(String, Direction)>,
    pub limit: Option<u64>,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Direction {
    Asc,
    Desc,
}

impl Direction {
    /// As both SQL and an entry's key spell it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Asc => "asc",
            Self::Desc => "desc",
        }
    }
}

impl List {
    /// Whether the columns exist is checked when the list's SQL is written.
    pub fn new(
        conditions: impl IntoIterator<Item = (String, Option<String>)>,
        order_by: Vec<(String, Direction)>,
        limit: Option<u64>,
        offset: u64,
    ) -> Result<Self> {
        let mut list = Self { conditions: BTreeMap::new(), order_by, limit, offset };
        for (column, value) in conditions {
            if list.conditions.contains_key(&column) {
                let column = excerpt(&column);
                let message = format!("a list has two conditions on the column {column:?}: keep one");
                return Err(Error::new(Kind::Table, message));
            }
            list.conditions.insert(column, value);
        }
        key::check_size(list.values())?;
        Ok(list)
    }

    /// The conditions' values that are not null, in the order of their columns' names.
    pub fn values(&self) -> impl Iterator<Item = &String> {
        self.conditions.values().flatten()
    }

    /// The grouping whose stamp the list depends on: of those whose columns all have conditions, the
    /// longest, and then the first.
    pub fn grouping<'g>(&self, groupings: &'g [Vec<String>]) -> Option<&'g [String]> {
        let covered = |columns: &&Vec<String>| {
            !columns.is_empty() && columns.iter().all(|column| self.conditions.contains_key(column))
        };
        // Reversed, because `max_by_key` gives the last of several.
        groupings.iter().filter(covered).rev().max_by_key(|columns| columns.len()).map(Vec::as_slice)
    }

    /// What stands for the list in its entry's key.
    pub fn digest(&self) -> String {
        let (conditions, sort_keys) = (self.conditions.len().to_string(), self.order_by.len().to_string());
        let (limit, offset) = (self.limit.map(|limit| limit.to_string()), self.offset.to_string());
        let mut texts = vec![Some(conditions.as_str())];
        texts.extend(self.conditions.iter().flat_map(|(column, value)| [Some(&**column), value.as_deref()]));
        texts.push(Some(&sort_keys));
        texts.extend(self.order_by.iter().flat_map(|(column, way)| [Some(&**column), Some(way.word())]));
        texts.extend([limit.as_deref(), Some(&offset)]);
        short_digest(texts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_condition_and_huge_values_are_refused() {
        let list = |conditions: [(&str, String); 2]| {
            List::new(conditions.map(|(column, value)| (column.to_owned(), Some(value))), vec![], None, 0)
        };
        let repeated = list([("a", "1".into()), ("a", "1".into())]).unwrap_err();
        assert!(repeated.message.contains("two conditions on the column \"a\""), "{repeated}");
        let half = || "x".repeat(key::MOST_KEY_BYTES / 2);
        assert!(list([("a", half()), ("b", half())]).is_ok());
        assert_eq!(list([("a", half()), ("b", half() + "x")]).unwrap_err().kind, Kind::Key);
    }
}
