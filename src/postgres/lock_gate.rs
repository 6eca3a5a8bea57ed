//! Keeps the reads of a locked table from taking every connection while they wait.
//!
//! A statement gives up on a lock after the pool's `lock_timeout`. From then on the table's reads wait here,
//! and one at a time goes to Postgres, until one gets through.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::error::{Error, Result};

/// The SQLSTATE of a lock timeout.
pub(crate) const LOCKED: &str = "55P03";

#[derive(Default)]
pub(crate) struct LockGate {
    is_locked: AtomicBool,
    turn: Mutex<()>,
}

impl LockGate {
    /// Runs `attempt`, and starts it again after a lock timeout for as long as `patience` lasts.
    pub async fn pass<T, F: Future<Output = Result<T>>>(
        &self,
        table: &str,
        patience: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let deadline = Instant::now() + patience;
        let locked = || {
            Error::postgres(format!("{table} is locked, as by a migration: try again once that has ended"))
                .with_code(LOCKED)
        };
        loop {
            let mut turn = None;
            if self.is_locked.load(Relaxed) {
                turn = Some(timeout_at(deadline, self.turn.lock()).await.map_err(|_| locked())?);
            }
            // The lock may have gone while this read waited, and then the others need not wait for it.
            let _turn = turn.take_if(|_| self.is_locked.load(Relaxed));
            drop(turn);
            match attempt().await {
                Err(error) if error.has_code(LOCKED) => self.is_locked.store(true, Relaxed),
                Err(error) => return Err(error),
                Ok(answer) => {
                    self.is_locked.store(false, Relaxed);
                    return Ok(answer);
                }
            }
            if Instant::now() >= deadline {
                return Err(locked());
            }
        }
    }
}
