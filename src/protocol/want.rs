//! What readers publish for the daemon to act on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The most bytes in a want.
pub(crate) const LARGEST: usize = 64 << 10;

/// What one plan is for: a statement's text, with stand-ins for its constants, and the schemas that it is read in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct PlanWant {
    pub statement: String,
    pub schemas: Vec<String>,
}

/// What came of one statement's reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    #[serde(flatten)]
    pub of: PlanWant,
    #[serde(default)]
    pub hits: u64,
    /// By reason.
    #[serde(default)]
    pub misses: BTreeMap<String, u64>,
    /// By the table whose change it was.
    #[serde(default)]
    pub outdated_by: BTreeMap<String, u64>,
    #[serde(default)]
    pub postgres_ms: f64,
}

/// The wants that name no table. A [`PlanWant`] is published as it is.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Report<'a> {
    /// Asks for a probe that begins after this position.
    Probe(String),
    Counts(&'a [Counts]),
}
