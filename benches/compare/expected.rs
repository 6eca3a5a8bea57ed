//! What Redis should hold according to Postgres, and how much of it does.

use serde::Deserialize;

use crate::Result;
use crate::rig::Rig;
use crate::tools::Tool;

const KEYS_PER_CALL: usize = 1000;

/// Each row's key without the tool's prefix, and its `row_to_json`.
pub struct Expected(Vec<(String, String)>);

#[derive(Debug, Default)]
pub struct Tally {
    pub right: usize,
    pub wrong: usize,
    pub missing: usize,
}

/// The columns that every table has. Debezium spells some types its own way, so only these are compared.
#[derive(Deserialize, PartialEq)]
struct Common {
    id: i64,
    revision: i32,
    note: String,
}

impl Expected {
    /// The rows that meet an SQL condition.
    pub async fn of(rig: &Rig, tables: &[String], key: &str, condition: &str) -> Result<Self> {
        let mut expected = Vec::new();
        for table in tables {
            let query =
                format!("SELECT '{table}:' || {key}, row_to_json(t)::text FROM {table} t WHERE {condition}");
            let rows = rig.postgres.query(&query, &[]).await?;
            expected.extend(rows.iter().map(|row| (row.get(0), row.get(1))));
        }
        if expected.is_empty() { Err("the workload wrote no rows".into()) } else { Ok(Self(expected)) }
    }

    pub fn keys_and_rows(&self) -> &[(String, String)] {
        &self.0
    }

    pub fn rows(&self) -> f64 {
        self.0.len() as f64
    }

    pub fn mean_bytes(&self) -> f64 {
        self.0.iter().map(|(_, json)| json.len()).sum::<usize>() as f64 / self.rows()
    }

    pub async fn tally(&self, rig: &Rig, tool: Tool) -> Result<Tally> {
        let mut tally = Tally::default();
        for rows in self.0.chunks(KEYS_PER_CALL) {
            let cached: Vec<Option<String>> =
                on_keys("MGET", tool, rows).query_async(&mut rig.redis.clone()).await?;
            for ((_, json), cached) in rows.iter().zip(cached) {
                match cached {
                    None => tally.missing += 1,
                    Some(cached) if agree(tool, json, &cached)? => tally.right += 1,
                    Some(_) => tally.wrong += 1,
                }
            }
        }
        Ok(tally)
    }

    /// Fails unless every row is there and right.
    pub async fn demand(&self, rig: &Rig, tool: Tool) -> Result {
        match self.tally(rig, tool).await? {
            Tally { wrong: 0, missing: 0, .. } => Ok(()),
            tally => Err(format!("{tool}'s rows in Redis are not those in Postgres: {tally:?}").into()),
        }
    }

    pub async fn evict(&self, rig: &Rig, tool: Tool) -> Result {
        for rows in self.0.chunks(KEYS_PER_CALL) {
            on_keys("DEL", tool, rows).exec_async(&mut rig.redis.clone()).await?;
        }
        Ok(())
    }
}

fn on_keys(name: &str, tool: Tool, rows: &[(String, String)]) -> redis::Cmd {
    let mut command = redis::cmd(name);
    command.arg(rows.iter().map(|(key, _)| format!("{}:{key}", tool.id())).collect::<Vec<_>>());
    command
}

fn agree(tool: Tool, json: &str, cached: &str) -> Result<bool> {
    match tool {
        Tool::Debezium => Ok(serde_json::from_str::<Common>(json)? == serde_json::from_str(cached)?),
        Tool::Walcache | Tool::Recvlogical => Ok(json == cached),
    }
}
