//! `walcache flush`, `pause` and `resume`, which steer the daemon through the manifest.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::installation::Installation;
use super::say;
use crate::config::Config;
use crate::error::Result;
use crate::protocol::fresh_value::YOUNG;
use crate::protocol::key::InternalKeys;
use crate::redis::state::State;

const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The tables, as in the configuration
    #[arg(value_name = "TABLE", required = true)]
    tables: Vec<String>,
}

async fn open<'a>(config: &'a Config, arguments: &Arguments) -> Result<(Installation<'a>, Vec<String>)> {
    let installation = Installation::open(config).await?;
    let labels = installation
        .cached_tables(&arguments.tables)?
        .iter()
        .map(|cached_table| cached_table.label.clone())
        .collect();
    Ok((installation, labels))
}

pub(super) async fn flush(config: &Config, arguments: Arguments) -> Result<()> {
    let (installation, labels) = open(config, &arguments).await?;
    installation.store().flush(&labels).await?;
    let when = if installation.has_daemon().await? { "now" } else { "when a daemon runs" };
    say(format_args!("{}: to be swept {when}", labels.join(", ")))
}

pub(super) async fn resume(config: &Config, arguments: Arguments) -> Result<()> {
    let (installation, labels) = open(config, &arguments).await?;
    installation.store().set_paused(&labels, false).await?;
    say(format_args!("{}: resumed", labels.join(", ")))
}

pub(super) async fn pause(config: &Config, arguments: Arguments) -> Result<()> {
    let (installation, labels) = open(config, &arguments).await?;
    installation.store().set_paused(&labels, true).await?;
    // No probe from now on renews the tables, so by then their fresh keys have expired whatever happens.
    let expired = Instant::now() + installation.manifest.settings.max_staleness();
    if let Err(error) = revoke(&installation, &labels, expired).await {
        tracing::warn!("waiting out max_staleness, because the fresh keys cannot be deleted: {error}");
        tokio::time::sleep_until(expired).await;
    }
    sleep(YOUNG).await;
    say(format_args!("{}: paused", labels.join(", ")))
}

/// Deletes the fresh keys, once no daemon will set them again.
async fn revoke(installation: &Installation<'_>, labels: &[String], deadline: Instant) -> Result<()> {
    let redis = installation.redis().await?;
    let internal_keys = InternalKeys::new(&installation.manifest.settings.prefix);
    while Instant::now() < deadline && installation.has_daemon().await? {
        let states = State::read(&redis, &internal_keys).await?;
        if labels.iter().all(|label| State::agreed(&states, label).is_some_and(|record| record.paused)) {
            break;
        }
        sleep(POLL).await;
    }
    redis.delete(&internal_keys.fresh_everywhere(labels.iter(), redis.has_tags())).await
}
