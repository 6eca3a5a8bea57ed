//! A watch is a random value that a comparison leaves in a guard key. As with Redis's `WATCH`, any change to the
//! row ends it. No fill can lease a row while its watch stands.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::try_join_all;

use crate::error::Result;
use crate::lock;
use crate::protocol::key::TaggedKey;
use crate::redis::connect::Redis;

/// It outlives the comparison, so that whoever cancels one can still remove its watches.
#[derive(Default)]
pub(crate) struct Watches(Mutex<Vec<TaggedKey>>);

impl Watches {
    /// Puts a new random watch in each guard, and gives it.
    pub(super) async fn place(
        &self,
        redis: &Redis,
        guards: Vec<TaggedKey>,
        life: Duration,
    ) -> Result<String> {
        let watch = uuid::Uuid::new_v4().simple().to_string();
        lock(&self.0).extend(guards.iter().cloned());
        try_join_all(guards.iter().map(|guard| {
            let mut set = redis::cmd("SET");
            set.arg(guard.key.as_slice()).arg(&watch).arg("PX").arg(life.as_millis() as u64);
            async move { redis.node(guard.bucket).query::<()>(&set).await }
        }))
        .await?;
        Ok(watch)
    }

    pub async fn remove(&self, redis: &Redis) -> Result<()> {
        let guards = lock(&self.0).clone();
        redis.delete(&guards).await?;
        lock(&self.0).clear();
        Ok(())
    }
}
