//! Puts tables into the publication that are not there: new ones, and those that a migration took out.
//! Takes out those whose writes it would make fail.

use super::blockers::{lock_holders, require_no_schema_work};
use super::desired::Desired;
use super::manifest_diff::current_shape;
use super::publication::{self, Step, additions, removals};
use super::store::Store;
use crate::error::{Error, Result};
use crate::postgres::catalog::Catalog;
use crate::postgres::lock_gate::LOCKED;
use crate::postgres::session::Session;
use crate::protocol::manifest::Manifest;
use crate::protocol::name::TableName;

/// [`repair_publication`] for the daemon, which nobody has told that now is a good time.
pub(crate) async fn repair_when_safe(store: &Store<'_>) -> Result<()> {
    if steps(store).await?.is_empty() {
        return Ok(());
    }
    require_no_schema_work(store.session, store.schema).await?;
    repair_publication(store).await
}

/// Publishes the tables of the manifest that can be, and takes out those that they have replaced.
pub(crate) async fn repair_publication(store: &Store<'_>) -> Result<()> {
    // One at a time, so that a locked table holds up no other.
    let mut outcome = Ok(());
    for step in steps(store).await? {
        let done = run(store.session, &step).await;
        if done.is_ok() {
            tracing::info!(sql = %step.sql, "repaired the publication");
        }
        outcome = outcome.and(done);
    }
    outcome
}

/// The error names whoever holds the table's lock, or else gives the statement for someone who may run it.
pub(crate) async fn run(session: &Session, step: &Step) -> Result<()> {
    let Err(error) = session.execute(&step.repeatable()).await else { return Ok(()) };
    if let Some(table) = step.table.as_ref().filter(|_| error.has_code(LOCKED))
        && let Some(holders) = lock_holders(session, table).await?
    {
        return Err(error.reword(|_| format!("{table} is locked by {holders}")));
    }
    Err(error.reword(|cause| format!("cannot change the publication ({cause}); run: {};", step.sql)))
}

async fn steps(store: &Store<'_>) -> Result<Vec<Step>> {
    let manifest = store.read().await?;
    let desired = Desired::of(&manifest);
    let catalog = desired.catalog(store.session).await?;
    let name = &desired.settings.publication;
    let tables = unpublished(&manifest, &catalog);
    let is_whole = tables.is_empty();
    let mut steps = additions(name, &catalog, tables);
    if !is_whole || !steps.is_empty() {
        steps.extend(removals(name, &catalog, &desired.kept_published(Some(&manifest), &catalog)));
    }
    Ok(steps)
}

pub(crate) fn is_needed(manifest: &Manifest, catalog: &Catalog) -> bool {
    !unpublished(manifest, catalog).is_empty() || !urgent_removals(manifest, catalog).is_empty()
}

/// Unpublishes the tables that cannot be updated meanwhile. It waits for no migration to end, since the application's
/// writes are failing. Gives the SQL of each that it could not, with the reason.
pub(crate) async fn unpublish_unwritable(store: &Store<'_>) -> Result<Vec<(String, Error)>> {
    let manifest = store.read().await?;
    let catalog = Desired::of(&manifest).catalog(store.session).await?;
    let mut failures = Vec::new();
    for step in urgent_removals(&manifest, &catalog) {
        match run(store.session, &step).await {
            Ok(()) => tracing::warn!(sql = %step.sql, "unpublished a table whose UPDATEs would fail"),
            Err(error) => failures.push((step.sql, error)),
        }
    }
    Ok(failures)
}

fn urgent_removals(manifest: &Manifest, catalog: &Catalog) -> Vec<Step> {
    let name = &manifest.settings.publication;
    catalog.tables.iter().filter_map(|table| publication::urgent_removal(name, catalog, table)).collect()
}

/// The tables that lack nothing but their place in the publication.
fn unpublished<'a>(manifest: &'a Manifest, catalog: &Catalog) -> Vec<&'a TableName> {
    let definitions = manifest.tables.values().map(|entry| &entry.definition);
    let lacking = definitions.filter(|old| old.unknown_requirements().is_none()).filter(|old| {
        let shape = current_shape(Some(old), &old.options, &manifest.settings, catalog);
        shape.is_ok_and(|shape| publication::stamp(catalog, shape.oid).is_none())
    });
    lacking.map(|definition| &definition.options.table).collect()
}
