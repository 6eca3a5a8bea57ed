//! The programs that are compared.

mod debezium;
mod walcache;

use std::fmt;

pub use self::debezium::Debezium;
pub use self::walcache::{Setup, Walcache};
use crate::Result;
use crate::rig::{Rig, until};

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Recvlogical,
    Walcache,
    Debezium,
}

impl Tool {
    /// The name of its slot, and the prefix of its keys.
    pub fn id(self) -> &'static str {
        match self {
            Self::Recvlogical => "pg_recvlogical",
            Self::Walcache => "walcache",
            Self::Debezium => "debezium",
        }
    }

    /// Whether Postgres has begun to decode its slot for it.
    pub async fn is_streaming(self, rig: &Rig) -> Result<bool> {
        let query = format!(
            "SELECT FROM pg_stat_replication JOIN pg_replication_slots ON active_pid = pid \
             WHERE slot_name = '{}' AND state IN ('catchup', 'streaming')",
            self.id()
        );
        rig.finds(&query).await
    }

    pub async fn until_slot_is_free(self, rig: &Rig) -> Result {
        let held = format!("SELECT FROM pg_replication_slots WHERE slot_name = '{}' AND active", self.id());
        until(&format!("{self}'s slot is free"), async || Ok(!rig.finds(&held).await?)).await
    }

    pub async fn drop_slot(self, rig: &Rig) -> Result {
        self.until_slot_is_free(rig).await?;
        rig.sql(&format!("SELECT pg_drop_replication_slot('{}')", self.id())).await
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Debezium { "Debezium" } else { self.id() })
    }
}

/// A tool that streams its slot into Redis.
pub trait Sink {
    const TOOL: Tool;

    async fn start(&mut self) -> Result;

    async fn stop(&mut self) -> Result;

    /// Its process's id. If it has ended, the error carries its log.
    fn process_id(&mut self) -> Result<u32>;

    async fn until_written(&mut self, rig: &Rig, table: &str, id: i64) -> Result {
        let key = format!("{}:{table}:{id}", Self::TOOL.id());
        until(&format!("{key} is in Redis"), async || {
            self.process_id()?;
            rig.has_key(&key).await
        })
        .await
    }
}
