//! The hints that serve lookups.
//!
//! A hint says which row a value led to, with a digest of what the columns that the index depends on held
//! then. While they still hold that, the index still leads to that row. So no change has to touch a hint,
//! and storing one needs no lease.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{load, store_entry};
use crate::error::Result;
use crate::postgres::source::{Selection, Source};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::{Parts, TaggedKey, short_digest};
use crate::redis::connect::Redis;

const FORMAT: u32 = 2;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hint {
    format: u32,
    /// The row's key, without its tag.
    pub row: String,
    columns: Vec<String>,
    digest: String,
}

impl Hint {
    pub(super) fn new(row_key: String, row: &[u8], columns: &[String]) -> Option<Self> {
        Some(Self { format: FORMAT, row: row_key, columns: columns.to_vec(), digest: digest(row, columns)? })
    }

    /// `None` for anything but a hint, in this format, that leads to a row of this table.
    pub fn decode(stored: &[u8], cached_table: &CachedTable) -> Option<Self> {
        let hint = serde_json::from_slice::<Self>(stored).ok().filter(|hint| hint.format == FORMAT)?;
        cached_table.entry.definition.shape.pattern.fits(&hint.row).then_some(hint)
    }

    /// Whether the index still leads to the row, which is now `row`.
    pub fn holds_for(&self, row: &[u8]) -> bool {
        digest(row, &self.columns).is_some_and(|digest| digest == self.digest)
    }
}

fn digest(row: &[u8], columns: &[String]) -> Option<String> {
    let values: HashMap<String, &RawValue> = serde_json::from_slice(row).ok()?;
    let texts: Option<Vec<_>> = columns.iter().map(|column| Some(values.get(column)?.get())).collect();
    Some(short_digest(texts?.into_iter().map(Some)))
}

/// Where the hint for a lookup's values is.
pub(crate) fn key(cached_table: &CachedTable, lookup: &str, values: &[String], has_tags: bool) -> TaggedKey {
    let CachedTable { internal_keys, label, entry, .. } = cached_table;
    TaggedKey::new(internal_keys.hint(label, entry.version, lookup, values), has_tags)
}

/// Stores a hint for each of `values` that found a row in `selection`, and caches those rows. The index
/// query held no lease, so the rows are read again by a leased fill.
pub(crate) async fn store(
    source: &Source,
    redis: &Redis,
    lookup: &str,
    values: &[&Parts],
    selection: &Selection,
) -> Result<()> {
    let (table_sql, select) = (&selection.table_sql, selection.table_sql.select(Some(lookup))?);
    let Some(cached_table) = &table_sql.cached_table else { return Ok(()) };
    let options = &cached_table.entry.definition.options;
    let is_listed = options.lookups.iter().any(|listed| listed == lookup);
    if !is_listed
        || cached_table.has_hashed_keys()
        || !table_sql.is_listed_layout
        || selection.marker.is_none()
    {
        return Ok(());
    }
    let (mut rows, mut writes) = (Vec::new(), Vec::new());
    for (value, row) in values.iter().zip(&selection.rows) {
        let row_key = cached_table.untagged_row_key(&row.key);
        let hint = row.json.as_ref().and_then(|json| Hint::new(row_key, json, &select.depends_on));
        if let Some(hint) = hint.filter(|_| !(select.compares_times && names_the_clock(value))) {
            let key = key(cached_table, lookup, value, redis.has_tags());
            writes.push(async move { store_entry(redis, cached_table, &key, &hint).await });
            rows.push(&row.key);
        }
    }
    try_join_all(writes).await?;
    load(source, redis, &rows).await.map(drop)
}

/// As a date, `today` leads to another row tomorrow although no row has changed.
fn names_the_clock(value: &Parts) -> bool {
    let words = ["now", "today", "tomorrow", "yesterday"];
    value
        .iter()
        .map(|part| part.to_ascii_lowercase())
        .any(|part| words.iter().any(|word| part.contains(word)))
}
