//! The state key: a hash in each bucket that only the daemon writes.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::connect::Redis;
use crate::fault::Result;
use crate::fresh_value::FORMAT;
use crate::key::{Bookkeeping, Bucket};
use crate::lsn::Lsn;

/// A table's field is this, followed by its spelling in keys.
pub(crate) const TABLE_FIELD: &str = "table:";

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    /// The owner and sequence number of the last write, or nothing.
    pub fence: String,
    /// `None` if the key is missing, damaged or in another format.
    pub checkpoint: Option<Checkpoint>,
    /// `None` for a record that cannot be read.
    pub tables: HashMap<String, Option<TableRecord>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Checkpoint {
    /// Every transaction that committed before this position is in the bucket.
    pub applied: Lsn,
    pub marker: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TableRecord {
    pub version: i64,
    /// Why its keys cannot be trusted until a sweep has ended.
    pub suspended: Option<String>,
    pub paused: bool,
    /// It is to be warmed, and that has not finished.
    pub cold: bool,
}

impl State {
    /// One for each of [`Bucket::all`].
    pub async fn read(redis: &Redis, bookkeeping: &Bookkeeping) -> Result<Vec<Self>> {
        try_join_all(Bucket::all(redis.is_cluster()).into_iter().map(|bucket| async move {
            let key = bucket.tagged(bookkeeping.state());
            Ok(Self::from_fields(redis.node(bucket).query(redis::cmd("HGETALL").arg(key)).await?))
        }))
        .await
    }

    fn from_fields(fields: HashMap<String, String>) -> Self {
        let checkpoint = || {
            fields.get("format").filter(|format| **format == FORMAT.to_string())?;
            Some(Checkpoint {
                applied: fields.get("applied")?.parse().ok()?,
                marker: fields.get("marker")?.clone(),
            })
        };
        let tables = fields.iter().filter_map(|(field, value)| {
            Some((field.strip_prefix(TABLE_FIELD)?.to_owned(), serde_json::from_str(value).ok()))
        });
        Self {
            fence: fields.get("fence").cloned().unwrap_or_default(),
            checkpoint: checkpoint(),
            tables: tables.collect(),
        }
    }

    /// The table's record, if every bucket has the same one.
    pub fn agreed<'a>(states: &'a [Self], table: &str) -> Option<&'a TableRecord> {
        let mut records = states.iter().map(|state| state.tables.get(table)?.as_ref());
        let first = records.next()??;
        records.all(|record| record == Some(first)).then_some(first)
    }
}
