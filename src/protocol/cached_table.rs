//! One table's entry in the manifest, with the key names that follow from it. It is all that a hit needs.

use std::sync::Arc;
use std::time::Duration;

use crate::protocol::fresh_value::FreshValue;
use crate::protocol::key::{InternalKeys, TaggedKey};
use crate::protocol::manifest::{Entry, Manifest, Settings};

const LONGEST_GUARD: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct CachedTable {
    /// The table as keys spell it.
    pub label: String,
    pub entry: Entry,
    pub settings: Settings,
    pub internal_keys: InternalKeys,
    pub fresh_key: String,
    /// What the fresh key starts with for this version of the table.
    pub fresh_head: String,
}

impl CachedTable {
    pub fn of(manifest: &Manifest, label: &str) -> Option<Arc<Self>> {
        let entry = manifest.tables.get(label)?;
        let internal_keys = InternalKeys::new(&manifest.settings.prefix);
        Some(Arc::new(Self {
            label: label.to_owned(),
            entry: entry.clone(),
            settings: manifest.settings.clone(),
            fresh_key: internal_keys.fresh(label),
            fresh_head: FreshValue::head(entry.version),
            internal_keys,
        }))
    }

    /// False if a later version has added something that this one would have to understand.
    pub fn is_understood(&self) -> bool {
        self.settings.later.required().is_none() && self.entry.definition.unknown_requirements().is_none()
    }

    pub fn row_key(&self, parts: &[String], has_tags: bool) -> TaggedKey {
        let mut key = Vec::with_capacity(64);
        self.entry.definition.shape.pattern.write(parts, &mut key);
        TaggedKey::new(key, has_tags)
    }

    /// The row's key as hints name it.
    pub fn untagged_row_key(&self, parts: &[String]) -> String {
        String::from_utf8_lossy(&self.row_key(parts, false).key).into_owned()
    }

    pub fn fresh_key_beside(&self, other: &TaggedKey) -> TaggedKey {
        TaggedKey { key: other.bucket.tagged(self.fresh_key.as_str()), bucket: other.bucket }
    }

    /// The fresh key's value, unless it is for another version of the table.
    pub fn parse_fresh<'v>(&self, value: &'v [u8]) -> Option<FreshValue<'v>> {
        FreshValue::parse(value, &self.fresh_head)
    }

    /// What a row that is kept in the process must record in order to count under this fresh key, if any can.
    pub fn stamps(&self, fresh: &FreshValue<'_>) -> Option<String> {
        let stamps = Some(fresh.stamps).filter(|stamps| stamps.revision == self.entry.revision)?;
        Some(format!(
            "{} {} {} {} {}",
            self.entry.version, fresh.marker, stamps.revision, stamps.epoch, stamps.table
        ))
    }

    pub fn has_hashed_keys(&self) -> bool {
        self.entry.definition.shape.pattern.hashed
    }

    pub fn fits(&self, parts: &[String]) -> bool {
        parts.len() == self.entry.definition.shape.primary_key.len()
    }

    /// Whether the daemon would notice this table or partition being emptied or taken away.
    pub fn watches(&self, relation: Option<u32>) -> bool {
        relation.is_some_and(|oid| self.entry.definition.shape.members.contains_key(&oid))
    }

    /// How long a lease lasts, and the absence that may replace it. Keeping it within the bound is why
    /// rows that appear with no event, as when a partition is attached, need no sweep.
    pub fn guard_ttl(&self) -> Duration {
        LONGEST_GUARD.min(self.max_staleness())
    }

    pub fn max_staleness(&self) -> Duration {
        let own = self.entry.definition.options.max_staleness_ms;
        own.map_or(self.settings.max_staleness(), Duration::from_millis)
    }
}
