//! Reads the manifest.

use tokio_postgres::types::Type;

use super::in_schema;
use super::session::Query;
use crate::error::{Error, Result};
use crate::protocol::manifest::{FORMAT, Manifest};

pub(crate) const INSTALLED: &str = include_str!("../../sql/installed.sql");

pub(crate) async fn is_installed(postgres: &impl Query, schema: &str) -> Result<bool> {
    postgres.value(INSTALLED, &[(&schema, Type::TEXT)]).await
}

/// The manifest with all its tables, or `only` those. `None` if no daemon has written one.
pub(crate) async fn read(
    postgres: &impl Query,
    schema: &str,
    only: Option<&[String]>,
) -> Result<Option<Manifest>> {
    if !is_installed(postgres, schema).await? {
        return Ok(None);
    }
    read_if_changed(postgres, schema, only, &mut None).await
}

/// Also gives `None` if the manifest is still at `revision`. Leaves there the revision that it found.
pub(crate) async fn read_if_changed(
    postgres: &impl Query,
    schema: &str,
    only: Option<&[String]>,
    revision: &mut Option<String>,
) -> Result<Option<Manifest>> {
    let sql = in_schema(include_str!("../../sql/manifest.sql"), schema);
    let rows = postgres.rows(&sql, &[(&only, Type::TEXT_ARRAY), (&*revision, Type::TEXT)]).await?;
    *revision = rows.first().map(|row| row.try_get(0)).transpose()?;
    let Some(row) = rows.first() else { return Ok(None) };
    let format: i32 = row.try_get(1)?;
    if format != FORMAT {
        let message = format!(
            "the manifest in schema {schema:?} has format {format}, and this walcache knows only {FORMAT}: upgrade it"
        );
        return Err(Error::postgres(message).definite());
    }
    let damaged = |error| {
        Error::postgres(format!(
            "the manifest in schema {schema:?} is damaged ({error}): drop the schema and start the daemon again"
        ))
        .definite()
    };
    let manifest =
        row.try_get::<_, Option<&str>>(2)?.map(serde_json::from_str).transpose().map_err(damaged)?;
    Ok(manifest.map(flag_unknown_requirements))
}

/// To this version, an entry that it would have to understand more of is one with a problem. It never writes one.
fn flag_unknown_requirements(mut manifest: Manifest) -> Manifest {
    for (label, entry) in &mut manifest.tables {
        if let Some(names) = entry.definition.unknown_requirements() {
            entry.definition.problem =
                Some(format!("{label} requires {names}, which this walcache does not know: upgrade it"));
        }
    }
    manifest
}
