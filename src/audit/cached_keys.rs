//! From keys that Redis lists back to primary keys.

use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::{Parts, TaggedKey};
use crate::redis::connect::Redis;

/// The parts of the table's row keys among `keys`. With `hash_key` they are digests.
pub(crate) fn parts_of(redis: &Redis, table: &CachedTable, keys: &[Vec<u8>]) -> Vec<Parts> {
    let pattern = &table.entry.definition.shape.pattern;
    keys.iter().filter_map(|key| pattern.parse(TaggedKey::untag(key, redis.has_tags())?.0)).collect()
}
