//! The entries that serve lists.
//!
//! The stamps are read before Postgres is asked, and stored with its answer. A commit that was applied
//! before then is in the answer. A later one that puts a row into the list changes a stamp, and one that
//! changes or removes a member changes that member's digest. So storing an entry needs no lease, and
//! nothing has to delete one.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{load, store_entry};
use crate::error::Result;
use crate::postgres::list::Wanted;
use crate::postgres::listed::Listed;
use crate::postgres::source::Source;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::fresh_value::FreshValue;
use crate::protocol::key::TaggedKey;
use crate::protocol::list::{List, MOST_MEMBERS};
use crate::redis::connect::Redis;

/// What the first round trip of a read asks for. They are all in one bucket.
#[derive(Debug)]
pub(crate) struct Keys {
    pub fresh: TaggedKey,
    pub entry: TaggedKey,
    /// The group stamp, if the list has a grouping.
    pub group: Option<TaggedKey>,
}

impl Keys {
    pub fn new(cached_table: &CachedTable, list: &List, has_tags: bool) -> Self {
        let CachedTable { internal_keys, label, .. } = cached_table;
        let group = list.grouping(&cached_table.entry.definition.options.lists).map(|columns| {
            let value = |column| list.conditions.get(column)?.as_ref().map(String::as_bytes);
            let values = columns.iter().map(|column| (column.as_str(), value(column)));
            TaggedKey::new(internal_keys.group(label, values), has_tags)
        });
        let untagged = internal_keys.list(label, &list.digest());
        let entry = match &group {
            Some(TaggedKey { bucket, .. }) => TaggedKey { key: bucket.tagged(untagged), bucket: *bucket },
            None => TaggedKey::new(untagged, has_tags),
        };
        Self { fresh: cached_table.fresh_key_beside(&entry), entry, group }
    }

    /// The stamps that the entry must have, given the values of the fresh key and the group stamp.
    /// `None` if no entry can count.
    pub fn stamps(&self, table: &CachedTable, fresh: &FreshValue, group: Option<&[u8]>) -> Option<String> {
        let group = if self.group.is_some() { Some(str::from_utf8(group?).ok()?) } else { None };
        table.stamps(fresh, group)
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    #[serde(borrow)]
    pub stamps: Cow<'a, str>,
    /// In the list's order, with the rows that its offset skips.
    #[serde(borrow)]
    pub members: Vec<Member<'a>>,
}

/// A row's untagged key and its digest.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member<'a>(#[serde(borrow)] Cow<'a, str>, &'a str);

impl<'a> Entry<'a> {
    /// `None` for anything but an entry whose members are rows of this table.
    pub fn decode(stored: &'a [u8], cached_table: &CachedTable) -> Option<Self> {
        let entry: Self = serde_json::from_slice(stored).ok()?;
        let fits = |member: &Member| cached_table.entry.definition.shape.pattern.fits(member.key());
        (entry.members.len() <= MOST_MEMBERS && entry.members.iter().all(fits)).then_some(entry)
    }
}

impl Member<'_> {
    pub fn key(&self) -> &str {
        &self.0
    }

