//! Adds each waiting table to the manifest once it is in order. The leader then publishes and serves it.
//!
//! Only the daemon that was configured with a table knows of it, so this runs in a standby too.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::context::Context;
use crate::admin::desired::Desired;
use crate::admin::preflight::Preflight;
use crate::admin::store::Store;
use crate::admin::waiting::{self, Waiting, WaitingTable};
use crate::admin::{self, change_log, kept_hidden};
use crate::config::Config;
use crate::error::Result;

const INTERVAL: Duration = Duration::from_secs(2);

/// Ends when no table waits any more.
pub(crate) async fn run(context: Arc<Context>, mut waiting: Waiting) {
    announce(&context, &Waiting::new(), &waiting);
    while !waiting.is_empty() {
        sleep(INTERVAL).await;
        match look_again(&context.config, &waiting).await {
            Ok(still_waiting) => {
                announce(&context, &waiting, &still_waiting);
                waiting = still_waiting;
            }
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

/// Gives the tables that still wait.
async fn look_again(config: &Config, ours: &Waiting) -> Result<Waiting> {
    let session = admin::connect(&config.postgres).await?;
    let store = Store { session: &session, schema: &config.schema };
    let preflight = Preflight::take(&session, config).await?;
    let mut ours = ours.clone();
    keep_listed(&store, &mut ours).await?;
    if ours.iter().all(|(typed, table)| preflight.admit(typed).err().as_ref() == Some(&table.reason)) {
        return Ok(ours);
    }

    let manifest = store.lock().await?.ok_or_else(|| store.missing())?;
    let mut listed = keep_listed(&store, &mut ours).await?;
    let mut desired = Desired::of(&manifest);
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
    kept_hidden::apply(&session, &manifest, &mut desired).await?;
    store.configure(Some(&manifest), &desired).await?;
    waiting::write(&store, &listed).await?;
    store.commit().await?;
    change_log::log(Some(&manifest), &desired);
    Ok(ours)
}

/// Gives up the tables that a daemon which started later does not ask for in the same way. Gives the stored list.
async fn keep_listed(store: &Store<'_>, ours: &mut Waiting) -> Result<Waiting> {
    let Some(listed) = waiting::read(store).await? else { return Ok(Waiting::new()) };
    ours.retain(|typed, table| listed.get(typed).is_some_and(|other| other.options == table.options));
    Ok(listed)
}
