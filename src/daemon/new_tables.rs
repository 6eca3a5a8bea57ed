//! Adds each waiting table to the manifest once it is in order, and follows the schemas that patterns stand for.
//! The leader then publishes and serves the new tables.
//!
//! Only the daemon that was configured with a table knows of it, so this runs in a standby too.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::context::Context;
use crate::admin::desired::Desired;
use crate::admin::preflight::Preflight;
use crate::admin::store::Store;
use crate::admin::waiting::{self, Waiting, WaitingTable};
use crate::admin::{self, change_log, kept_hidden, publication, schema_patterns};
use crate::config::Config;
use crate::error::Result;
use crate::postgres::session::Session;
use crate::protocol::manifest::{Manifest, Options};

const INTERVAL: Duration = Duration::from_secs(2);

/// The full names of the tables that patterns stand for.
type Matched = BTreeSet<String>;

/// Ends when there is no pattern, and no table waits any more.
pub(crate) async fn run(context: Arc<Context>, mut waiting: Waiting, mut matched: Matched) {
    announce(&context, &Waiting::new(), &waiting);
    let mut session = None;
    while !waiting.is_empty() || context.config.has_patterns() {
        sleep(INTERVAL).await;
        match look(&context.config, &mut session, &waiting, &matched).await {
            Ok(Some(found)) => {
                announce(&context, &waiting, &found.0);
                (waiting, matched) = found;
            }
            Ok(None) => {}
            Err(error) => context.log_retry("looking for the new tables", &error),
        }
    }
}

fn announce(context: &Context, before: &Waiting, now: &Waiting) {
    context.health.wait_for(now.values().map(|table| table.options.table.to_string()).collect());
    for (_, table) in now.iter().filter(|(typed, table)| before.get(*typed) != Some(table)) {
        tracing::warn!(table = %table.options.table, "waiting: {}", table.reason);
    }
}

/// Gives the tables that still wait, unless nothing has changed. `kept` is left empty after an error.
async fn look(
    config: &Config,
    kept: &mut Option<Session>,
    ours: &Waiting,
    matched: &Matched,
) -> Result<Option<(Waiting, Matched)>> {
    let session = match kept.take() {
        Some(session) => session,
        None => admin::connect(&config.postgres).await?,
    };
    let now: Matched =
        schema_patterns::expand(&session, config).await?.into_iter().map(|it| it.typed).collect();
    let mut found = None;
    if !ours.is_empty() || now != *matched {
        let preflight = Preflight::take(&session, config).await?;
        found =
            Some((take_up(&session, config, &preflight, ours.clone(), matched).await?, preflight.matched));
    }
    *kept = Some(session);
    Ok(found)
}

async fn take_up(
    session: &Session,
    config: &Config,
    preflight: &Preflight,
    mut ours: Waiting,
    matched: &Matched,
) -> Result<Waiting> {
    let store = Store { session, schema: &config.schema };
    keep_listed(&store, &mut ours).await?;
    let stands = |(typed, table): (&String, &WaitingTable)| {
        preflight.admit(typed).err().as_ref() == Some(&table.reason)
    };
    if preflight.matched == *matched && ours.iter().all(stands) {
        return Ok(ours);
    }

    let manifest = store.lock().await?.ok_or_else(|| store.missing())?;
    let mut listed = keep_listed(&store, &mut ours).await?;
    let mut desired = Desired::of(&manifest);
    let gone: Matched = matched.difference(&preflight.matched).cloned().collect();
    ours.retain(|typed, _| !gone.contains(typed));
    listed.retain(|typed, _| !gone.contains(typed));
    forget(session, &manifest, &gone, preflight, &mut desired).await?;
    let is_new = |options: &&Options| {
        let typed = options.table.sql();
        preflight.matched.contains(&typed) && !matched.contains(&typed)
    };
    for options in preflight.desired.tables.values().filter(is_new) {
        ours.insert(options.table.sql(), WaitingTable { options: options.clone(), reason: String::new() });
    }
    for (typed, table) in std::mem::take(&mut ours) {
        match preflight.admit(&typed) {
            Ok(options) => {
                listed.remove(&typed);
                desired.tables.entry(options.table.to_string()).or_insert_with(|| options.clone());
            }
            Err(reason) => drop(ours.insert(typed, WaitingTable { reason, ..table })),
        }
    }
    listed.extend(ours.clone());
    kept_hidden::apply(session, config, &manifest, &mut desired).await?;
    store.configure(Some(&manifest), &desired).await?;
    waiting::write(&store, &listed).await?;
    store.commit().await?;
    change_log::log(Some(&manifest), &desired);
    Ok(ours)
}

/// Drops the entries of tables that are `gone`. One that lives on under a name that is not configured keeps its
/// entry, as any renamed table does, which keeps readers from its hidden columns.
async fn forget(
    session: &Session,
    manifest: &Manifest,
    gone: &Matched,
    preflight: &Preflight,
    desired: &mut Desired,
) -> Result<()> {
    if gone.is_empty() {
        return Ok(());
    }
    let catalog = desired.catalog(session).await?;
    for (label, entry) in &manifest.tables {
        let new_name = publication::renamed_to(&catalog, &entry.definition);
        if gone.contains(&entry.definition.options.table.sql())
            && new_name.is_none_or(|name| preflight.matched.contains(&name.sql()))
        {
            desired.tables.remove(label);
        }
    }
    Ok(())
}

/// Gives up the tables that a daemon which started later does not ask for in the same way. Gives the stored list.
async fn keep_listed(store: &Store<'_>, ours: &mut Waiting) -> Result<Waiting> {
    let Some(listed) = waiting::read(store).await? else { return Ok(Waiting::new()) };
    ours.retain(|typed, table| listed.get(typed).is_some_and(|other| other.options == table.options));
    Ok(listed)
}
