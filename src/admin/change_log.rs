//! Logs how a new configuration differs from the manifest's, in a line for each kind of difference.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::desired::Desired;
use crate::protocol::manifest::Manifest;

const MOST_NAMES: usize = 10;

pub(crate) fn log(old: Option<&Manifest>, new: &Desired) {
    let Some(old) = old.map(Desired::of) else {
        return tracing::info!(tables = new.tables.len(), "wrote the manifest");
    };
    if let Some(difference) = difference(&old.settings, &new.settings) {
        tracing::info!("changed the settings in the manifest: {difference}");
    }
    let mut tables_by_change = BTreeMap::<String, Vec<&str>>::new();
    for table in old.tables.keys().chain(new.tables.keys()).collect::<BTreeSet<_>>() {
        let change = match (old.tables.get(table), new.tables.get(table)) {
            (None, _) => Some("added to the manifest".to_owned()),
            (_, None) => Some("removed from the manifest".to_owned()),
            (Some(from), Some(to)) => {
                difference(from, to).map(|text| format!("changed in the manifest: {text}"))
            }
        };
        if let Some(change) = change {
            tables_by_change.entry(change).or_default().push(table);
        }
    }
    for (change, tables) in tables_by_change {
        let mut table = tables[..tables.len().min(MOST_NAMES)].join(", ");
        if tables.len() > MOST_NAMES {
            table += &format!(" and {} more", tables.len() - MOST_NAMES);
        }
        tracing::info!(%table, "{change}");
    }
}

/// The fields of `new` that differ, under their names in the configuration.
fn difference(old: &impl Serialize, new: &impl Serialize) -> Option<String> {
    let (old, new) = (serde_json::to_value(old).ok()?, serde_json::to_value(new).ok()?);
    let changed =
        new.as_object()?.iter().filter(|(name, value)| *name != "kept_hidden" && old[name] != **value);
    let described = changed.map(|(name, value)| {
        let show = |value: &Value| match value.as_u64().filter(|_| name.ends_with("_ms")) {
            Some(millis) => humantime::format_duration(Duration::from_millis(millis)).to_string(),
            None => value.to_string(),
        };
        format!("{} from {} to {}", name.trim_end_matches("_ms"), show(&old[name]), show(value))
    });
    Some(described.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}
