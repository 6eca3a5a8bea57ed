//! The slot that a switchover leaves on the old primary.
//!
//! That server is a standby now, and nothing will ever read its slot. It retains WAL there, and with
//! `hot_standby_feedback` it holds back vacuum on the new primary. Only the hosts in the URL can be looked at.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use tokio_postgres::types::Type;

use super::connection::connect;
use super::slot::Slot;
use crate::error::{Error, Result};
use crate::postgres::connect::Conninfo;
use crate::postgres::session::{Query, Session};
use crate::protocol::name::literal;

/// A host that is down must not hold `status` up for long.
const PATIENCE: Duration = Duration::from_secs(2);

/// A copy that Postgres keeps in step with a failover slot is `synced`, a column that came with version 17.
const IS_STRAY: &str = "SELECT pg_is_in_recovery() AND EXISTS (SELECT FROM pg_replication_slots s \
    WHERE slot_name = $1 AND database = current_database() AND plugin = 'pgoutput' AND NOT active \
    AND NOT to_jsonb(s) @> '{\"synced\": true}')";

pub(crate) struct StraySlot {
    session: Session,
    name: String,
}

impl StraySlot {
    /// Looks on every host of the URL but the one that `primary` is on. An error is a host that did not answer.
    pub async fn find(conninfo: &Conninfo, primary: &Session, name: &str) -> Vec<Result<Self>> {
        let look = async |host: &Conninfo| {
            let session = connect(host).await?;
            let is_stray = session.value::<bool>(IS_STRAY, &[(&name, Type::TEXT)]).await?;
            Ok(is_stray.then(|| Self { session, name: name.to_owned() }))
        };
        let hosts = conninfo.other_hosts(&primary.connection.endpoint);
        let looks = join_all(hosts.iter().map(|host| timeout(PATIENCE, look(host)))).await;
        let silent = |host| Err(Error::postgres(format!("{host} does not answer")));
        std::iter::zip(&hosts, looks)
            .filter_map(|(host, look)| look.unwrap_or_else(|_| silent(host)).transpose())
            .collect()
    }

    pub fn host(&self) -> String {
        self.session.connection.endpoint.to_string()
    }

    pub async fn drop(&self) -> Result<()> {
        Slot::drop(&self.session, &self.name).await
    }

    pub fn warning(&self) -> String {
        format!(
            "the standby {} still has the slot from its time as the primary, which retains WAL and can hold back \
             vacuum. A running daemon drops it within a minute; otherwise run there: SELECT pg_drop_replication_slot({});",
            self.host(),
            literal(&self.name)
        )
    }
}
