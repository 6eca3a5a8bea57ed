//! New tables that are missing or unfit. They have no shape, so no entry in the manifest, only a reason.
//!
//! The list is kept beside the manifest for `status`, and so that a daemon can tell when one that started later
//! has stopped asking for a table. A schema that has not been migrated has no place for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::migrations;
use super::store::{Store, json};
use crate::error::Result;
use crate::postgres::in_schema;
use crate::postgres::session::Query;
use crate::protocol::manifest::Options;

/// By the table's name as the configuration has it.
pub(crate) type Waiting = BTreeMap<String, WaitingTable>;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WaitingTable {
    pub options: Options,
    pub reason: String,
}

/// `None` if the schema has no place for the list.
pub(crate) async fn read(store: &Store<'_>) -> Result<Option<Waiting>> {
    if migrations::version(store.session, store.schema).await? < migrations::WAITING {
        return Ok(None);
    }
    let sql = in_schema("SELECT coalesce((SELECT waiting::text FROM {schema}.manifest), '{}')", store.schema);
    Ok(serde_json::from_str(&store.session.value::<String>(&sql, &[]).await?).ok())
}

pub(crate) async fn write(store: &Store<'_>, waiting: &Waiting) -> Result<()> {
    if migrations::version(store.session, store.schema).await? < migrations::WAITING {
        return Ok(());
    }
    let sql = "UPDATE {schema}.manifest SET waiting = $1::jsonb WHERE waiting <> $1::jsonb";
    store.write(sql, &[(&json(waiting), Type::TEXT)]).await
}
