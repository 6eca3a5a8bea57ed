//! What the reader knows of one table, which its rows and its lists share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::route::Route;
use super::rows::privileges::Privileges;
use super::servers::{Connected, Servers};
use crate::error::Result;
use crate::lock;
use crate::postgres::source::Source;
use crate::protocol::cached_table::CachedTable;

const BETWEEN_REFRESHES: Duration = Duration::from_millis(250);

pub(super) struct TableSource {
    /// No other in the process has it.
    pub number: usize,
    pub servers: Arc<Servers>,
    pub source: Source,
    /// Stands in until the manifest tells how keys spell the table.
    typed_label: String,
    privileges: Privileges,
    refreshed_at: Mutex<Option<Instant>>,
}

impl TableSource {
    pub fn new(servers: Arc<Servers>, source: Source, typed_label: String) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self {
            number: NEXT.fetch_add(1, Relaxed),
            servers,
            source,
            typed_label,
            privileges: Privileges::default(),
            refreshed_at: Mutex::default(),
        }
    }

    pub fn label(&self) -> String {
        self.source.cached_table.load().as_ref().map_or(&self.typed_label, |table| &table.label).clone()
    }

    /// Looks the table up, unless the manifest had it when the cache connected or an earlier read has.
    pub async fn find(&self) -> Result<()> {
        if self.servers.breaker.is_some() && self.source.cached_table.load().is_none() {
            self.source.table_sql().boxed().await?;
        }
        Ok(())
    }

    /// The error says why the read must do without Redis.
    pub fn cached(&self) -> Result<(Arc<CachedTable>, Connected<'_>), Route> {
        let table = self.managed().ok_or(Route::Unmanaged)?;
        let connected = self.servers.connected(table.settings.sharded)?;
        Ok((table, connected))
    }

    /// Succeeds if the role may see rows that were read along with this value of the table's fresh key.
    pub async fn check_privileges(&self, table: &CachedTable, fresh: &[u8]) -> Result<(), Route> {
        let catalog = table.parse_fresh(fresh).ok_or(Route::NotFresh)?.catalog;
        self.privileges.check(&self.source.database.pool, table, catalog).await
    }

    /// Zero for a table that is not cached, whose readers expect their own writes with no token.
    pub fn max_staleness(&self) -> Duration {
        self.managed().map(|table| table.max_staleness()).unwrap_or_default()
    }

    fn managed(&self) -> Option<Arc<CachedTable>> {
        self.source.cached_table.load_full().filter(|table| table.is_understood())
    }

    /// Reads the table's entry in the manifest again. It does so in the background, since a migration's
    /// lock could hold it up, and the hit that noticed the change is good without it.
    pub fn refresh_soon(self: &Arc<Self>) {
        let mut refreshed_at = lock(&self.refreshed_at);
        if refreshed_at.is_none_or(|at| at.elapsed() > BETWEEN_REFRESHES) {
            *refreshed_at = Some(Instant::now());
            let table = self.clone();
            tokio::spawn(async move { table.source.refresh().await.map(drop) });
        }
    }
}
