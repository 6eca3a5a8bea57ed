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
    primary: Mutex<Option<(Instant, Result<Endpoint>)>>,
}

impl Upstream {
    pub fn new(conninfo: Conninfo) -> Self {
        Self { conninfo, primary: Mutex::default() }
    }

    pub fn database(&self) -> &str {
        self.conninfo.database()
    }

    pub async fn open(&self) -> Result<(Endpoint, Transport)> {
        match self.conninfo.current().only_endpoint() {
            Some(only) => self.open_at(only).await,
            None => self.open_at(self.primary().await?).await,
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
    async fn primary(&self) -> Result<Endpoint> {
        let mut known = self.primary.lock().await;
        if let Some((_, primary)) = known.as_ref().filter(|(found, _)| found.elapsed() < PRIMARY_HOLDS) {
            return primary.clone();
        }
        let primary = self.conninfo.connect(&[]).await.map(|connection| connection.endpoint.clone());
        known.insert((Instant::now(), primary)).1.clone()
    }
}
