//! Keeps two databases that share a Redis and a prefix from overwriting each other's keys.
//!
//! After a failover or a restore too, Redis's state has a boot marker that is not our database's. The difference is
//! whether somebody still writes it. A leader writes at least eight times in the life of a fresh key, so a quarter of
//! that life with no write means that it is gone. A marker that we have seen in our own database needs no such wait.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::admin::store::Store;
use crate::error::{Error, Result};
use crate::postgres::manifest;
use crate::protocol::key::{Bucket, InternalKeys};
use crate::protocol::manifest::Settings;
use crate::redis::connect::Redis;
use crate::redis::state::State;

const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const LOOKS: u32 = 8;
const REMEMBERED_MARKERS: usize = 8;

#[derive(Default)]
pub(crate) struct OtherDatabase {
    own_markers: VecDeque<String>,
    /// The last write of a leader that has been found gone.
    abandoned_fence: Option<Vec<u8>>,
    last_seen_alive: Option<Instant>,
}

impl OtherDatabase {
    pub fn note_own(&mut self, marker: Option<&str>) {
        if let Some(marker) = marker.filter(|marker| !self.is_own(marker)) {
            self.own_markers.truncate(REMEMBERED_MARKERS - 1);
            self.own_markers.push_front(marker.to_owned());
        }
    }

    fn is_own(&self, marker: &str) -> bool {
        self.own_markers.iter().any(|own| own == marker)
    }

    fn is_foreign(&self, state: &State) -> bool {
        state.checkpoint.as_ref().is_some_and(|checkpoint| !self.is_own(&checkpoint.marker))
    }

    /// Fails while another database's daemon leads, and for `max_staleness` afterwards, so that its restart or a
    /// flush of Redis does not hand its keys to us.
    pub async fn require_none(
        &mut self,
        store: &Store<'_>,
        redis: &Redis,
        settings: &Settings,
    ) -> Result<()> {
        if self.is_writing(store, redis, &InternalKeys::new(&settings.prefix)).await? {
            self.last_seen_alive = Some(Instant::now());
        }
        match self.last_seen_alive {
            Some(seen) if seen.elapsed() < settings.max_staleness() => Err(Error::redis(format!(
                "another database's daemon is writing the keys under {:?} in this Redis, so this one waits until it has \
                 stopped: give each database a `name` or a Redis of its own",
                settings.prefix
            ))),
            _ => Ok(()),
        }
    }

    /// For the state that a takeover has read, since making the slot may have taken long.
    pub fn require_none_since(&self, states: &[State]) -> Result<()> {
        match states.first().filter(|state| self.is_foreign(state)) {
            Some(state) if Some(&state.fence) != self.abandoned_fence.as_ref() => {
                Err(Error::redis("Redis has just been written under another boot marker"))
            }
            _ => Ok(()),
        }
    }

    pub async fn is_writing(
        &mut self,
        store: &Store<'_>,
        redis: &Redis,
        keys: &InternalKeys,
    ) -> Result<bool> {
        // Every renewal writes every bucket.
        let Some(&bucket) = Bucket::all(redis.has_tags()).first() else { return Ok(false) };
        let Some(first) = self.foreign_state(store, redis, keys, bucket).await? else { return Ok(false) };
        if self.abandoned_fence.as_ref() == Some(&first.fence) {
            return Ok(false);
        }
        let lives = try_join_all(first.tables.keys().map(|table| async move {
            redis.node(bucket).query::<i64>(redis::cmd("PTTL").arg(bucket.tagged(keys.fresh(table)))).await
        }));
        let shortest_life = lives.await?.into_iter().filter_map(|millis| u64::try_from(millis).ok()).min();
        let watch = Duration::from_millis(shortest_life.unwrap_or(0) / 4).max(SHORTEST_WATCH);
        for _ in 0..LOOKS {
            sleep(watch / LOOKS).await;
            match self.foreign_state(store, redis, keys, bucket).await? {
                Some(state) if state.fence == first.fence => {}
                changed => return Ok(changed.is_some()),
            }
        }
        self.abandoned_fence = Some(first.fence);
        Ok(false)
    }

    async fn foreign_state(
        &mut self,
        store: &Store<'_>,
        redis: &Redis,
        keys: &InternalKeys,
        bucket: Bucket,
    ) -> Result<Option<State>> {
        // In this order, since a leader of our own database writes its marker to Postgres first.
        let state = State::read_bucket(redis, keys, bucket).await?;
        if self.is_foreign(&state) && manifest::is_installed(store.session, store.schema).await? {
            self.note_own(store.marker().await?.as_deref());
        }
        Ok(self.is_foreign(&state).then_some(state))
    }
}
