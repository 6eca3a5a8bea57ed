//! From keys that Redis lists back to primary keys.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::cached_rows::read_each;
use crate::error::Result;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::{Parts, TaggedKey};
use crate::protocol::manifest::Shape;
use crate::redis::connect::Redis;

/// The primary keys of up to `most` of the table's rows among `keys`. A hashed key cannot be read back, so
/// the primary key is then taken from the cached row, and a row that leaves it out is skipped.
pub(crate) async fn primary_keys(
    redis: &Redis,
    cached_table: &CachedTable,
    keys: &[Vec<u8>],
    most: usize,
) -> Result<Vec<Parts>> {
    let shape = &cached_table.entry.definition.shape;
    let ours = keys.iter().filter_map(|key| {
        let (untagged, bucket) = TaggedKey::untag(key, redis.has_tags())?;
        Some((TaggedKey { key: key.clone(), bucket }, shape.pattern.parse(untagged)?))
    });
    let (mut placed, parts): (Vec<_>, Vec<_>) = ours.take(most).unzip();
    if !shape.pattern.hashed {
        return Ok(parts);
    }
    placed.sort_by_key(|placed| placed.bucket);
    Ok(read_each(redis, &placed, |_, row| key_in(&row?, shape)).await?.into_iter().flatten().collect())
}

fn key_in(row: &[u8], shape: &Shape) -> Option<Parts> {
    let values: HashMap<String, &RawValue> = serde_json::from_slice(row).ok()?;
    let part = |name: &String| {
        let json = values.get(name)?.get();
        let is_scalar = shape.columns.iter().any(|column| column.name == *name && column.form.is_scalar());
        if is_scalar && json.starts_with('"') {
            serde_json::from_str(json).ok()
        } else {
            Some(json.to_owned())
        }
    };
    shape.primary_key.iter().map(part).collect()
}
