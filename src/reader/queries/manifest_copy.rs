//! The manifest's tables by OID, since that is how locks name them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::Result;
use crate::postgres::manifest;
use crate::postgres::source::Database;
use crate::protocol::cached_table::CachedTable;

const BETWEEN_READS: Duration = Duration::from_millis(250);

pub(super) type TablesByOid = HashMap<u32, Arc<CachedTable>>;

#[derive(Default)]
pub(super) struct ManifestCopy(Mutex<State>);

#[derive(Default)]
struct State {
    tables: Arc<TablesByOid>,
    revision: Option<String>,
    read_at: Option<Instant>,
}

impl ManifestCopy {
    /// At most a moment old, unless Postgres fails. An old copy is safe, as no fresh key has its revisions.
    pub async fn tables(&self, database: &Database) -> Arc<TablesByOid> {
        let mut state = self.0.lock().await;
        if state.read_at.is_none_or(|at| at.elapsed() > BETWEEN_READS) {
            if let Err(error) = state.read(database).await {
                tracing::debug!("the manifest could not be read: {error}");
            }
            state.read_at = Some(Instant::now());
        }
        state.tables.clone()
    }
}

impl State {
    async fn read(&mut self, database: &Database) -> Result<()> {
        let Some(schema) = &database.schema else { return Ok(()) };
        if !manifest::is_installed(&database.pool, schema).await? {
            *self = Self::default();
        } else if let Some(manifest) =
            manifest::read_if_changed(&database.pool, schema, None, &mut self.revision).await?
        {
            let tables = manifest.tables.keys().filter_map(|label| CachedTable::of(&manifest, label));
            let understood = tables.filter(|table| table.is_understood());
            self.tables =
                Arc::new(understood.map(|table| (table.entry.definition.shape.oid, table)).collect());
        }
        Ok(())
    }
}