    /// Whether `row` has the bytes that the member had when Postgres answered.
    pub fn matches(&self, row: &[u8]) -> bool {
        let mut digits = [0; 32];
        hex::encode_to_slice(&Sha256::digest(row)[..16], &mut digits).is_ok() && digits == self.1.as_bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Stored,
    /// It has too many members, or one over `max_row_size`.
    TooLarge,
    /// The daemon would not notice every change to it, or Redis is full.
    Skipped,
}

/// Reads the list from Postgres and caches it. Gives what Postgres said, and what came of caching it.
pub(crate) async fn fill(source: &Source, redis: &Redis, list: &List) -> (Result<Listed>, Result<Outcome>) {
    let before = match Before::read(source, redis, list).await {
        Ok(Ok(before)) => before,
        Ok(Err(outcome)) => return (source.list(list, Wanted::Rows).await, Ok(outcome)),
        Err(error) => return (source.list(list, Wanted::Rows).await, Err(error)),
    };
    let listed = source.list(list, Wanted::RowsAndMembers).await;
    let outcome = match &listed {
        Ok(listed) => before.store(source, redis, list, listed).await,
        Err(_) => Ok(Outcome::Skipped),
    };
    (listed, outcome)
}

/// Caches the list for somebody else, so Postgres sends only its members' keys and digests.
pub(crate) async fn fill_for_others(source: &Source, redis: &Redis, list: &List) -> Result<Outcome> {
    source.table_sql().await?;
    match Before::read(source, redis, list).await? {
        Ok(before) => before.store(source, redis, list, &source.list(list, Wanted::Members).await?).await,
        Err(outcome) => Ok(outcome),
    }
}

/// What Redis held before Postgres was asked.
struct Before {
    entry: TaggedKey,
    revision: String,
    marker: String,
    stamps: String,
}

impl Before {
    /// The inner error says why no entry can be stored.
    async fn read(source: &Source, redis: &Redis, list: &List) -> Result<Result<Self, Outcome>> {
        if list.offset > MOST_MEMBERS as u64 {
            return Ok(Err(Outcome::TooLarge));
        }
        let Some(cached_table) = source.cached_table.load_full() else { return Ok(Err(Outcome::Skipped)) };
        let keys = Keys::new(&cached_table, list, redis.has_tags());
        let asked: Vec<_> = [&keys.fresh].into_iter().chain(&keys.group).cloned().collect();
        let mut values = redis.get_many(&asked).await?.into_iter();
        let (fresh, mut group) = (values.next().flatten().unwrap_or_default(), values.next().flatten());
        let Some(fresh) = cached_table.parse_fresh(&fresh) else {
            return Ok(Err(Outcome::Skipped));
        };
        if let (Some(key), None) = (&keys.group, &group) {
            group = make_group_stamp(redis, &cached_table, key).await?;
        }
        let stamps = keys.stamps(&cached_table, &fresh, group.as_deref());
        let (revision, marker) = (cached_table.entry.revision.clone(), fresh.marker.to_owned());
        Ok(stamps.map(|stamps| Self { entry: keys.entry, revision, marker, stamps }).ok_or(Outcome::Skipped))
    }

    async fn store(self, source: &Source, redis: &Redis, list: &List, listed: &Listed) -> Result<Outcome> {
        let Some(members) = &listed.members else { return Ok(Outcome::TooLarge) };
        let Some(cached_table) = &listed.table_sql.cached_table else { return Ok(Outcome::Skipped) };
        let is_watched = cached_table.entry.revision == self.revision
            && listed.table_sql.is_listed_layout
            && listed.marker.as_ref() == Some(&self.marker)
            && members.iter().all(|member| cached_table.watches(member.relation))
            // The stream deletes the stamp of the group `7`, never that of `007`.
            && listed.spellings.iter().map(Option::as_ref).eq(list.values().map(Some));
        if !is_watched {
            return Ok(Outcome::Skipped);
        }
        let named =
            members.iter().map(|row| Member(cached_table.untagged_row_key(&row.key).into(), &row.digest));
        let entry = Entry { stamps: self.stamps.into(), members: named.collect() };
        if !store_entry(redis, cached_table, &self.entry, &entry).await? {
            return Ok(Outcome::Skipped);
        }
        let rows = load(source, redis, &members.iter().map(|member| &member.key).collect::<Vec<_>>()).await?;
        Ok(if rows.unserved { Outcome::Skipped } else { Outcome::Stored })
    }
}

/// Gives the stamp that stands afterwards, or `None` if Redis is full. A new one is random, so a stamp that
/// was deleted or has expired never comes back.
async fn make_group_stamp(redis: &Redis, table: &CachedTable, key: &TaggedKey) -> Result<Option<Vec<u8>>> {
    let ours = uuid::Uuid::new_v4().simple().to_string();
    let mut set = redis::cmd("SET");
    set.arg(key.key.as_slice()).arg(&ours).arg("NX").arg("GET");
    set.arg("PX").arg(table.entry.definition.options.ttl_ms);
    match redis.node(key.bucket).query::<Option<Vec<u8>>>(&set).await {
        Ok(theirs) => Ok(Some(theirs.unwrap_or_else(|| ours.into_bytes()))),
        Err(error) if error.has_code("OOM") => Ok(None),
        Err(error) => Err(error),
    }
}
