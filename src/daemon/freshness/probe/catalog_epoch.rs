//! The catalog epoch, which outdates every plan and entry when something that they may rest on has changed.
//!
//! It is random, and not the fingerprint itself, because a fingerprint comes back when a change is undone. Entries
//! that were read after the change but before the probe saw it would then count again.

use tokio_postgres::types::Type;

use crate::admin::store::json;
use crate::error::Result;
use crate::postgres::session::{Query, Session};
use crate::protocol::key::short_digest;
use crate::protocol::manifest::Manifest;
use crate::protocol::name::TableName;
use crate::redis::state::{CatalogEpoch, RelationVersions};

/// Changes with anything in the catalog that a statement on some tables may rest on.
#[derive(Clone, PartialEq)]
pub(super) struct Fingerprint {
    content: String,
    relations: RelationVersions,
}

impl Fingerprint {
    pub async fn read(
        session: &Session,
        tables: impl Iterator<Item = &TableName>,
        role_changes: i64,
    ) -> Result<Self> {
        let names: Vec<_> = tables.map(|table| &table.name).collect();
        let sql = include_str!("../../../../sql/catalog_fingerprint.sql");
        let row = session.row(sql, &[(&names, Type::TEXT_ARRAY)]).await?;
        let content = format!("{} {role_changes}", row.try_get::<_, &str>(0)?);
        Ok(Self { content, relations: RelationVersions { rows: row.try_get(1)?, files: row.try_get(2)? } })
    }
}

/// The epoch for the catalog and the manifest as they are now: `last`, unless they have changed.
pub(super) fn current(
    catalog: Fingerprint,
    manifest: &Manifest,
    marker: &str,
    last: Option<CatalogEpoch>,
) -> CatalogEpoch {
    let Fingerprint { content, relations } = catalog;
    // Another version of the daemon may plan differently.
    let parts = [env!("CARGO_PKG_VERSION"), marker, &content, &planned_from(manifest)];
    let fingerprint = short_digest(parts.map(Some));
    // A new row with the old content is a change that was undone, such as a grant. But `TRUNCATE` makes one too, with
    // a new file, and must cost only its own table.
    let is_undone = |last: &RelationVersions| last.rows != relations.rows && last.files == relations.files;
    let unchanged = last.filter(|last| last.fingerprint == fingerprint && !is_undone(&last.relations));
    let name = unchanged.map_or_else(|| format!("{:x}", fastrand::u64(..)), |last| last.name);
    CatalogEpoch { name, fingerprint, relations }
}

/// What the planner reads of the manifest. A table's version is left out, so that a `flush` costs only that table.
fn planned_from(manifest: &Manifest) -> String {
    let definitions = manifest.tables.values().map(|entry| &entry.definition);
    let tables = definitions.map(|table| {
        let hidden: Vec<_> = table.shape.columns.iter().filter(|c| !c.cached).map(|c| c.number).collect();
        (&table.options, table.shape.oid, &table.shape.primary_key, hidden)
    });
    json(&(&manifest.salt, manifest.settings.max_row_size, tables.collect::<Vec<_>>()))
}
