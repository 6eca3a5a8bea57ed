//! Whether a table may be served: probes, freshness, continuity and each table's state.

pub(crate) mod continuity;
pub(crate) mod freshness;
pub(crate) mod probe;
mod suspension;
pub(crate) mod tables;
