//! Whether the daemon is ready, and how long ago it could last vouch for the cache.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

/// A standby is ready for this long after it last saw another daemon hold the slot.
const STANDBY_READINESS: Duration = Duration::from_secs(2);

pub(crate) struct Health(Mutex<Record>);

struct Record {
    vouched_at: Instant,
    ready_until: Option<Instant>,
    has_served_all: bool,
}

impl Health {
    pub fn new() -> Self {
        Self(Mutex::new(Record { vouched_at: Instant::now(), ready_until: None, has_served_all: false }))
    }

    /// The stream has passed a probe that began at `began`.
    pub fn vouch(&self, began: Instant, max_staleness: Duration, all_are_served: bool) {
        let mut record = lock(&self.0);
        record.vouched_at = began;
        record.has_served_all |= all_are_served;
        if record.has_served_all {
            record.ready_until = Some(began + max_staleness);
        }
    }

    pub fn stand_by(&self) {
        let mut record = lock(&self.0);
        record.vouched_at = Instant::now();
        record.ready_until = Some(record.vouched_at + STANDBY_READINESS);
    }

    /// When the last probe passed began, or another daemon was last seen to lead.
    pub fn vouched_at(&self) -> Instant {
        lock(&self.0).vouched_at
    }

    pub fn is_ready(&self) -> bool {
        lock(&self.0).ready_until.is_some_and(|until| Instant::now() < until)
    }
}
