//! The connections on which walcache manages its own objects and watches the catalog.

use std::time::Duration;

use crate::error::Result;
use crate::postgres::connect::Conninfo;
use crate::postgres::session::Session;

/// A connection that has been silent for this long is given up.
const TIMEOUT: Duration = Duration::from_secs(10);

const SETTINGS: [(&str, &str); 10] = [
    ("search_path", "pg_catalog"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("statement_timeout", "9s"),
    // Waiting for a lock makes the application's statements queue behind ours.
    ("lock_timeout", "2s"),
    // A paused daemon must not keep the manifest locked.
    ("idle_in_transaction_session_timeout", "5s"),
    ("idle_session_timeout", "0"),
    // A failover that loses one of our writes also changes the boot marker.
    ("synchronous_commit", "local"),
    ("plan_cache_mode", "force_generic_plan"),
    ("jit", "off"),
];

pub(crate) async fn connect(conninfo: &Conninfo) -> Result<Session> {
    connect_patiently(conninfo, TIMEOUT).await
}

/// For reading what a statement names. A view's definition needs a lock, and other plans would wait behind it.
pub(crate) async fn connect_to_plan(conninfo: &Conninfo) -> Result<Session> {
    let own = [("default_transaction_read_only", "on"), ("lock_timeout", "100ms")];
    let others = SETTINGS.into_iter().filter(|(name, _)| own.iter().all(|(replaced, _)| replaced != name));
    Ok(Session::new(conninfo.connect(&others.chain(own).collect::<Vec<_>>()).await?, TIMEOUT))
}

pub(super) async fn connect_patiently(conninfo: &Conninfo, timeout: Duration) -> Result<Session> {
    Ok(Session::new(conninfo.connect(&SETTINGS).await?, timeout))
}
