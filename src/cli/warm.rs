//! `walcache warm`

use std::num::NonZeroU32;

use super::installation::Installation;
use super::{progress, say};
use crate::audit::pace::Pace;
use crate::audit::warm::{Tally, Warming};
use crate::config::Config;
use crate::error::Result;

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
    let (sources, passed_over) = installation.sources(&arguments.tables).await?;
    let redis = installation.redis().await?;
    for (cached_table, source) in sources {
        let bar = progress::bar(&installation.session, &cached_table, None).await?;
        let Tally { rows, loaded, too_large } = Warming::default()
            .run(&source, &redis, Pace::new(arguments.rate), |rows| bar.inc(rows as u64))
            .await?;
        drop(bar);
        let left_out = if too_large > 0 { format!(", {too_large} over max_row_size") } else { String::new() };
        say(format_args!("{}: {rows} rows, {loaded} loaded{left_out}", cached_table.label))?;
    }
    passed_over
}
