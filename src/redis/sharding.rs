//! Recognises a sharded Redis behind one address, such as Redis Enterprise, which calls itself standalone.

use super::connect::Redis;
use super::script::Script;
use crate::error::Result;
use crate::protocol::key::{Bucket, InternalKeys};

static NOTHING: Script = Script::new("return 0");

impl Redis {
    /// Declares a key of every bucket to a script that touches none, which only an unsharded server allows.
    /// `MGET` would not tell, since such proxies split it between their shards.
    pub(crate) async fn detect_sharding(&self, prefix: &str) -> Result<Self> {
        if self.speaks_cluster() {
            return Ok(self.with_sharded(false));
        }
        let (state, buckets) = (InternalKeys::new(prefix).state(), Bucket::all(true));
        let mut call = NOTHING.call(buckets.len(), 0);
        for bucket in buckets {
            call.arg(bucket.tagged(state.as_str()));
        }
        match NOTHING.run::<i64>(&self.nodes()[0], &call).await {
            Ok(_) => Ok(self.with_sharded(false)),
            Err(error) if error.has_code("CROSSSLOT") => Ok(self.with_sharded(true)),
            Err(error) => Err(error),
        }
    }
}
