//! The replication slot.

use std::time::Duration;

use tokio_postgres::types::Type;

use super::connection::connect_patiently;
use crate::error::{Error, Result};
use crate::postgres::connect::Conninfo;
use crate::postgres::session::{Query, Session};
use crate::protocol::lsn::Lsn;

pub(super) const CREATION_SETTINGS: &str = "SET lock_timeout = 0; SET statement_timeout = '60s'";
/// A little more than Postgres allows the statement.
pub(crate) const CREATION_TIMEOUT: Duration = Duration::from_secs(62);
/// Otherwise Postgres would finish the slot for a daemon that has stopped. Some platforms refuse this.
pub(crate) const WATCH_CLIENT: &str = "SET client_connection_check_interval = '200ms'";
const USUAL_CREATION: Duration = Duration::from_secs(2);
pub(crate) const IN_USE: &str = "55006";
pub(crate) const EXISTS: &str = "42710";
pub(crate) const MISSING: &str = "42704";

#[derive(Debug)]
pub(crate) struct Slot {
    /// The backend that holds it.
    pub holder: Option<i32>,
    /// `None` while it is being created.
    pub confirmed: Option<Lsn>,
    pub retained_bytes: u64,
    pub unconfirmed_bytes: u64,
    pub invalidated: bool,
    /// It sends transactions when they are prepared, which the stream cannot take. walcache makes no such slot.
    pub two_phase: bool,
    /// Standbys keep a copy of it.
    pub failover: bool,
    pub temporary: bool,
}

impl Slot {
    pub async fn read(session: &Session, name: &str) -> Result<Option<Self>> {
        let sql = "SELECT active_pid, (confirmed_flush_lsn - '0/0')::bigint, \
            coalesce(pg_current_wal_insert_lsn() - restart_lsn, 0)::bigint, wal_status IS NOT DISTINCT FROM 'lost', \
            (database, plugin) IS NOT DISTINCT FROM (current_database(), 'pgoutput'::name), \
            coalesce(pg_current_wal_insert_lsn() - confirmed_flush_lsn, 0)::bigint, two_phase, \
            to_jsonb(s) @> '{\"failover\": true}', temporary FROM pg_replication_slots s WHERE slot_name = $1";
        let rows = session.query(sql, &[(&name, Type::TEXT)]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        if !row.try_get::<_, bool>(4)? {
            return Err(someone_elses(name));
        }
        Ok(Some(Self {
            holder: row.try_get(0)?,
            confirmed: row.try_get(1)?,
            retained_bytes: row.try_get::<_, i64>(2)?.max(0) as u64,
            unconfirmed_bytes: row.try_get::<_, i64>(5)?.max(0) as u64,
            invalidated: row.try_get(3)?,
            two_phase: row.try_get(6)?,
            failover: row.try_get(7)?,
            temporary: row.try_get(8)?,
        }))
    }

    /// Waits for every open write transaction, so it has a connection and a timeout of its own.
    pub async fn create(conninfo: &Conninfo, observer: &Session, name: &str, failover: bool) -> Result<()> {
        let session = connect_patiently(conninfo, CREATION_TIMEOUT).await?;
        session.execute(CREATION_SETTINGS).await?;
        let _ = session.execute(WATCH_CLIENT).await;
        let option = if failover { ", failover => true" } else { "" };
        let sql = format!("SELECT FROM pg_create_logical_replication_slot($1, 'pgoutput'{option})");
        let params = [(&name as _, Type::TEXT)];
        Self::await_creation(observer, name, session.query(&sql, &params)).await.map(drop)
    }

    /// Logs what `creating` waits for, if it is slow.
    pub async fn await_creation<T>(
        observer: &Session,
        name: &str,
        creating: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut creating = std::pin::pin!(creating);
        let created = match tokio::time::timeout(USUAL_CREATION, &mut creating).await {
            Ok(created) => created,
            Err(_) => {
                tracing::warn!(
                    "creating the slot waits for open transactions to end: {}",
                    open_writers(observer).await?
                );
                creating.await
            }
        };
        created.map_err(|error| match error.has_code("53400") {
            true => error
                .definite()
                .reword(|cause| format!("{cause}: drop an unused slot, or raise max_replication_slots")),
            false => error.reword(|cause| format!("cannot create the slot {name:?}: {cause}")),
        })
    }

    pub async fn drop(session: &Session, name: &str) -> Result<()> {
        session.query("SELECT FROM pg_drop_replication_slot($1)", &[(&name, Type::TEXT)]).await.map(drop)
    }
}

pub(crate) fn someone_elses(name: &str) -> Error {
    Error::usage(format!(
        "the slot {name:?} belongs to another database or program: set `slot` or `name` to something else"
    ))
}

/// The oldest open write transactions, which pin WAL. Their statements are left out: they can hold row values.
pub(crate) async fn open_writers(session: &Session) -> Result<String> {
    session.value(include_str!("../../sql/open_writers.sql"), &[]).await
}
