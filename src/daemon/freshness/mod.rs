//! Whether a table may be served: probes, freshness, continuity and each table's state.

pub(crate) mod continuity;
pub(crate) mod probe;
pub(crate) mod renewal;
pub(crate) mod state_update;
pub(crate) mod table_state;
pub(crate) mod tables;
