//! The two ways to read a row of the narrow table.

use std::sync::Arc;

use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use serde::Deserialize;
use tokio_postgres::{Client, Statement};
use walcache::{Cache, Table};

use super::race::Read;
use crate::Result;
use crate::rig::{self, Rig};
use crate::tables::NARROW;

const TTL_SECONDS: u64 = 300;

#[derive(Deserialize)]
#[expect(dead_code, reason = "every column is deserialized, as an application would")]
pub struct Row {
    id: i64,
    pub revision: i32,
    email: String,
    active: bool,
    note: String,
}

impl From<&tokio_postgres::Row> for Row {
    fn from(row: &tokio_postgres::Row) -> Self {
        Self { id: row.get(0), revision: row.get(1), email: row.get(2), active: row.get(3), note: row.get(4) }
    }
}

#[derive(Clone)]
pub enum Reader {
    Library(Table<Row>),
    ByHand(CacheAside),
}

impl Reader {
    pub async fn get(&mut self, id: i64) -> Result<Row> {
        let row = match self {
            Self::Library(table) => table.get(id).await?,
            Self::ByHand(cache) => Some(cache.get(id).await?),
        };
        Ok(row.filter(|row| row.id == id).ok_or_else(|| format!("row {id} was not found"))?)
    }
}

impl Read for Reader {
    async fn read(&mut self, id: i64) -> Result {
        self.get(id).await.map(drop)
    }
}

/// It keeps nothing in the process, so that each hit is one in Redis.
pub async fn connect(rig: &Rig) -> Result<Cache> {
    Ok(Cache::builder().local(0).connect(rig.postgres_server.url(), rig.redis_server.url()).await?)
}

/// A hit is a plain `GET`. A miss adds a prepared `SELECT` and a `SET`.
#[derive(Clone)]
pub struct CacheAside {
    prefix: String,
    redis: MultiplexedConnection,
    postgres: Arc<Client>,
    select: Statement,
}

impl CacheAside {
    pub async fn connect(rig: &Rig, prefix: &str) -> Result<Self> {
        let postgres = Arc::new(rig::connect(&rig.postgres_server).await?);
        let select =
            postgres.prepare(&format!("SELECT row_to_json(t)::text FROM {NARROW} t WHERE id = $1")).await?;
        Ok(Self { prefix: format!("{prefix}:{NARROW}:"), redis: rig.redis.clone(), postgres, select })
    }

    pub async fn invalidate(&mut self, id: i64) -> Result {
        Ok(self.redis.del(self.key(id)).await?)
    }

    async fn get(&mut self, id: i64) -> Result<Row> {
        let key = self.key(id);
        if let Some(json) = self.redis.get::<_, Option<Vec<u8>>>(&key).await? {
            return Ok(serde_json::from_slice(&json)?);
        }
        let found = self.postgres.query_one(&self.select, &[&id]).await?;
        let json: &str = found.get(0);
        let () = self.redis.set_ex(&key, json, TTL_SECONDS).await?;
        Ok(serde_json::from_str(json)?)
    }

    fn key(&self, id: i64) -> String {
        format!("{}{id}", self.prefix)
    }
}
