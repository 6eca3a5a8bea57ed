//! Walks the keys of every node.

use std::sync::atomic::Ordering::Relaxed;

use super::connect::{Node, Redis};
use crate::error::Result;

/// Finds every key that exists from its start to its end, some more than once.
pub(crate) struct Scan {
    glob: String,
    page_size: usize,
    /// The nodes that are not finished, each with its cursor.
    cursors: Vec<(usize, u64)>,
}

impl Scan {
    /// Matches keys that contain the longest common start of `heads`. It may stand anywhere in the key, because
    /// a guard is its row key behind a prefix.
    pub fn new(redis: &Redis, heads: impl IntoIterator<Item = String>, page_size: usize) -> Self {
        let shared = heads.into_iter().reduce(|shared, head| {
            shared.chars().zip(head.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect()
        });
        let escaped: String = shared.unwrap_or_default().chars().flat_map(escape).collect();
        Self {
            glob: format!("*{escaped}*"),
            page_size,
            cursors: (0..redis.nodes().len()).map(|node| (node, 0)).collect(),
        }
    }

    /// A page from a random place in a random node.
    ///
    /// Redis takes any number for a cursor. Dragonfly and some proxies take only those that they gave out, and
    /// answer others with an error or the end of the scan. Then a real scan is taken one page further.
    pub async fn anywhere(&mut self, redis: &Redis) -> Result<Vec<Vec<u8>>> {
        let node = &redis.nodes()[fastrand::usize(..redis.nodes().len())];
        let mut keys = match self.page(node, fastrand::u32(..).into()).await {
            Ok((0, last)) => last,
            Ok((_, keys)) => return Ok(keys),
            Err(error) if error.has_code("ERR") => Vec::new(),
            Err(error) => return Err(error),
        };
        // Left at 0 if this fails, in case the cursor is the cause.
        let (cursor, more) = self.page(node, node.sampling_cursor().swap(0, Relaxed)).await?;
        node.sampling_cursor().store(cursor, Relaxed);
        keys.extend(more);
        keys.sort();
        keys.dedup();
        Ok(keys)
    }

    /// The next page, from each node in turn. It may be empty.
    pub async fn next(&mut self, redis: &Redis) -> Result<Option<Vec<Vec<u8>>>> {
        let Some((node, cursor)) = self.cursors.pop() else { return Ok(None) };
        let (cursor, keys) = self.page(&redis.nodes()[node], cursor).await?;
        if cursor != 0 {
            self.cursors.insert(0, (node, cursor));
        }
        Ok(Some(keys))
    }

    async fn page(&self, node: &Node, cursor: u64) -> Result<(u64, Vec<Vec<u8>>)> {
        let mut scan = redis::cmd("SCAN");
        node.query(scan.arg(cursor).arg("MATCH").arg(&self.glob).arg("COUNT").arg(self.page_size)).await
    }
}

fn escape(character: char) -> impl Iterator<Item = char> {
    "*?[]\\".contains(character).then_some('\\').into_iter().chain([character])
}
