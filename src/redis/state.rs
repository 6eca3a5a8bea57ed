//! The state key: a hash in each bucket that only the daemon writes.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::connect::Redis;
use crate::error::Result;
use crate::protocol::fresh_value::FORMAT;
use crate::protocol::key::{Bucket, InternalKeys};
use crate::protocol::lsn::Lsn;

/// A table's field is this, followed by its spelling in keys.
pub(crate) const TABLE_FIELD: &str = "table:";
pub(crate) const STAMPS_FIELD: &str = "stamps";
pub(crate) const CATALOG_FIELD: &str = "catalog";

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    /// The owner and sequence number of the last write, or nothing.
    pub fence: Vec<u8>,
    /// `None` if the key is missing, damaged or in another format.
    pub checkpoint: Option<Checkpoint>,
    /// `None` for a record that cannot be read.
    pub tables: HashMap<String, Option<TableRecord>>,
    pub stamps: Option<SavedStamps>,
    pub catalog: Option<CatalogEpoch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CatalogEpoch {
    pub name: String,
    /// It lasts for as long as the catalog and the manifest have this.
    pub fingerprint: String,
    pub relations: RelationVersions,
}

/// Digests of the rows in `pg_class` that plans rest on, and of those relations' files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RelationVersions {
    pub rows: String,
    pub files: String,
}

/// The table stamps as a leader left them when it stopped. They hold until the checkpoint moves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedStamps {
    pub checkpoint: Lsn,
    pub tables: HashMap<String, Lsn>,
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
    /// Its `warm` setting, so that the next leader can tell when that has been turned on.
    pub warm: bool,
    /// `None` where buckets disagree on it.
    pub epoch: Option<u64>,
}

impl State {
    /// One for each of [`Bucket::all`].
    pub async fn read(redis: &Redis, internal_keys: &InternalKeys) -> Result<Vec<Self>> {
        let buckets = Bucket::all(redis.has_tags()).into_iter();
        try_join_all(buckets.map(|bucket| Self::read_bucket(redis, internal_keys, bucket))).await
    }

    pub async fn read_bucket(redis: &Redis, internal_keys: &InternalKeys, bucket: Bucket) -> Result<Self> {
        let key = bucket.tagged(internal_keys.state());
        match redis.node(bucket).query(redis::cmd("HGETALL").arg(key)).await {
            Err(error) if error.has_code("WRONGTYPE") => Ok(Self::default()),
            fields => fields.map(Self::from_fields),
        }
    }

    fn from_fields(fields: HashMap<Vec<u8>, Vec<u8>>) -> Self {
        let fence = fields.get(&b"fence"[..]).cloned().unwrap_or_default();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let fields: HashMap<_, _> = fields.iter().map(|(field, value)| (text(field), text(value))).collect();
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
            fence,
            stamps: fields.get(STAMPS_FIELD).and_then(|saved| serde_json::from_str(saved).ok()),
            catalog: fields.get(CATALOG_FIELD).and_then(|saved| serde_json::from_str(saved).ok()),
            checkpoint: checkpoint(),
            tables: tables.collect(),
        }
    }

    /// The table's record, if every bucket has the same one. It has an epoch only if that is the same too.
    pub fn agreed(states: &[Self], table: &str) -> Option<TableRecord> {
        let mut records = states.iter().map(|state| state.tables.get(table)?.as_ref());
        let first = records.next()??.clone();
        records.try_fold(first, |agreed, record| {
            let record = record?;
            let epoch = agreed.epoch.filter(|_| agreed.epoch == record.epoch);
            Some(TableRecord { epoch, ..agreed })
                .filter(|agreed| *agreed == TableRecord { epoch, ..record.clone() })
        })
    }

    /// The catalog epoch, if every bucket has the same one.
    pub fn agreed_catalog(states: &[Self]) -> Option<CatalogEpoch> {
        let first = &states.first()?.catalog;
        first.clone().filter(|_| states.iter().all(|state| state.catalog == *first))
    }

    /// A table stamp that is past every change of the table that any bucket has.
    pub fn stamp(states: &[Self], table: &str) -> Option<Lsn> {
        let of_bucket = |state: &Self| {
            let applied = state.checkpoint.as_ref()?.applied;
            let saved = state.stamps.as_ref().filter(|saved| saved.checkpoint == applied);
            Some(saved.and_then(|saved| saved.tables.get(table)).map_or(applied, |&stamp| stamp))
        };
        states.iter().filter_map(of_bucket).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(applied: &str, record: &str) -> State {
        let stamps = r#"{"checkpoint": 32, "tables": {"t": 5}}"#;
        let fields =
            [("format", "1"), ("marker", "m"), ("applied", applied), ("table:t", record), ("stamps", stamps)];
        State::from_fields(fields.into_iter().map(|(field, value)| (field.into(), value.into())).collect())
    }

    #[test]
    fn buckets_that_differ_only_in_the_epoch_agree_on_none() {
        let agreed = |other: &str| {
            let record = |rest| {
                format!(r#"{{"version": 1, "suspended": null, "cold": false, "warm": false, {rest}}}"#)
            };
            let states =
                [state("20", &record(r#""paused": false, "epoch": 7"#)), state("20", &record(other))];
            State::agreed(&states, "t").map(|record| record.epoch)
        };
        assert_eq!(agreed(r#""paused": false, "epoch": 7"#), Some(Some(7)));
        assert_eq!(agreed(r#""paused": false, "epoch": 8"#), Some(None));
        assert_eq!(agreed(r#""paused": true, "epoch": 7"#), None);
    }

    #[test]
    fn saved_stamps_hold_only_while_no_checkpoint_has_moved() {
        assert_eq!(State::stamp(&[state("20", ""), state("20", "")], "t"), Some(Lsn(5)));
        assert_eq!(State::stamp(&[state("20", ""), state("21", "")], "t"), Some(Lsn(0x21)));
    }
}
