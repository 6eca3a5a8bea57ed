//! `walcache explain`

use serde_json::json;

use super::installation::Installation;
use super::say;
use crate::config::Config;
use crate::error::Result;
use crate::planner::{self, Access, Planned, ScanSummary};
use crate::protocol::lexer::lex;
use crate::protocol::manifest::Manifest;
use crate::protocol::plan::{Cacheable, Decision, Reason, Refusal, ValueNumber};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// One SELECT, with constants or with $1, $2 and so on. It is not run
    #[arg(value_name = "SQL")]
    sql: String,
    /// The schemas that the application searches, in order
    #[arg(long, value_name = "SCHEMA", value_delimiter = ',', default_value = "public")]
    search_path: Vec<String>,
    /// Print the plan and the scans as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(config: &Config, arguments: Arguments) -> Result<()> {
    let Arguments { sql, search_path: mut schemas, json } = arguments;
    let Installation { session, manifest, .. } = Installation::open(config).await?;
    if !schemas.iter().any(|schema| schema == "pg_catalog") {
        schemas.insert(0, "pg_catalog".to_owned());
    }
    let Planned { decision, scans, .. } = match lex(&sql) {
        Some(lexed) => planner::plan(&session, &manifest, &lexed.text, &schemas, &|_, _| true).await?,
        None => {
            let detail =
                "it is not a single SELECT, or has a string in a rare form: pass that as a parameter";
            Refusal { reason: Reason::Unsupported, detail: detail.to_owned() }.into()
        }
    };
    match decision {
        _ if json => say(json!({"plan": decision, "scans": scans})),
        Decision::Refused(refusal) => {
            say(format!("Not cached ({}): {}", refusal.reason.name(), refusal.detail))
        }
        Decision::Cacheable(plan) => say(describe(&plan, &scans, &manifest).join("\n")),
    }
}

fn describe(plan: &Cacheable, scans: &[ScanSummary], manifest: &Manifest) -> Vec<String> {
    let place = if plan.shared {
        "in Redis and in the process"
    } else {
        "in the process only, because it names a hidden column or a function that is not Postgres's own"
    };
    let mut lines = vec![format!("Cached {place}.")];
    lines.extend(scans.iter().map(|scan| format!("  {}: {}", scan.table, access(&scan.access))));
    let is_whole = |table: &&String| {
        scans.iter().any(|scan| scan.table == **table && matches!(scan.access, Access::Whole))
    };
    let whole: Vec<_> = plan.tables.iter().filter(is_whole).map(String::as_str).collect();
    lines.push(match &whole[..] {
        [] => "Only a change to those rows outdates it.".to_owned(),
        _ => format!(
            "Any change to {} outdates it. An equality with a value would narrow that, on a column such as an integer, a text or a UUID.",
            whole.join(" or ")
        ),
    });
    for (table, entry) in plan.tables.iter().filter_map(|table| manifest.tables.get_key_value(table)) {
        if entry.definition.shape.primary_key.is_empty() && !is_whole(&table) {
            lines.push(format!("So does any update or delete in {table}, which has no primary key."));
        }
        lines.extend(entry.paused.then(|| format!("Not cached while {table} is paused.")));
    }
    if !plan.times.is_empty() {
        let values: Vec<_> = plan.times.iter().copied().map(value_name).collect();
        lines.push(format!("Not cached while {} has a word such as now or today.", values.join(" or ")));
    }
    lines
}

fn access(access: &Access) -> String {
    match access {
        Access::Pinned { column } => format!("pinned by {column}"),
        Access::Reached { column, from_table, from_column } => {
            format!("reached by {column} = {from_table}.{from_column}")
        }
        Access::Whole => "whole".to_owned(),
    }
}

fn value_name(number: ValueNumber) -> String {
    if number > 0 { format!("${number}") } else { format!("constant {}", number.unsigned_abs()) }
}
