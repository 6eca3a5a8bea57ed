//! Opens a replication connection, and says what to do when Postgres refuses one.

use super::handshake;
use crate::admin::slot::{CREATION_TIMEOUT, WATCH_CLIENT};
use crate::error::{Error, Result};
use crate::net::Socket;
use crate::postgres::OUTPUT_SETTINGS;
use crate::postgres::connect::{Conninfo, Endpoint};
use crate::postgres::session::Session;
use crate::protocol::name::quote;

/// Connects to the server that `session` is on. Trying is the only test of the right to replicate,
/// since managed services grant it in their own ways.
pub(crate) async fn open(conninfo: &Conninfo, session: &Session) -> Result<Box<dyn Socket>> {
    open_at(conninfo, &session.connection.endpoint).await
}

/// Has standbys keep a copy of a slot that was made without that. SQL has no function for it.
pub(crate) async fn enable_failover(conninfo: &Conninfo, session: &Session, slot: &str) -> Result<()> {
    let command = format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", quote(slot));
    let mut socket = open(conninfo, session).await?;
    conninfo.attempt(&session.connection.endpoint, handshake::execute(&mut socket, &command)).await
}

/// Connects, and runs the `statements` that make a temporary slot, if there are any.
pub(super) async fn open_with(
    conninfo: &Conninfo,
    endpoint: &Endpoint,
    statements: &[String],
) -> Result<Box<dyn Socket>> {
    let mut socket = open_at(conninfo, endpoint).await?;
    let run = async {
        if !statements.is_empty() {
            let _ = handshake::execute(&mut socket, WATCH_CLIENT).await;
        }
        for statement in statements {
            handshake::execute(&mut socket, statement).await?;
        }
        Ok(())
    };
    let late = |_| Err(Error::postgres("Postgres did not answer"));
    tokio::time::timeout(CREATION_TIMEOUT, run).await.unwrap_or_else(late).map(|()| socket)
}

async fn open_at(conninfo: &Conninfo, endpoint: &Endpoint) -> Result<Box<dyn Socket>> {
    let conninfo = &*conninfo.current();
    let explain = |error: Error| {
        match error.code.as_deref() {
        Some("42501") => error.definite().reword(|cause| {
            let role = quote(conninfo.user());
            format!(
                "{cause}:\nALTER ROLE {role} REPLICATION; -- on Amazon RDS: GRANT rds_replication TO {role}; elsewhere see docs/hosting.md"
            )
        }),
        Some("53300") => error.reword(|cause| {
            format!("{cause}: end an unused replication connection, or raise max_wal_senders")
        }),
        _ => error,
    }
    };
    let mut settings = OUTPUT_SETTINGS.to_vec();
    if endpoint.has_transaction_timeout {
        // Postgres decodes each transaction within one of its own, so a large one would end every stream.
        settings.push(("transaction_timeout", "0"));
    }
    handshake::open(conninfo, endpoint, &settings).await.map_err(explain)
}
