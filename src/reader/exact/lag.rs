//! How long an exact read waits for the daemon.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::time::{Instant, sleep};

use crate::protocol::lsn::Lsn;
use crate::reader::token::Token;

const SHORTEST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// The stream often catches up within a round trip to Redis, which is far less than a timer's tick.
const LOOKS_AT_ONCE: u32 = 2;

/// The token that a read last waited for in vain. Nobody waits again until the daemon has reached it.
#[derive(Default)]
pub(in crate::reader) struct Lag(ArcSwapOption<(Token, Instant)>);

impl Lag {
    pub fn since(&self) -> Option<Instant> {
        self.0.load().as_ref().map(|missed| missed.1)
    }

    /// Whether the daemon is still behind, now that it has been seen to have applied this much.
    pub fn persists(&self, marker: &str, applied: Lsn) -> bool {
        let missed = self.0.load();
        let Some((token, _)) = missed.as_deref() else { return false };
        let persists = token.marker() == marker && !token.is_covered_at(marker, applied);
        if !persists {
            self.0.compare_and_swap(&missed, None);
        }
        persists
    }
}

/// One read's wait.
pub(in crate::reader) struct Wait {
    patience: Duration,
    began: Option<Instant>,
    looks: u32,
}

impl Wait {
    /// `alternative` is how long Postgres would take.
    pub fn new(alternative: Duration) -> Self {
        Self { patience: alternative.clamp(SHORTEST_WAIT, LONGEST_WAIT), began: None, looks: 0 }
    }

    /// Call it when the keys that were read at `read_at` show only `applied`. True when they should be read again.
    pub async fn again(&mut self, lag: &Lag, token: &Token, applied: Lsn, read_at: Instant) -> bool {
        if lag.persists(token.marker(), applied) {
            return false;
        }
        if read_at >= *self.began.get_or_insert_with(Instant::now) + self.patience {
            lag.0.store(Some(Arc::new((token.clone(), Instant::now()))));
            return false;
        }
        self.looks += 1;
        if self.looks > LOOKS_AT_ONCE {
            // The timer rounds this up to its next tick.
            sleep(Duration::from_micros(1)).await;
        }
        true
    }
}
