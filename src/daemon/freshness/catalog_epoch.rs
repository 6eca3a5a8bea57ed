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
use crate::redis::state::CatalogEpoch;

/// The epoch for the catalog and the manifest as they are now: `last`, unless they have changed.
pub(super) async fn current(
    session: &Session,
    manifest: &Manifest,
    marker: &str,
    last: Option<CatalogEpoch>,
) -> Result<CatalogEpoch> {
    let catalog =
        fingerprint(session, manifest.tables.values().map(|entry| &entry.definition.options.table)).await?;
    // Another version of the daemon may plan differently.
    let parts = [env!("CARGO_PKG_VERSION"), marker, &catalog, &planned_from(manifest)];
    let fingerprint = short_digest(parts.map(Some));
    let unchanged = last.filter(|last| last.fingerprint == fingerprint);
    Ok(unchanged.unwrap_or_else(|| CatalogEpoch { name: format!("{:x}", fastrand::u64(..)), fingerprint }))
}

/// Changes with anything in the catalog that a statement on these tables may rest on.
pub(super) async fn fingerprint(
    session: &Session,
    tables: impl Iterator<Item = &TableName>,
) -> Result<String> {
    let names: Vec<_> = tables.map(|table| &table.name).collect();
    session.value(include_str!("../../../sql/catalog_fingerprint.sql"), &[(&names, Type::TEXT_ARRAY)]).await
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
