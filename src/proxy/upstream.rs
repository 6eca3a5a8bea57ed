//! Opens a socket to Postgres for a client.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::Result;
use crate::postgres::connect::{Conninfo, Endpoint, Transport};

/// How long the last search for the primary holds, where the URL has several hosts.
const PRIMARY_HOLDS: Duration = Duration::from_secs(1);

pub(super) struct Upstream {
    conninfo: Conninfo,
    primary: Mutex<Option<(Instant, Option<Endpoint>)>>,
}

impl Upstream {
    pub fn new(conninfo: Conninfo) -> Self {
        Self { conninfo, primary: Mutex::default() }
    }

    pub fn database(&self) -> &str {
        self.conninfo.database()
    }

    pub async fn open(&self) -> Result<(Endpoint, Transport)> {
        match self.primary().await {
            Some(primary) => self.open_at(primary).await,
            None => self.conninfo.current().open_any_for_client().await,
        }
    }

    pub async fn open_at(&self, endpoint: Endpoint) -> Result<(Endpoint, Transport)> {
        self.conninfo.current().open_for_client(endpoint).await
    }

    /// What `sslmode` allows after pg_hba.conf has refused `endpoint`.
    pub fn other_way(&self, endpoint: &Endpoint) -> Option<Endpoint> {
        self.conninfo.current().other_way(endpoint)
    }

    /// A server tells that it is a standby only after a login, so this takes one of our own.
    async fn primary(&self) -> Option<Endpoint> {
        if !self.conninfo.has_several_hosts() {
            return None;
        }
        let mut known = self.primary.lock().await;
        if known.as_ref().is_none_or(|(found, _)| found.elapsed() > PRIMARY_HOLDS) {
            let primary = self.conninfo.connect(&[]).await.ok().map(|connection| connection.endpoint.clone());
            *known = Some((Instant::now(), primary));
        }
        known.as_ref().and_then(|(_, primary)| primary.clone())
    }
}
