//! What a list asks for: the rows where some columns equal given values or are null, in an order, with a
//! limit and an offset.

use std::collections::BTreeMap;

use crate::error::{Error, Kind, Result, excerpt};
use crate::protocol::key;

#[derive(Clone, Debug)]
pub(crate) struct List {
    /// Each column's value, or `None` for null.
    pub conditions: BTreeMap<String, Option<String>>,
    pub order_by: Vec<(String, Direction)>,
    pub limit: Option<u64>,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Asc,
    Desc,
}

impl Direction {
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
