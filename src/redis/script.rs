//! Runs Lua scripts by digest.

use std::sync::OnceLock;

use redis::{Cmd, FromRedisValue};

use super::connect::Node;
use crate::error::Result;

pub(crate) struct Script {
    source: &'static str,
    digest: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self { source, digest: OnceLock::new() }
    }

    /// The start of a call, to which the caller adds that many keys and then the arguments.
    pub fn call(&self, keys: usize, bytes: usize) -> Cmd {
        let digest = self.digest.get_or_init(|| redis::Script::new(self.source).get_hash().to_owned());
        let mut call = Cmd::with_capacity(2 * keys + 16, bytes + 256);
        call.arg("EVALSHA").arg(digest).arg(keys);
        call
    }

    pub async fn run<T: FromRedisValue>(&self, node: &Node, call: &Cmd) -> Result<T> {
        match node.query(call).await {
            Err(error) if error.has_code("NOSCRIPT") => {
                node.query::<String>(redis::cmd("SCRIPT").arg("LOAD").arg(self.source)).await?;
                node.query(call).await
            }
            answer => answer,
        }
    }
}
