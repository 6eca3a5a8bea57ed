//! Chooses the lowest WAL position that still stands for every commit which a reader could know of.

use crate::protocol::lsn::Lsn;

/// What `walcache.position()` gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::reader) struct Position<'a> {
    pub marker: &'a str,
    /// Past every commit that waited for its flush. The stream reaches it at once.
    pub safe: Lsn,
    /// Past every commit in the snapshot, but the stream may take 200 ms to reach it.
    pub insert: Lsn,
    pub snapshot: &'a str,
}

impl<'a> Position<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.split(' ');
        Some(Self {
            marker: fields.next()?,
            safe: fields.next()?.parse().ok()?,
            insert: fields.next()?.parse().ok()?,
            snapshot: fields.next()?,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::reader) struct TokenRule {
    marker: String,
    snapshot: String,
    /// The first insert position that came with the snapshot. Nothing has committed since.
    enough: u64,
    /// Covers this process's own writes, which may have turned `synchronous_commit` off.
    least: u64,
}

impl TokenRule {
    pub fn token(&mut self, position: &Position<'_>, follows_own_write: bool) -> Lsn {
        if position.marker != self.marker {
            *self = Self { marker: position.marker.to_owned(), ..Self::default() };
        }
        if position.snapshot != self.snapshot {
            position.snapshot.clone_into(&mut self.snapshot);
            self.enough = position.insert.0;
        }
        if follows_own_write {
            self.least = self.enough;
        }
        Lsn(position.safe.0.max(self.least).min(self.enough))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_as_low_as_the_commits_allow() {
        let mut rule = TokenRule::default();
        let mut token = |text, wrote| rule.token(&Position::parse(text).unwrap(), wrote).to_string();
        assert_eq!(token("m 10 20 5:5:", false), "10");
        assert_eq!(token("m 30 40 5:5:", false), "20", "only an open transaction has written since");
        assert_eq!(token("m 30 50 6:6:", true), "50");
        assert_eq!(token("m 40 60 7:7:", false), "50", "our own write is not flushed yet");
        assert_eq!(token("m 70 80 8:8:", false), "70");
        assert_eq!(token("restored 5 6 8:8:", false), "5");
    }

    #[test]
    fn another_answer_is_no_position() {
        for text in ["", "m 10 20", "m zz 20 5:5:"] {
            assert_eq!(Position::parse(text), None, "{text}");
        }
    }
}
