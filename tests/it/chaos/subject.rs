//! What a read can ask for, and what it must be given.

use serde_json::{Value, json};

const SHELF_LIMIT: usize = 2;

/// The "row" of a list or a statement is the array of its rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Id(&'static str, i32),
    /// Whichever row has this address.
    Email(&'static str, String),
    /// A list with an order and a limit. The busy tables name its column in `lists`.
    Shelf(&'static str, i32),
    /// A list of all the rows of a group, by a column that only a plan asks to have tracked.
    Team(&'static str, i32),
    /// The rest are statements. This one reads a row by its key.
    Stamp(&'static str, i32),
    /// The rows on a shelf, which come and go.
    Members(&'static str, i32),
    /// How many rows a team has, and their highest stamp.
    Summary(&'static str, i32),
    /// A join: the orders on whichever shelf this account is on.
    Neighbours(i32),
}

impl Subject {
    /// Its kind, as the readers' scripts name it, its table and its value.
    pub fn parts(&self) -> (&'static str, &'static str, Value) {
        match self {
            Self::Id(table, id) => ("id", table, json!(id)),
            Self::Email(table, email) => ("email", table, json!(email)),
            Self::Shelf(table, shelf) => ("shelf", table, json!(shelf)),
            Self::Team(table, team) => ("team", table, json!(team)),
            Self::Stamp(table, id) => ("stamp", table, json!(id)),
            Self::Members(table, shelf) => ("members", table, json!(shelf)),
            Self::Summary(table, team) => ("summary", table, json!(team)),
            Self::Neighbours(account) => ("neighbours", "accounts", json!(account)),
        }
    }

    /// The statement and its parameter, if it is one.
    pub fn statement(&self) -> Option<(String, i32)> {
        Some(match *self {
            Self::Id(..) | Self::Email(..) | Self::Shelf(..) | Self::Team(..) => return None,
            Self::Stamp(table, id) => (format!("select stamp from {table} where id = $1"), id),
            Self::Members(table, shelf) => {
                (format!("select id, stamp from {table} where shelf = $1 order by id"), shelf)
            }
            Self::Summary(table, team) => {
                (format!("select count(*), max(stamp) from {table} where team = $1"), team)
            }
            Self::Neighbours(account) => {
                let join = "select o.id, o.stamp from accounts a join orders o on o.shelf = a.shelf";
                (format!("{join} where a.id = $1 order by o.id"), account)
            }
        })
    }

    /// `rows_of` gives all the rows that a table has in the subject's group.
    pub fn answer<'r>(&self, rows_of: impl Fn(&'static str) -> &'r [Value]) -> Option<Value> {
        let by_id = |table, column: &str, value: &Value| {
            let mut found = Vec::from_iter(rows_of(table).iter().filter(|row| row[column] == *value));
            found.sort_by_key(|row| row["id"].as_i64());
            found.into_iter()
        };
        let (stamp, brief) = (
            |row: &Value| row["stamp"].as_i64(),
            |row: &Value| json!({"id": row["id"], "stamp": row["stamp"]}),
        );
        let (_, table, value) = self.parts();
        let found = |column| by_id(table, column, &value);
        Some(match self {
            Self::Id(..) => found("id").next()?.clone(),
            Self::Email(..) => found("email").next()?.clone(),
            Self::Team(..) => found("team").cloned().collect(),
            Self::Shelf(_, shelf) => {
                let (mut rows, (limit, offset)) = (Vec::from_iter(found("shelf")), shelf_window(*shelf));
                rows.sort_by_key(|row| std::cmp::Reverse(stamp(row)));
                rows.into_iter().skip(offset).take(limit).cloned().collect()
            }
            Self::Stamp(..) => found("id").map(|row| json!({"stamp": row["stamp"]})).collect(),
            Self::Members(..) => found("shelf").map(brief).collect(),
            Self::Summary(..) => {
                json!([{"count": found("team").len(), "max": found("team").filter_map(stamp).max()}])
            }
            Self::Neighbours(_) => found("id")
                .flat_map(|account| by_id("orders", "shelf", &account["shelf"]))
                .map(brief)
                .collect(),
        })
    }
}

/// The limit and the offset of a shelf's list.
pub fn shelf_window(shelf: i32) -> (usize, usize) {
    (SHELF_LIMIT, usize::from(shelf % 4 == 0))
}
