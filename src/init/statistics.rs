//! How large and how busy each table is.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::postgres::session::Query;
use crate::protocol::name::TableName;

/// The counts run from Postgres's last reset of its statistics, and are 0 if it has none.
#[derive(Debug, Deserialize)]
pub(crate) struct Statistics {
    pub table: TableName,
    /// Our role may publish it.
    pub owned: bool,
    pub rows: u64,
    pub scans: u64,
    pub inserts: u64,
    /// Rows updated or deleted.
    pub changes: u64,
    /// The mean bytes in each column, once the table has been analysed.
    pub widths: BTreeMap<String, u64>,
    /// The column numbers of each foreign key that an index starts with.
    pub foreign_keys: Vec<Vec<i16>>,
}

impl Statistics {
    /// One for each of the application's tables.
    pub async fn read(postgres: &impl Query) -> Result<Vec<Self>> {
        let unexpected = |error| Error::postgres(format!("Postgres gave unexpected statistics: {error}"));
        let rows = postgres.rows(include_str!("../../sql/statistics.sql"), &[]).await?;
        rows.iter().map(|row| serde_json::from_str(row.try_get(0)?).map_err(unexpected)).collect()
    }

    /// An estimate. Postgres counts scans, and an UPDATE or DELETE makes one too, to find its row.
    pub fn reads(&self) -> u64 {
        self.scans.saturating_sub(self.changes)
    }
}
