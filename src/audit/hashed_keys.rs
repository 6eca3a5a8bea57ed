//! Redis cannot tell the primary keys of a `hash_key` table, so they are taken from Postgres and hashed.

use std::collections::HashSet;

use super::cached_rows::read_each;
use super::pace::Pace;
use super::pages::Pages;
use crate::error::Result;
use crate::postgres::source::Source;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::{Parts, TaggedKey};
use crate::redis::connect::Redis;

/// The primary keys of those of the table's next `size` rows that are in Redis. `None` at the table's end.
pub(crate) async fn next_cached(
    source: &Source,
    redis: &Redis,
    table: &CachedTable,
    pages: &mut Pages,
    size: usize,
) -> Result<Option<Vec<Parts>>> {
    let Some(mut keys) = pages.next(source, size).await? else { return Ok(None) };
    keys.sort_by_cached_key(|key| table.row_key(key, redis.has_tags()).bucket);
    let placed: Vec<_> = keys.iter().map(|key| table.row_key(key, redis.has_tags())).collect();
    let is_cached = read_each(redis, &placed, |_, row| row.is_some()).await?;
    Ok(Some(
        keys.into_iter().zip(is_cached).filter_map(|(key, is_cached)| is_cached.then_some(key)).collect(),
    ))
}

/// Those of the hashed keys that no row has. It reads the whole of the primary key's index.
pub(super) async fn without_rows(
    source: &Source,
    table: &CachedTable,
    digests: &[&Parts],
    pace: &mut Pace,
) -> Result<HashSet<Parts>> {
    let mut left: HashSet<_> = digests.iter().map(|&parts| parts.clone()).collect();
    let (pattern, mut pages) = (&table.entry.definition.shape.pattern, Pages::default());
    while !left.is_empty()
        && let Some(keys) = pages.next(source, pace.page_size()).await?
    {
        pace.admit(keys.len()).await;
        for digests in keys.iter().filter_map(|key| pattern.parse(&table.untagged_row_key(key))) {
            left.remove(&digests);
        }
    }
    Ok(left)
}

/// The key in Redis whose parts are these digests.
pub(super) fn row_key(table: &CachedTable, digests: &Parts, has_tags: bool) -> TaggedKey {
    let (mut pattern, mut key) = (table.entry.definition.shape.pattern.clone(), Vec::new());
    pattern.hashed = false;
    pattern.write(digests, &mut key);
    TaggedKey::new(key, has_tags)
}
