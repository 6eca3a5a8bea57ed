//! Chooses a table's mode from its size and its reads against its writes.

use bytesize::ByteSize;

use super::statistics::Statistics;
use crate::protocol::manifest::Mode;

/// Fewer reads or writes than this say nothing about how a table is used.
pub(super) const ENOUGH: u64 = 1000;
/// The Redis memory above which a table's rows are not worth holding unless someone reads them.
const LARGE: u64 = 256_000_000;

/// Gives the reason too. `memory` is what all of the table's rows would take in Redis.
pub(super) fn choose(statistics: &Statistics, memory: u64) -> (Mode, String) {
    let (reads, &Statistics { inserts, changes, .. }) = (statistics.reads(), statistics);
    if changes >= ENOUGH && changes > reads {
        (
            Mode::Invalidate,
            format!("Its rows change more often than they are read: {changes} changes, {reads} reads."),
        )
    } else if memory > LARGE {
        let size = ByteSize(memory).display().si();
        (Mode::UpdateIfCached, format!("All of it would take {size}, so only rows that are read are kept."))
    } else if inserts >= ENOUGH && inserts / 10 > reads {
        (Mode::UpdateIfCached, format!("Most new rows go unread: {inserts} inserts, {reads} reads."))
    } else if reads >= ENOUGH {
        (
            Mode::WriteThrough,
            format!("It is small and often read: {reads} reads, {} writes.", inserts + changes),
        )
    } else {
        (Mode::WriteThrough, "The default, since Postgres has seen too little use of it to tell.".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::name::TableName;

    #[test]
    fn each_kind_of_use_has_its_mode() {
        for (scans, inserts, changes, memory, expected) in [
            (0, 0, 0, 0, Mode::WriteThrough),
            (900, 0, 900, 0, Mode::WriteThrough),
            (90_000, 5_000, 5_000, LARGE, Mode::WriteThrough),
            (90_000, 5_000, 5_000, LARGE + 1, Mode::UpdateIfCached),
            (100, 5_000, 0, 0, Mode::UpdateIfCached),
            // The scans that the changes themselves made are no reads.
            (9_000, 0, 5_000, LARGE + 1, Mode::Invalidate),
        ] {
            let table = TableName { schema: "public".into(), name: "t".into() };
            let (widths, foreign_keys) = Default::default();
            let statistics =
                Statistics { table, owned: true, rows: 0, scans, inserts, changes, widths, foreign_keys };
            assert_eq!(choose(&statistics, memory).0, expected, "{statistics:?}");
        }
    }
}
