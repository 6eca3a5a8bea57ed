//! `walcache teardown`

use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::say;
use crate::admin;
use crate::admin::slot::{IN_USE, MISSING, Slot};
use crate::admin::store::Store;
use crate::admin::stray_slots::StraySlot;
use crate::admin::uninstall::Uninstall;
use crate::config::Config;
use crate::daemon::context::REDIS_TIMEOUT;
use crate::daemon::other_database::OtherDatabase;
use crate::error::{Error, Result};
use crate::postgres::manifest;
use crate::postgres::session::Session;
use crate::protocol::key::{InternalKeys, Pattern, TaggedKey};
use crate::protocol::manifest::Manifest;
use crate::redis::connect::Redis;
use crate::redis::scan::Scan;

const PATIENCE: Duration = Duration::from_secs(2);
const PAGE: usize = 1000;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Change nothing, and print the SQL for an administrator
    #[arg(long)]
    print: bool,
}

/// Removes only what the manifest names, and the manifest last, so that it can be run again after a failure.
pub(super) async fn run(config: &Config, arguments: Arguments) -> Result<()> {
    let session = admin::connect(&config.postgres).await?;
    let manifest = manifest::read(&session, &config.schema, None).await?;
    if manifest.is_none() && !manifest::is_installed(&session, &config.schema).await? {
        let stray = Slot::read(&session, &config.settings.slot).await.ok().flatten().map(|_| {
            format!(
                " If the slot {0:?} was walcache's: SELECT pg_drop_replication_slot('{0}');",
                config.settings.slot
            )
        });
        return say(format_args!(
            "{}Nothing to remove: the schema {:?} holds no walcache.{}",
            if arguments.print { "-- " } else { "" },
            config.schema,
            stray.unwrap_or_default()
        ));
    }
    let settings = manifest.as_ref().map_or(&config.settings, |manifest| &manifest.settings);
    let uninstall = Uninstall { schema: &config.schema, settings };
    if arguments.print {
        return say(uninstall.script());
    }
    if let Some(objects) = uninstall.forbidden(&session).await? {
        return Err(Error::postgres(format!(
            "nothing was removed, because the role {:?} may not drop {objects}. Run this again with the owner's URL in \
             --postgres, or have the owner run the SQL below, which `walcache teardown --print` also gives.\n\n{}",
            config.postgres.user(),
            uninstall.script()
        )));
    }
    if !arguments.yes {
        confirm(&format!(
            "Remove the slot {:?}, the publication {:?} and the schema {:?} from {}, and walcache's keys from {}?",
            settings.slot, settings.publication, config.schema, config.postgres, config.redis
        ))?;
    }
    // First, since it is the one that can fill a disk.
    drop_slot(&session, &settings.slot).await?;
    for stray in StraySlot::find(&config.postgres, &session, &settings.slot).await.into_iter().flatten() {
        stray.drop().await?;
    }
    let keys = match &manifest {
        Some(manifest) => delete_keys(config, &session, manifest).await.map_err(|error| {
            error.reword(|cause| {
                format!("the slot is gone, but the rest needs Redis; run this again when it answers: {cause}")
            })
        })?,
        None => 0,
    };
    let (sql, drop_schema) = (uninstall.drop_objects(), uninstall.drop_schema());
    session.execute(&sql).await.map_err(|error| {
        error.reword(|cause| format!("the slot and the keys are gone, but not the rest ({cause}). Have their owner run:\n\n{sql}{drop_schema}"))
    })?;
    if let Err(error) = session.execute(&drop_schema).await {
        tracing::warn!("the schema {:?} stays, with nothing of walcache's in it: {error}", config.schema);
    }
    say(format_args!("Removed the slot, the publication, the manifest and {keys} keys."))
}

fn confirm(question: &str) -> Result<()> {
    if !stdin().is_terminal() {
        return Err(Error::usage(
            "teardown asks before it removes anything, and there is no terminal: add --yes",
        ));
    }
    write!(stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new(crate::error::Kind::Local, "nothing was removed")),
    }
}

async fn drop_slot(session: &Session, name: &str) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while Slot::read(session, name).await?.is_some() {
        match Slot::drop(session, name).await {
            Err(error) if error.has_code(IN_USE) && Instant::now() < deadline => {
                sleep(Duration::from_millis(100)).await
            }
            Err(error) if error.has_code(IN_USE) => {
                return Err(Error::postgres(format!(
                    "a daemon is running on the slot {name:?}: stop it, and any standby, first"
                )));
            }
            // A temporary one has ended with its daemon.
            Err(error) if error.has_code(MISSING) => {}
            dropped => return dropped,
        }
    }
    Ok(())
}

async fn delete_keys(config: &Config, session: &Session, manifest: &Manifest) -> Result<usize> {
    let redis = Redis::connect(&config.redis, REDIS_TIMEOUT).await?.with_sharded(manifest.settings.sharded);
    let internal_keys = InternalKeys::new(&manifest.settings.prefix);
    let store = Store { session, schema: &config.schema };
    if OtherDatabase::default().is_writing(&store, &redis, &internal_keys).await? {
        tracing::warn!("the keys stay, since another database's daemon is writing them");
        return Ok(0);
    }
    let current = manifest.tables.values().map(|entry| &entry.definition.shape.pattern);
    let patterns: Vec<_> = current.chain(&manifest.retired).collect();
    // Without these no reader can add a key behind the scan.
    redis.delete(&internal_keys.fresh_everywhere(manifest.tables.keys(), redis.has_tags())).await?;

    let ours = |key: Vec<u8>| {
        let (untagged, bucket) = TaggedKey::untag(&key, redis.has_tags())?;
        let is_ours = untagged.starts_with(internal_keys.head())
            || patterns.iter().any(|pattern| pattern.fits(untagged));
        is_ours.then_some(TaggedKey { key, bucket })
    };
    let mut scan = Scan::new(
        &redis,
        patterns.iter().copied().map(Pattern::head).chain([internal_keys.head().to_owned()]),
        PAGE,
    );
    let mut deleted = 0;
    while let Some(page) = scan.next(&redis).await? {
        let keys: Vec<_> = page.into_iter().filter_map(ours).collect();
        redis.delete(&keys).await?;
        deleted += keys.len();
    }
    Ok(deleted)
}
