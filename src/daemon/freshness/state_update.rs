//! What the next write must tell Redis besides rows. Keys are untagged.

use std::sync::Arc;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct StateUpdate {
    /// Fresh keys to delete in every bucket, before any row is written.
    pub revoked: Vec<String>,
    /// Fresh keys to set in every bucket, after the last row.
    pub granted: Vec<FreshKeyWrite>,
    /// Fresh keys with a new table stamp, by table number. Only the home bucket and those that get rows of
    /// the table need one at once; the others can wait for the next renewal.
    pub restamped: Vec<(usize, FreshKeyWrite)>,
    /// The position key, for each bucket that is written.
    pub position: Option<FreshKeyWrite>,
    /// The home bucket must be written for its position alone, since exact reads wait for that.
    pub has_moved: bool,
    /// Fields of the state to set or delete.
    pub fields: Vec<(String, Option<String>)>,
    /// Has the checkpoint recorded everywhere even if there is nothing else to say.
    pub forced: bool,
}

pub(crate) struct FreshKeyWrite {
    pub key: String,
    pub value: String,
    pub lifetime: Duration,
    /// What that counts from: each node's own clock, in milliseconds.
    pub clocks: Arc<[u64]>,
}

impl StateUpdate {
    pub fn concerns_every_bucket(&self) -> bool {
        self.forced || !self.revoked.is_empty() || !self.granted.is_empty() || !self.fields.is_empty()
    }
}
