//! `walcache warm`

use std::num::NonZeroU32;

use super::installation::Installation;
use super::{progress, say};
use crate::audit::pace::Pace;
use crate::audit::warm::warm;
use crate::config::Config;
use crate::fault::Result;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The tables to load [default: all]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// At most this many rows a second
    #[arg(long, value_name = "ROWS")]
    rate: Option<NonZeroU32>,
}

pub(super) async fn run(config: &Config, arguments: Arguments) -> Result<()> {
    let installation = Installation::open(config).await?;
    let sources = installation.sources(&arguments.tables).await?;
    let redis = installation.redis().await?;
    for (cached_table, source) in sources {
        let bar = progress::bar(&installation.session, &cached_table, None).await?;
        let tally = warm(&source, &redis, Pace::new(arguments.rate), |rows| bar.inc(rows as u64)).await?;
        drop(bar);
        say(format_args!("{}: {} rows, {} loaded", cached_table.label, tally.rows, tally.loaded))?;
    }
    Ok(())
}
