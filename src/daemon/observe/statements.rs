//! The metrics of plans, entries and change sets.

use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

/// A read is a hit, or has one of these reasons. Readers name them, so the last stands for any other.
pub(crate) const READ_OUTCOMES: [&str; 20] = [
    "hit",
    "cold",
    "outdated",
    "no_plan",
    "backed_off",
    "token",
    "no_token",
    "not_fresh",
    "redis_down",
    "undecodable",
    "transaction",
    "session",
    "no_table",
    "unmanaged",
    "restricted",
    "locking",
    "volatile",
    "too_large",
    "unsupported",
    "other",
];

pub(crate) fn known_outcome(reason: &str) -> &'static str {
    READ_OUTCOMES.into_iter().find(|known| *known == reason).unwrap_or("other")
}

pub(crate) struct StatementMeters {
    pub catalog_epochs: IntCounter,
    pub plans: IntGauge,
    pub reads: IntCounterVec,
    pub outdated: IntCounterVec,
    pub tracked_columns: IntGaugeVec,
    pub change_set_marks: IntGaugeVec,
    pub change_set_span: IntGaugeVec,
}
