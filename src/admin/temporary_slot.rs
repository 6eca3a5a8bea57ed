//! The slot that ends with its connection, for a server that would otherwise keep a lost daemon's WAL for ever.
//!
//! It has the permanent slot's name, so it admits one leader just the same. Only the session that made it can
//! stream from it, so all that makes it must run on the replication connection.

use super::slot::CREATION_SETTINGS;
use crate::config::Config;
use crate::error::Result;
use crate::postgres::session::{Query, Session};
use crate::protocol::name::literal;

pub(crate) const EXPLANATION: &str = "max_slot_wal_keep_size is unlimited, so the slot is temporary, lest a lost daemon \
    fill the disk. The cache then starts empty after each restart, handover or reconnection. Set that limit to keep it warm";

/// So that Postgres gives up on a daemon that hangs, before it streams or while it does.
const TIMEOUTS: &str = "SET idle_session_timeout = '10s'; \
    SELECT set_config('wal_sender_timeout', '60s', false) WHERE current_setting('wal_sender_timeout') = '0'";

pub(crate) async fn is_called_for(session: &Session, config: &Config) -> Result<bool> {
    if config.permanent_slot || config.failover_slot {
        return Ok(false);
    }
    session.value("SELECT current_setting('max_slot_wal_keep_size') = '-1'", &[]).await
}

/// The statements that make it anew.
pub(crate) fn creation(name: &str) -> Vec<String> {
    let create =
        format!("SELECT FROM pg_create_logical_replication_slot({}, 'pgoutput', true)", literal(name));
    [TIMEOUTS, CREATION_SETTINGS, &create, "SET statement_timeout = 0"].map(str::to_owned).into()
}

/// The statements that put it in the place of the permanent slot, at the same position. A slot cannot be renamed,
/// so they go by way of a copy. If another daemon takes the name between two of them, the next one fails.
pub(crate) fn conversion(name: &str) -> Vec<String> {
    let (name, copy) = (literal(name), "'walcache_copy_' || pg_backend_pid()");
    let steps = format!(
        "SELECT FROM pg_copy_logical_replication_slot({name}, {copy}, true); \
         SELECT FROM pg_drop_replication_slot({name}); \
         SELECT FROM pg_copy_logical_replication_slot({copy}, {name}, true); \
         SELECT FROM pg_drop_replication_slot({copy})"
    );
    vec![TIMEOUTS.to_owned(), steps]
}

/// [`conversion`] needs one for its copy.
pub(crate) async fn has_free_slot(session: &Session) -> Result<bool> {
    let sql = "SELECT count(*) < current_setting('max_replication_slots')::integer FROM pg_replication_slots";
    session.value(sql, &[]).await
}
