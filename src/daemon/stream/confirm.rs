//! What to confirm to the slot.
//!
//! It trails the checkpoint, so that when a Redis failover loses the last writes, Postgres can still send
//! them again and nothing has to be swept.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::protocol::lsn::Lsn;

const DELAY: Duration = Duration::from_secs(5);

pub(crate) struct Confirmations {
    held_back: VecDeque<(Instant, Lsn)>,
    confirmed: Lsn,
}

impl Confirmations {
    pub fn new(confirmed: Lsn) -> Self {
        Self { held_back: VecDeque::new(), confirmed }
    }

    /// Notes that Redis has everything before `applied`, and gives what it has had for long enough.
    pub fn trailing(&mut self, applied: Lsn, now: Instant) -> Lsn {
        self.held_back.push_back((now, applied));
        while let Some((_, position)) = self.held_back.pop_front_if(|(since, _)| *since + DELAY <= now) {
            self.at_once(position);
        }
        self.confirmed
    }

    /// For when Postgres or we are shutting down.
    pub fn at_once(&mut self, applied: Lsn) -> Lsn {
        self.confirmed = self.confirmed.max(applied);
        self.confirmed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_trails_and_never_goes_back() {
        let (mut confirmations, start) = (Confirmations::new(Lsn(1)), Instant::now());
        assert_eq!(confirmations.trailing(Lsn(10), start), Lsn(1));
        assert_eq!(confirmations.trailing(Lsn(20), start + DELAY / 2), Lsn(1));
        assert_eq!(confirmations.trailing(Lsn(30), start + DELAY), Lsn(10));
        assert_eq!(confirmations.at_once(Lsn(30)), Lsn(30));
        assert_eq!(confirmations.trailing(Lsn(40), start + DELAY * 3 / 2), Lsn(30));
    }
}
