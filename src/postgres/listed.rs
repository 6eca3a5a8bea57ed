//! Postgres's answer to the query of a list.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_postgres::Row;

use super::table_sql::TableSql;
use crate::error::Result;
use crate::protocol::key::Parts;

/// What Postgres answered, from one snapshot.
pub(crate) struct Listed {
    pub table_sql: Arc<TableSql>,
    /// Every commit that finished before this is reflected.
    pub asked_at: Instant,
    pub marker: Option<String>,
    /// How Postgres spells each of the list's values.
    pub spellings: Vec<Option<String>>,
    /// The JSON of each row after the offset.
    pub rows: Vec<Vec<u8>>,
    /// Every row up to the limit. `None` if they were not wanted, are too many, or one is too large to cache.
    pub members: Option<Vec<ListedMember>>,
}

pub(crate) struct ListedMember {
    pub key: Parts,
    pub digest: String,
    /// The table or partition that holds the row.
    pub relation: Option<u32>,
}

impl Listed {
    /// `None` if the answer shows the SQL to be out of date.
    pub(super) fn read(
        table_sql: &Arc<TableSql>,
        asked_at: Instant,
        mut answer: Vec<Row>,
    ) -> Result<Option<Self>> {
        // `UNION ALL` promises no order.
        answer.sort_by_cached_key(|row| row.try_get::<_, i64>(0).ok());
        let mut answer = answer.into_iter();
        let Some(head) = answer.next() else { return Ok(None) };
        let Some(marker) = table_sql.marker_if_current(&head.try_get::<_, Vec<_>>(4)?) else {
            return Ok(None);
        };
        let (mut rows, mut members) = (Vec::new(), Some(Vec::new()));
        for row in answer {
            rows.extend(row.try_get::<_, Option<String>>(1)?.map(String::into_bytes));
            match (&mut members, row.try_get(5)?) {
                (Some(members), Some(digest)) => {
                    members.push(ListedMember { key: row.try_get(2)?, digest, relation: row.try_get(3)? });
                }
                _ => members = None,
            }
        }
        Ok(Some(Self {
            table_sql: table_sql.clone(),
            asked_at,
            marker,
            spellings: head.try_get(2)?,
            rows,
            members,
        }))
    }
}
