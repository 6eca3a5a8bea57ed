//! The metrics of wants.

use prometheus::{IntCounter, IntCounterVec, IntGauge};

/// What became of a wanted key or plan, or of a whole want that could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Answered,
    /// The same was already waiting.
    Duplicate,
    /// Its table is not being served, Redis is full, or such wants are turned off.
    Skipped,
    /// The queue was full.
    Overflow,
    Invalid,
    TooLarge,
    /// Postgres or Redis failed.
    Failed,
}

/// The labels, in the order of [`Outcome`].
const OUTCOMES: [&str; 7] =
    ["answered", "duplicate", "skipped", "overflow", "invalid", "too_large", "failed"];

impl Outcome {
    pub fn answered_if(was_cacheable: bool) -> Self {
        if was_cacheable { Self::Answered } else { Self::Skipped }
    }
}

pub(crate) struct WantMeters {
    outcomes: [IntCounter; 7],
    listening: IntGauge,
}

impl WantMeters {
    pub fn new(by_outcome: &IntCounterVec, listening: IntGauge) -> Self {
        Self { outcomes: OUTCOMES.map(|outcome| by_outcome.with_label_values(&[outcome])), listening }
    }

    pub fn count(&self, outcome: Outcome, items: usize) {
        self.outcomes[outcome as usize].inc_by(items as u64);
    }

    /// Shows the daemon as subscribed until the guard is dropped.
    pub fn listening(&self) -> Listening<'_> {
        self.listening.inc();
        Listening(&self.listening)
    }
}

pub(crate) struct Listening<'a>(&'a IntGauge);

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
