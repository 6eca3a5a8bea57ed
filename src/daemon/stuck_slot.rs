//! Decides when a slot holds something that Postgres will never get past.
//!
//! It counts failures at one position. It cannot go by the kind of error, because decoding calls each type's
//! output function, and that can raise any.

use super::observe::reason::{PUBLICATION, UNDECODABLE};
use crate::error::Error;
use crate::protocol::lsn::Lsn;

/// With the pauses between them, they outlast a few seconds' shortage of memory or disk.
const MOST_TRIES: u32 = 10;
/// The starts of SQLSTATEs that say nothing about the WAL: a lost connection, a deadlock, a lock, an operator.
const PASSING: [&str; 4] = ["08", "40", "55P03", "57"];
const NO_SUCH_PUBLICATION: &str = "42704";

/// The errors that have ended the stream while the slot has stood at one position.
#[derive(Default)]
pub(crate) struct StuckSlot {
    position: Option<Lsn>,
    tries: u32,
    lacks_publication: bool,
}

impl StuckSlot {
    pub fn meet(&mut self, error: &Error) {
        let is_lasting = |code: &str| !PASSING.iter().any(|start| code.starts_with(start));
        if error.in_stream && error.code.as_deref().is_some_and(is_lasting) {
            self.tries += 1;
            self.lacks_publication = error.has_code(NO_SUCH_PUBLICATION);
        }
    }

    /// Why the slot, which is now at `position`, must be dropped.
    pub fn reason_to_drop(&mut self, position: Option<Lsn>) -> Option<&'static str> {
        if position != self.position {
            *self = Self { position, ..Self::default() };
        }
        self.lacks_publication.then_some(PUBLICATION).or((self.tries >= MOST_TRIES).then_some(UNDECODABLE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After tries that all start at one position and end alike.
    fn after(tries: u32, code: &str, in_stream: bool) -> StuckSlot {
        let mut stuck_slot = StuckSlot::default();
        for _ in 0..tries {
            assert_eq!(stuck_slot.reason_to_drop(Some(Lsn(1))), None);
            stuck_slot.meet(&Error { in_stream, ..Error::postgres("").with_code(code) });
        }
        stuck_slot
    }

    #[test]
    fn only_an_error_that_decoding_keeps_meeting_condemns_the_slot() {
        assert_eq!(after(MOST_TRIES, "XX000", true).reason_to_drop(Some(Lsn(1))), Some(UNDECODABLE));
        assert_eq!(after(1, "42704", true).reason_to_drop(Some(Lsn(1))), Some(PUBLICATION));
        for (code, in_stream) in [("XX000", false), ("57P01", true), ("55P03", true), ("40P01", true)] {
            assert_eq!(after(MOST_TRIES, code, in_stream).reason_to_drop(Some(Lsn(1))), None, "{code}");
        }
    }

    #[test]
    fn a_slot_that_has_moved_has_a_clean_record() {
        assert_eq!(after(MOST_TRIES, "XX000", true).reason_to_drop(Some(Lsn(2))), None);
        assert_eq!(after(1, "42704", true).reason_to_drop(Some(Lsn(2))), None);
    }
}
