//! `walcache verify`

use std::cell::Cell;
use std::num::NonZeroU32;
use std::process::ExitCode;

use super::installation::Installation;
use super::{FAILURE, interrupted, one_line, progress, say};
use crate::audit::compare::{Comparison, Difference};
use crate::audit::pace::Pace;
use crate::audit::verify::Verifier;
use crate::audit::watches::Watches;
use crate::config::Config;
use crate::error::{Error, Kind, Result};
use crate::redis::connect::Redis;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The tables to compare [default: all]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// At most this many rows a second
    #[arg(long, value_name = "ROWS")]
    rate: Option<NonZeroU32>,
    /// Compare only this many cached rows of each table, chosen at random
    #[arg(long, value_name = "ROWS")]
    sample: Option<NonZeroU32>,
    /// Replace or delete the keys that differ. They still make the exit code 1
    #[arg(long)]
    repair: bool,
    /// Print both values of each key that differs
    #[arg(long)]
    values: bool,
}

pub(super) async fn run(config: &Config, arguments: Arguments) -> Result<ExitCode> {
    let installation = Installation::open(config).await?;
    let (redis, watches) = (installation.redis().await?, Watches::default());
    let interruption = interrupted()?;
    tokio::select! {
        outcome = verify(&installation, &redis, &watches, &arguments) => return outcome,
        () = interruption => {}
    }
    watches.remove(&redis).await?;
    Err(Error::new(Kind::Local, "interrupted before every row was compared"))
}

async fn verify(
    installation: &Installation<'_>,
    redis: &Redis,
    watches: &Watches,
    arguments: &Arguments,
) -> Result<ExitCode> {
    let (sources, passed_over) = installation.sources(&arguments.tables).await?;
    let sample = arguments.sample.map(NonZeroU32::get);
    let mut any_differs = false;
    for (cached_table, source) in sources {
        let bar = progress::bar(&installation.session, &cached_table, sample.map(u64::from)).await?;
        let (compared, mut different) = (Cell::new(0), 0);
        let report = |comparison: &Comparison| {
            bar.inc(comparison.keys as u64);
            compared.update(|compared| compared + comparison.cached);
            different += comparison.differences.len();
            comparison
                .differences
                .iter()
                .try_for_each(|difference| bar.suspend(|| show(difference, arguments.values)))
        };
        let mut verifier = Verifier {
            source: &source,
            redis,
            watches,
            pace: Pace::new(arguments.rate),
            repair: arguments.repair,
            report,
        };
        match sample {
            Some(size) => verifier.sample(size as usize).await?,
            None => {
                verifier.rows().await?;
                progress::restart(&bar, &format!("{} in Redis", cached_table.label), compared.get() as u64);
                verifier.keys().await?;
            }
        }
        drop(bar);
        let repaired = if arguments.repair && different > 0 { ", repaired" } else { "" };
        say(format_args!(
            "{}: {} cached rows compared, {different} different{repaired}",
            cached_table.label,
            compared.get()
        ))?;
        any_differs |= different > 0;
    }
    passed_over?;
    Ok(if any_differs { ExitCode::from(FAILURE) } else { ExitCode::SUCCESS })
}

fn show(difference: &Difference, values: bool) -> Result<()> {
    let how = if difference.actual.is_some() { "differs from its row" } else { "has no row" };
    say(format_args!("{} {how}", String::from_utf8_lossy(&difference.placed.key)))?;
    if values {
        say(format_args!("  redis:    {}", one_line(Some(&difference.cached))))?;
        say(format_args!("  postgres: {}", one_line(difference.actual.as_deref())))?;
    }
    Ok(())
}
