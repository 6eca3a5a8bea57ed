//! Creates and updates the schema, the publication and the manifest, or says how to.

use std::collections::BTreeSet;

use super::desired::Desired;
use super::preflight::Preflight;
use super::publication::{self, additions, removals};
use super::store::{Store, json};
use crate::config::Config;
use crate::fault::{Fault, Result};
use crate::manifest::Manifest;
use crate::name::{TableName, quote};
use crate::postgres::in_schema;
use crate::postgres::session::Session;

const NOT_ALLOWED: &str = "42501";

/// All that an administrator has to run, once or twice, for the URL's role and the `readers`.
pub(crate) fn script(preflight: &Preflight, config: &Config, readers: &[String]) -> String {
    let (name, catalog) = (&preflight.desired.settings.publication, &preflight.catalog);
    let mut steps = additions(name, catalog, preflight.sound_tables());
    steps.extend(removals(name, catalog, &preflight.desired.names()));
    let roles = std::iter::once(config.postgres.user()).chain(readers.iter().map(String::as_str));
    let grants: String = roles.map(|role| grant_select(preflight, role)).collect();
    format!(
        "BEGIN;\nSET LOCAL lock_timeout = '5s';\n\n{}\n{grants}\n{}\nCOMMIT;\n",
        install(config),
        publication::script(&steps)
    )
}

pub(crate) fn grant_select(preflight: &Preflight, role: &str) -> String {
    let role = quote(role);
    let schemas: BTreeSet<_> = preflight.sound_tables().map(|table| quote(&table.schema)).collect();
    let usage = schemas.iter().map(|schema| format!("GRANT USAGE ON SCHEMA {schema} TO {role};\n"));
    usage
        .chain(preflight.sound_tables().map(|table| format!("GRANT SELECT ON {} TO {role};\n", table.sql())))
        .collect()
}

fn install(config: &Config) -> String {
    let pieces =
        include_str!("../../sql/install.sql").split("{role}").map(|piece| in_schema(piece, &config.schema));
    pieces.collect::<Vec<_>>().join(&quote(config.postgres.user()))
}

/// Makes the database match the configuration. After an error the session must be dropped.
pub(crate) async fn apply(session: &Session, preflight: &Preflight, config: &Config) -> Result<()> {
    let refused = |fault: Fault| match fault.has_code(NOT_ALLOWED) {
        true => fault.definite().reword(|cause| {
            format!(
                "the role {:?} may not set walcache up ({cause}).\n\n{}\n\
                 -- Have an administrator run the SQL above, which `walcache setup --print` also gives.",
                config.postgres.user(),
                script(preflight, config, &[])
            )
        }),
        false => fault,
    };
    let (name, catalog) = (&preflight.desired.settings.publication, &preflight.catalog);
    // Tables that are in the manifest already are left to the running daemon, which suspends only them.
    let listed = |table: &TableName| {
        preflight.manifest.as_ref().is_some_and(|found| found.tables.contains_key(&table.to_string()))
    };
    let mut sql = if preflight.installed { String::new() } else { install(config) };
    if !preflight.sound_tables().all(listed) || catalog.publication.is_none() {
        sql += &publication::script(&additions(name, catalog, preflight.sound_tables()));
    }
    session.execute(&sql).await.map_err(refused)?;
    Store { session, schema: &config.schema }.update(Some(&preflight.desired)).await.map_err(refused)?;
    log_changes(preflight.manifest.as_ref(), &preflight.desired);
    for step in removals(name, catalog, &preflight.desired.names()) {
        if let Err(fault) = session.execute(&step.repeatable()).await {
            tracing::warn!(
                "a table that is not cached stays in the publication ({fault}); to take it out, run: {};",
                step.sql
            );
        }
    }
    Ok(())
}

fn log_changes(old: Option<&Manifest>, new: &Desired) {
    let Some(old) = old.map(Desired::of) else {
        return tracing::info!(tables = new.tables.len(), "wrote the manifest");
    };
    if old.settings != new.settings {
        tracing::info!(from = %json(&old.settings), to = %json(&new.settings), "changed the settings in the manifest");
    }
    for table in old.tables.keys().chain(new.tables.keys()).collect::<BTreeSet<_>>() {
        match (old.tables.get(table), new.tables.get(table)) {
            (None, _) => tracing::info!(%table, "added to the manifest"),
            (_, None) => tracing::info!(%table, "removed from the manifest"),
            (Some(from), Some(to)) if from != to => {
                tracing::info!(%table, from = %json(from), to = %json(to), "changed in the manifest")
            }
            _ => {}
        }
    }
}
