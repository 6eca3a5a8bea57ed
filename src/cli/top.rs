//! `walcache top`: the statements that readers have met, and what would make more of them hit.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use comfy_table::{Table, presets};

use super::installation::Installation;
use super::say;
use crate::admin::store::json;
use crate::config::Config;
use crate::daemon::plans::top::{Statement, Top};
use crate::error::Result;
use crate::protocol::key::{Bucket, InternalKeys};

const SHOWN_TEXT: usize = 200;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// How many statements to show, of at most 100
    #[arg(long, default_value_t = 20, value_name = "N")]
    limit: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(config: &Config, arguments: Arguments) -> Result<()> {
    let installation = Installation::open(config).await?;
    let redis = installation.redis().await?;
    let home = Bucket::home(redis.has_tags());
    let key = home.tagged(InternalKeys::new(&installation.manifest.settings.prefix).top());
    let (stored,): (Option<Vec<u8>>,) = redis.node(home).query(redis::cmd("MGET").arg(key)).await?;
    let mut top: Top = stored.and_then(|stored| serde_json::from_slice(&stored).ok()).unwrap_or_default();
    top.statements.truncate(arguments.limit);
    if arguments.json {
        return say(json(&top));
    }
    if top.statements.is_empty() {
        return say(
            "No reader has reported a statement. Readers report every 5 s while they read and a daemon runs.",
        );
    }
    say("Since the daemon started, by their time in Postgres:")?;
    for statement in &top.statements {
        say(describe(statement))?;
    }
    if let Some(best) = top.to_configure.first().filter(|best| best.reads > 1) {
        say(format!(
            "\nAdding {} to the configuration would save the most: up to {} reads, and {:.0} ms in Postgres.",
            printable(&best.tables.join(" and ")),
            best.reads,
            best.postgres_ms
        ))?;
    }
    if !top.change_sets.is_empty() {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header([
            "CHANGE SET",
            "TRACKED COLUMNS",
            "MARKS",
            "SPAN OF WAL",
        ]);
        for set in &top.change_sets {
            let cells = [
                set.table.clone(),
                set.columns.join(", "),
                set.marks.to_string(),
                ByteSize(set.span_bytes).to_string(),
            ];
            table.add_row(cells.map(|cell| printable(&cell)));
        }
        say(format!("\n{}", table.trim_fmt()))?;
    }
    Ok(())
}

fn describe(Statement { counts, refusal }: &Statement) -> String {
    let text = &counts.of.statement;
    let shown = &text[..text.floor_char_boundary(SHOWN_TEXT)];
    let mut lines = vec![
        format!("{shown}{}", if shown.len() < text.len() { " …" } else { "" }),
        format!("    {} hits, {:.0} ms in Postgres", counts.hits, counts.postgres_ms),
    ];
    lines.extend(listed("misses", &counts.misses));
    lines.extend(listed("outdated by", &counts.outdated_by));
    lines.extend(refusal.iter().map(|refusal| format!("    not cached: {}", refusal.detail)));
    lines.iter().fold(String::new(), |all, line| format!("{all}\n{}", printable(line)))
}

fn listed(title: &str, counts: &BTreeMap<String, u64>) -> Option<String> {
    let mut counts: Vec<_> = counts.iter().filter(|(_, count)| **count > 0).collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let counts: Vec<_> = counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
    (!counts.is_empty()).then(|| format!("    {title}: {}", counts.join(", ")))
}

/// The text comes from whoever can publish, and must not reach the terminal as escape sequences.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
