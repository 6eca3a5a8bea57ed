//! Talking to Redis: connections, scripts, scans and the state key.

pub(crate) mod connect;
pub(crate) mod scan;
pub(crate) mod script;
mod sharding;
pub(crate) mod state;

use std::collections::BTreeMap;

use connect::{Node, Redis};
use futures_util::future::try_join_all;

use crate::error::Result;
use crate::protocol::key::{Bucket, TaggedKey};

impl Redis {
    pub(crate) fn node(&self, bucket: Bucket) -> &Node {
        &self.nodes()[self.node_index(bucket.slot())]
    }

    /// The keys' values, in order. Those of one bucket are read at one instant.
    pub(crate) async fn get_many(&self, keys: &[TaggedKey]) -> Result<Vec<Option<Vec<u8>>>> {
        let groups = by_bucket(keys);
        let answers = try_join_all(groups.iter().map(|(&bucket, positions)| {
            let mut mget = redis::cmd("MGET");
            for &position in positions {
                mget.arg(keys[position].key.as_slice());
            }
            async move { self.node(bucket).query::<Vec<Option<Vec<u8>>>>(&mget).await }
        }))
        .await?;
        let mut values = vec![None; keys.len()];
        for (positions, answer) in groups.values().zip(answers) {
            for (&position, value) in positions.iter().zip(answer) {
                values[position] = value;
            }
        }
        Ok(values)
    }

    /// Deleting a row key or a guard is always safe, whoever does it.
    pub(crate) async fn delete(&self, keys: &[TaggedKey]) -> Result<()> {
        let deletions = by_bucket(keys).into_iter().map(|(bucket, positions)| {
            let mut unlink = redis::cmd("UNLINK");
            for position in positions {
                unlink.arg(keys[position].key.as_slice());
            }
            async move { self.node(bucket).query::<()>(&unlink).await }
        });
        try_join_all(deletions).await.map(drop)
    }
}

/// The positions of the keys in each bucket, since one command can reach only one.
pub(crate) fn by_bucket<'a>(keys: impl IntoIterator<Item = &'a TaggedKey>) -> BTreeMap<Bucket, Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (position, placed) in keys.into_iter().enumerate() {
        groups.entry(placed.bucket).or_default().push(position);
    }
    groups
}
