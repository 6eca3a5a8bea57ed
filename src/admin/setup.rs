//! Creates and updates the schema, the publication and the manifest, or says how to.

use super::blockers::require_no_schema_work;
use super::preflight::Preflight;
use super::publication::{self, Step, additions, removals};
use super::store::Store;
use super::{change_log, grants, kept_hidden, migrations, repair, waiting};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::postgres::in_schema;
use crate::postgres::session::Session;
use crate::protocol::name::{TableName, quote};

pub(crate) const NOT_ALLOWED: &str = "42501";

/// Who sets up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum By {
    /// It may show what the manifest hides.
    Command,
    Daemon,
}

/// All that an administrator has to run, once or twice, for the URL's role and the `readers`.
pub(crate) fn script(preflight: &Preflight, config: &Config, readers: &[String]) -> String {
    let mut steps = additions(&config.settings.publication, &preflight.catalog, preflight.sound_tables());
    steps.extend(needless(preflight));
    let reader_grants: String = readers.iter().map(|role| grants::for_reader(preflight, role)).collect();
    format!(
        "BEGIN;\nSET LOCAL lock_timeout = '5s';\n\n{}\n{}{reader_grants}\n{}\nCOMMIT;\n",
        install(preflight, config),
        grants::for_daemon(preflight, config.postgres.user()),
        publication::script(&steps)
    )
}

fn install(preflight: &Preflight, config: &Config) -> String {
    let pieces = include_str!("../../sql/grants.sql").split("{role}");
    let pieces: Vec<_> = pieces.map(|piece| in_schema(piece, &config.schema)).collect();
    let migrations = migrations::script(&config.schema, preflight.schema_version);
    format!("{migrations}\n{}", pieces.join(&quote(config.postgres.user())))
}

/// Takes out of the publication what is not configured.
fn needless(preflight: &Preflight) -> Vec<Step> {
    let kept = preflight.desired.kept_published(preflight.manifest.as_ref(), &preflight.catalog);
    removals(&preflight.desired.settings.publication, &preflight.catalog, &kept)
}

/// Makes the database match the configuration. After an error the session must be dropped.
///
/// On an existing installation a new table that cannot be published now gets its entry all the same, which hides
/// its excluded columns from readers. The leader then keeps trying to publish it.
pub(crate) async fn apply(session: &Session, preflight: &Preflight, config: &Config, by: By) -> Result<()> {
    let refused = |error: Error| match error.has_code(NOT_ALLOWED) {
        true => error.definite().reword(|cause| {
            format!(
                "the role {:?} may not set walcache up ({cause}).\n\n{}\n\
                 -- Have an administrator run the SQL above, which `walcache setup --print` also gives.",
                config.postgres.user(),
                script(preflight, config, &[])
            )
        }),
        false => error,
    };
    let (name, catalog) = (&config.settings.publication, &preflight.catalog);
    if preflight.manifest.is_none() {
        let schema = if preflight.is_installed() { String::new() } else { install(preflight, config) };
        let sql = schema + &publication::script(&additions(name, catalog, preflight.sound_tables()));
        session.execute(&sql).await.map_err(refused)?;
    } else if catalog.publication.is_none() {
        session.execute(&publication::script(&additions(name, catalog, []))).await.map_err(refused)?;
    } else if let Err(error) = publish_new_tables(session, preflight, config).await {
        tracing::warn!("a new table has to wait: {error}");
    }
    migrate(session, preflight, config).await;

    let store = Store { session, schema: &config.schema };
    let mut desired = preflight.listed();
    let write = async {
        let old = store.lock().await?;
        if let Some(old) = old.as_ref().filter(|_| by == By::Daemon) {
            kept_hidden::apply(session, config, old, &mut desired).await?;
        }
        store.configure(old.as_ref(), &desired).await?;
        waiting::write(&store, &preflight.waiting).await?;
        store.commit().await.map(|()| old)
    };
    let old = write.await.map_err(refused)?;
    change_log::log(old.as_ref(), &desired);
    for warning in desired.tables.values().filter_map(kept_hidden::warning) {
        tracing::warn!("{warning}");
    }
    for step in needless(preflight) {
        if let Err(error) = repair::run(session, &step).await {
            tracing::warn!("a table that is not cached stays in the publication: {error}");
        }
    }
    Ok(())
}

/// Stops at the first failure, so that locked tables cannot add up to a long delay for all the others.
async fn publish_new_tables(session: &Session, preflight: &Preflight, config: &Config) -> Result<()> {
    let is_new = |table: &&TableName| preflight.entry(&table.to_string()).is_none();
    let new_tables: Vec<_> = preflight.sound_tables().filter(is_new).collect();
    let mut steps = additions(&config.settings.publication, &preflight.catalog, new_tables);
    steps.retain(|step| step.table.is_some());
    if !steps.is_empty() {
        require_no_schema_work(session, &config.schema).await?;
    }
    for step in steps {
        repair::run(session, &step).await?;
    }
    Ok(())
}

/// Only warns if it cannot, since the first version of the schema is enough to cache tables.
async fn migrate(session: &Session, preflight: &Preflight, config: &Config) {
    let version = preflight.schema_version;
    let Some(advice) = migrations::advice(version) else { return };
    match session.execute(&migrations::script(&config.schema, version)).await {
        Ok(()) => tracing::info!(from = version, to = migrations::LATEST, "migrated the schema"),
        Err(error) => tracing::warn!("cannot migrate ({error}); {advice}"),
    }
}
