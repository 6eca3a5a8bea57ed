//! Repairs the publication after a migration has taken a table out of it.

use super::desired::Desired;
use super::manifest_diff::reassess;
use super::publication::{self, additions, removals};
use super::store::Store;
use crate::fault::Result;
use crate::manifest::Manifest;
use crate::name::TableName;
use crate::postgres::catalog::Catalog;

/// Publishes again the tables of the manifest that can be, as after a swap, and takes their predecessors out.
pub(crate) async fn repair_publication(store: &Store<'_>) -> Result<()> {
    let manifest = store.read().await?;
    let desired = Desired::of(&manifest);
    let catalog = desired.catalog(store.session).await?;
    let name = &desired.settings.publication;
    let tables = unpublished(&manifest, &catalog);
    let mut steps = additions(name, &catalog, []);
    if steps.is_empty() && tables.is_empty() {
        return Ok(());
    }
    let shared = steps.len();
    steps.extend(additions(name, &catalog, tables).into_iter().skip(shared));
    steps.extend(removals(name, &catalog, &desired.names()));
    // One at a time, so that a locked table holds up no other.
    let mut outcome = Ok(());
    for step in steps {
        let done = store.session.execute(&step.repeatable()).await;
        if done.is_ok() {
            tracing::info!(sql = %step.sql, "mended the publication");
        }
        outcome = outcome.and(done.map_err(|fault| {
            fault.reword(|cause| format!("cannot mend the publication ({cause}); run: {};", step.sql))
        }));
    }
    outcome
}

/// The tables that lack nothing but their place in the publication.
pub(crate) fn unpublished<'a>(manifest: &'a Manifest, catalog: &Catalog) -> Vec<&'a TableName> {
    let definitions = manifest.tables.values().map(|entry| &entry.definition);
    let lacking = definitions.filter(|old| {
        let shape = reassess(Some(old), &old.options, &manifest.settings, catalog);
        shape.is_ok_and(|shape| publication::stamp(catalog, shape.oid).is_none())
    });
    lacking.map(|definition| &definition.options.table).collect()
}
