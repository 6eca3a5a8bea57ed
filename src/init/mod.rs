//! Proposes a `walcache.toml` from the catalog and Postgres's statistics. Only `statistics` does any I/O.

mod mode;
pub(crate) mod proposal;
pub(crate) mod render;
mod secrets;
pub(crate) mod statistics;
