//! How long Postgres has lately taken to answer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Each answer makes up this part of the average.
const WEIGHT: u64 = 16;

/// A moving average. Two threads may lose each other's update, which does not matter.
#[derive(Default)]
pub(crate) struct Latency(AtomicU64);

impl Latency {
    pub fn add(&self, took: Duration) {
        let micros = self.0.load(Relaxed);
        self.0.store(micros - micros / WEIGHT + took.as_micros() as u64 / WEIGHT, Relaxed);
    }

    pub fn average(&self) -> Duration {
        Duration::from_micros(self.0.load(Relaxed))
    }
}
