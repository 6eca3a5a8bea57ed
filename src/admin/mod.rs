//! What walcache keeps in Postgres: the schema with the manifest, the publication and the slot.
//!
//! `shape` and `manifest_diff` decide, `preflight` holds a configuration against the database, and `setup`,
//! `store`, `repair` and `slot` make the changes.

pub(crate) mod blockers;
pub(crate) mod change_log;
mod conflicts;
mod connection;
pub(crate) mod desired;
pub(crate) mod grants;
pub(crate) mod kept_hidden;
pub(crate) mod manifest_diff;
pub(crate) mod migrations;
pub(crate) mod preflight;
pub(crate) mod prerequisites;
pub(crate) mod publication;
pub(crate) mod repair;
pub(crate) mod schema_patterns;
pub(crate) mod setup;
pub(crate) mod shape;
pub(crate) mod slot;
pub(crate) mod store;
pub(crate) mod stray_slots;
pub(crate) mod temporary_slot;
pub(crate) mod uninstall;
pub(crate) mod waiting;

pub(crate) use connection::{connect, connect_to_plan};
