//! What all the reads of one [`Cache`](crate::Cache) share.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::boot_marker::BootMarker;
use super::breaker::Breaker;
use super::exact::{Lag, Positions};
use super::local::Local;
use super::route::Route;
use crate::error::Result;
use crate::postgres::source::Database;
use crate::redis::connect::Redis;

pub(super) struct Servers {
    pub database: Arc<Database>,
    pub marker: BootMarker,
    /// `None` for a cache that has no Redis.
    pub breaker: Option<Breaker>,
    pub local: Option<Local>,
    /// `None` with no Redis, where no read needs a token.
    pub positions: Option<Positions>,
    pub lag: Lag,
    pub allow_stale: Duration,
}

/// A connection to Redis that has not failed yet.
pub(super) struct Connected<'a> {
    pub redis: Redis,
    /// The same, as the breaker knows it.
    original: Arc<Redis>,
    pub breaker: &'a Breaker,
    pub servers: &'a Servers,
}

impl Servers {
    /// `sharded` is the manifest's setting. The error says why the read must do without Redis.
    pub fn connected(&self, sharded: bool) -> Result<Connected<'_>, Route> {
        let breaker = self.breaker.as_ref().ok_or(Route::Unmanaged)?;
        let original = breaker.for_reads().ok_or(Route::RedisDown)?;
        Ok(Connected { redis: original.with_sharded(sharded), original, breaker, servers: self })
    }

    /// An exact read that began then may use a token that was asked for after this.
    pub fn less_allowance(&self, began: Instant) -> Instant {
        began.checked_sub(self.allow_stale).unwrap_or(began)
    }
}

impl Connected<'_> {
    /// The connection for anything that Redis counts as a write, unless that has failed.
    pub fn for_writes(&self) -> Option<Self> {
        let original = self.breaker.for_writes()?;
        Some(Self { redis: original.with_sharded(self.redis.is_sharded()), original, ..*self })
    }

    /// Tells the breaker of an error of Redis, which no caller sees as an error.
    pub fn survive<T>(&self, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.breaker.report(&self.original, error)).ok()
    }
}
