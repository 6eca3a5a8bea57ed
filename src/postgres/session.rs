//! One connection to Postgres, on which every statement has a deadline.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Row, Statement};

use super::connect::Connection;
use crate::error::{Error, Result};
use crate::lock;

pub(crate) type Params<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// Each prepared statement holds a plan in the server's memory.
const MOST_PREPARED: usize = 256;

pub(crate) struct Session {
    pub connection: Connection,
    prepared: Mutex<HashMap<String, Statement>>,
    timeout: Duration,
}

impl Session {
    pub fn new(connection: Connection, timeout: Duration) -> Self {
        Self { connection, prepared: Mutex::default(), timeout }
    }

    /// Prepares the statement once, unless a pooler may hand the next one to another backend.
    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        if !self.connection.direct {
            return self.query_unnamed(sql, params).await;
        }
        let client = &self.connection.client;
        self.in_time(async {
            let known = lock(&self.prepared).get(sql).cloned();
            let statement = match known {
                Some(statement) => statement,
                None => {
                    let types: Vec<_> = params.iter().map(|(_, kind)| kind.clone()).collect();
                    let statement = client.prepare_typed(sql, &types).await?;
                    let mut prepared = lock(&self.prepared);
                    if prepared.len() >= MOST_PREPARED {
                        prepared.clear();
                    }
                    prepared.insert(sql.to_owned(), statement.clone());
                    statement
                }
            };
            let values: Vec<_> = params.iter().map(|(value, _)| *value).collect();
            client.query(&statement, &values).await
        })
        .await
    }

    pub async fn query_unnamed(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        self.in_time(self.connection.client.query_typed(sql, params)).await
    }

    pub async fn execute(&self, script: &str) -> Result<()> {
        self.in_time(self.connection.client.batch_execute(script)).await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let silent = |_| Error::postgres(format!("Postgres did not answer within {:?}", self.timeout));
        Ok(tokio::time::timeout(self.timeout, work).await.map_err(silent)??)
    }
}

/// What the catalog and the manifest are read through: a session of its own, or the pool.
pub(crate) trait Query: Sync {
    fn rows(&self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Vec<Row>>> + Send;

    fn row(&self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Row>> + Send {
        async {
            let first = self.rows(sql, params).await?.into_iter().next();
            first.ok_or_else(|| Error::postgres("Postgres returned no row where one was expected"))
        }
    }

    fn value<T: for<'a> FromSql<'a>>(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> impl Future<Output = Result<T>> + Send {
        async { Ok(self.row(sql, params).await?.try_get(0)?) }
    }
}

impl Query for Session {
    async fn rows(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        self.query(sql, params).await
    }
}
