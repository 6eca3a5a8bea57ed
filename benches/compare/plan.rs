//! What to measure, how often and how large: the command line.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

/// Measures walcache on servers of its own, and prints the figures as Markdown.
#[derive(Parser)]
#[command(name = "compare", bin_name = "cargo bench --bench compare --")]
pub struct Plan {
    /// What to measure [default: everything]
    measures: Vec<Measure>,
    /// Measure only what plans, read sets and tokens cost and gain
    #[arg(long, conflicts_with = "measures")]
    statements: bool,
    /// How often to repeat each measure
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    /// Multiplies every number of rows and every duration
    #[arg(long, default_value_t = 1.0, value_parser = scale)]
    pub scale: f64,
    /// Leave Debezium out
    #[arg(long)]
    pub no_debezium: bool,
    /// An earlier walcache to compare with, such as `scripts/build-baseline --release` builds
    #[arg(long, value_name = "BINARY")]
    pub baseline: Option<PathBuf>,
    /// Given by `cargo bench`, but not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    pub bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Measure {
    /// Drain inserts of 200 bytes
    Narrow,
    /// Drain single-row updates from pgbench
    Updates,
    /// Drain rows with jsonb, arrays and timestamps
    Wide,
    /// Drain updates that leave a large column unchanged
    Toast,
    /// Drain one huge transaction
    Huge,
    /// Drain inserts into 500 tables
    Tables,
    /// Peak memory for a backlog, and for ten times as much
    Memory,
    /// Drain over a Unix socket, and with the baseline
    Setups,
    /// Drain with two tracked columns, and with none
    Tracked,
    /// The next commit's wait after a large transaction on a table that is not cached
    Bulk,
    /// Time from a commit until a read with its token hits
    Tokens,
    /// Time from a commit to Redis
    Lag,
    /// Lag and memory under a flood of wants for rows
    Flood,
    /// Lag and memory under a flood of new statements
    Texts,
    /// CPU with 500 tables and no writes
    Idle,
    /// CPU with 2,000 tables and 2,000 plans
    Probe,
    /// Library hits against a plain GET
    Hits,
    /// Library misses against cache-aside
    Misses,
    /// Hits of queries and lists against a hand-written GET
    Entries,
    /// Hits in the process against hits in Redis
    Local,
    /// What a statement's miss sends, and one that has backed off against the driver
    StatementMisses,
    /// Hits that check their marks against those that need not
    Marks,
    /// Postgres's CPU for a miss with a read set against the statement alone
    ReadSet,
    /// A statement's hit rate as writes rise: with a read set, without, and at best
    HitRate,
    /// `walcache warm` against COPY
    Warm,
    /// pgbench with and without walcache
    Slowdown,
    /// Stale reads under racing writers
    Stale,
}

impl Plan {
    pub fn measures(&self) -> impl Iterator<Item = Measure> {
        use Measure::*;
        let chosen: &[Measure] = match &self.measures[..] {
            [] if self.statements => {
                &[Tracked, Tokens, Texts, Probe, StatementMisses, Marks, ReadSet, HitRate]
            }
            [] => Measure::value_variants(),
            named => named,
        };
        chosen.iter().copied()
    }

    /// Scaled, in whole hundreds.
    pub fn count(&self, usual: u32) -> u32 {
        (f64::from(usual) * self.scale / 100.0).ceil() as u32 * 100
    }

    pub fn seconds(&self, usual: f64) -> Duration {
        Duration::from_secs_f64(usual * self.scale)
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.01..=10.0).contains(scale)).ok_or("expected a number from 0.01 to 10")
}
