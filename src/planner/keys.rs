//! Finds the tables that a statement reads by their integer primary key alone.

use std::collections::BTreeMap;

use super::facts::Family;
use super::scans::{Equals, MayTrack, Scan};
use super::syntax::Content;
use crate::protocol::plan::{KeyRanges, ValueNumber};

const MOST_RANGES: usize = 1000;

/// By table. One counts only if all of its scans are so limited.
pub(super) fn key_ranges(scans: &[Scan], may_track: MayTrack<'_>) -> BTreeMap<String, KeyRanges> {
    let tables: BTreeMap<_, _> = scans.iter().map(|scan| (&scan.table, &scan.key)).collect();
    let of_table = |(table, key): (&String, &Option<String>)| {
        let column = key.clone().filter(|key| may_track(table, key))?;
        let of_scans = scans.iter().filter(|scan| scan.table == *table).map(|scan| ranges(scan, &column));
        let ranges = of_scans.collect::<Option<Vec<_>>>()?.concat();
        (ranges.len() <= MOST_RANGES).then(|| (table.clone(), KeyRanges { column, ranges }))
    };
    tables.into_iter().filter_map(of_table).collect()
}

fn ranges(scan: &Scan, key: &str) -> Option<Vec<(ValueNumber, ValueNumber)>> {
    let (mut first, mut last) = (None, None);
    for limit in scan.limits.iter().filter(|limit| limit.column == key && limit.family == Family::Integer) {
        match &limit.equals {
            Equals::Values { values, is_array: false } => {
                return values.iter().map(|value| number(value).map(|number| (number, number))).collect();
            }
            Equals::AtLeast(value) => first = number(value),
            Equals::AtMost(value) => last = number(value),
            _ => {}
        }
    }
    Some(vec![first.zip(last)?])
}

/// A view's constant has none.
fn number(value: &Content) -> Option<ValueNumber> {
    if let Content::Input(number) = value { Some(*number) } else { None }
}
