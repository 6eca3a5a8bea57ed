//! Which transactions a query can see.

use crate::error::{Error, Result};

/// The value of `pg_current_snapshot()`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot {
    /// Every transaction below this one has ended.
    pub xmin: u64,
    xmax: u64,
    running: Vec<u64>,
}

impl Snapshot {
    pub fn parse(text: &str) -> Result<Self> {
        let parsed = || {
            let mut numbers =
                text.split([':', ',']).filter(|number| !number.is_empty()).map(|number| number.parse().ok());
            Some(Self {
                xmin: numbers.next()??,
                xmax: numbers.next()??,
                running: numbers.collect::<Option<_>>()?,
            })
        };
        parsed().ok_or_else(|| Error::postgres(format!("Postgres gave {text:?} for a snapshot")))
    }

    /// For a transaction that is known to have committed. The stream has only the low 32 bits of its ID,
    /// which Postgres keeps within 2^31 of the present.
    pub fn sees(&self, xid: u32) -> bool {
        let ahead = xid.wrapping_sub(self.xmax as u32) as i32;
        ahead < 0 && !self.running.iter().any(|&running| running as u32 == xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_hidden_while_it_is_listed_or_not_below_xmax() {
        let snapshot = Snapshot::parse("10:14:10,12").unwrap();
        assert_eq!(
            [9, 10, 11, 12, 13, 14, 15].map(|xid| snapshot.sees(xid)),
            [true, false, true, false, true, false, false]
        );
    }

    #[test]
    fn wraparound() {
        let after = Snapshot::parse("4294967290:4294967301:4294967290").unwrap();
        assert_eq!([u32::MAX - 5, u32::MAX, 4, 5].map(|xid| after.sees(xid)), [false, true, true, false]);
        let before = Snapshot::parse("4294967290:4294967290:").unwrap();
        assert_eq!([u32::MAX - 6, 3].map(|xid| before.sees(xid)), [true, false]);
    }
}
