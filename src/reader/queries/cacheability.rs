//! Whether a statement may be cached, judged by the relations that it read.

use std::sync::Arc;
use std::time::Duration;

use super::manifest_copy::TablesByOid;
use super::parameters::Parameters;
use super::run::Inspection;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::{TaggedKey, digest, short_digest};
use crate::reader::route::Route;

/// Other readers store their entries in other forms. Change it with the form of ours.
const KIND_OF_READER: &str = "rust 1";

/// The error says why not.
pub(super) type Cacheability = Result<Arc<Cacheable>, Route>;

pub(super) struct Cacheable {
    /// In the order of their names, and never empty.
    pub tables: Vec<Arc<CachedTable>>,
    /// Of the statement and who runs it. The settings that spell values are the same for all our connections.
    digest: String,
}

/// The `earlier` tables stay, because a function may read them only for some parameters.
pub(super) fn judge(
    sql: &str,
    run: &Inspection,
    manifest: &TablesByOid,
    earlier: Option<&Cacheable>,
) -> Cacheability {
    let earlier =
        earlier.iter().flat_map(|earlier| &earlier.tables).map(|table| &table.entry.definition.shape.oid);
    let mut tables: Vec<_> =
        run.relations.iter().chain(earlier).filter_map(|oid| manifest.get(oid)).cloned().collect();
    tables.sort_by(|one, other| one.label.cmp(&other.label));
    tables.dedup_by(|one, other| one.label == other.label);
    let cacheable = Cacheable { tables, digest: identify(sql, run) };
    if !cacheable.covers(sql, run) {
        Err(Route::Unmanaged)
    } else if cacheable.tables.is_empty() {
        Err(Route::NoTable)
    } else if cacheable.tables.iter().any(|table| table.is_restricted()) {
        Err(Route::Restricted)
    } else {
        Ok(Arc::new(cacheable))
    }
}

fn identify(sql: &str, run: &Inspection) -> String {
    digest([KIND_OF_READER, sql, &run.role, &run.search_path].map(Some))
}

impl Cacheable {
    /// Whether our tables' stamps change with all that this run read. They would not with a partition that the
    /// daemon has yet to notice, which could be detached again before it does.
    pub fn covers(&self, sql: &str, run: &Inspection) -> bool {
        let is_watched = |&oid| self.tables.iter().any(|table| table.watches(Some(oid)));
        run.relations.iter().all(is_watched) && self.digest == identify(sql, run)
    }

    pub fn key(&self, parameters: &Parameters, has_tags: bool) -> TaggedKey {
        let head = self.tables.first().map_or("", |table| table.internal_keys.head());
        let digest = short_digest([&self.digest, parameters.json()].map(Some));
        TaggedKey::new([head, "query:", &digest].concat(), has_tags)
    }

    pub fn is_sharded(&self) -> bool {
        self.tables.iter().any(|table| table.settings.sharded)
    }

    pub fn max_staleness(&self) -> Duration {
        self.least(CachedTable::max_staleness)
    }

    pub fn ttl_ms(&self) -> u64 {
        self.least(|table| table.entry.definition.options.jittered_ttl_ms())
    }

    pub fn most_bytes(&self) -> u64 {
        self.least(|table| table.settings.max_row_size)
    }

    fn least<T: Ord + Default>(&self, of: impl Fn(&CachedTable) -> T) -> T {
        self.tables.iter().map(|table| of(table)).min().unwrap_or_default()
    }
}
