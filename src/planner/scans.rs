//! Puts a statement's scans in the order in which `walcache.read_set` follows them, and picks the column that
//! gives each one's marks.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::facts::{Configured, Family};
use super::syntax::Content;
use crate::protocol::plan::{KeyRanges, ReadSet, ValueNumber};

/// As in `walcache.read_set`. Scans past these are whole.
const MOST_STEPS: usize = 32;
const MOST_VALUES: usize = 1000;
/// Guesses at how many rows share a value, for a column with no statistics.
const LISTED_ROWS: f64 = 5.0;
const USUAL_ROWS: f64 = 10.0;
/// For a flag, a null, or a constant that is the same in every call, such as a view's status.
const COMMON_ROWS: f64 = 10_000.0;

/// Says whether a table, by its label, has room to track a column.
pub(super) type MayTrack<'a> = &'a (dyn Fn(&str, &str) -> bool + Sync);

/// One mention of a table.
pub(super) struct Scan {
    pub table: String,
    pub key: Option<String>,
    pub has_hidden: bool,
    listed: Vec<String>,
    pub limits: Vec<Limit>,
}

/// Every row of the scan that matters meets this.
pub(super) struct Limit {
    pub column: String,
    pub family: Family,
    pub rows_per_value: Option<f64>,
    pub equals: Equals,
}

#[derive(Clone)]
pub(super) enum Equals {
    /// Any of these, or of their elements.
    Values {
        values: Vec<Content>,
        is_array: bool,
    },
    /// These two only serve to find ranges of keys.
    AtLeast(Content),
    AtMost(Content),
    Null,
    Column {
        scan: usize,
        column: String,
    },
}

#[derive(Serialize)]
pub(crate) struct ScanSummary {
    pub table: String,
    #[serde(flatten)]
    pub access: Access,
}

#[derive(Serialize)]
#[serde(tag = "access", rename_all = "snake_case")]
pub(crate) enum Access {
    Pinned { column: String },
    Reached { column: String, from_table: String, from_column: String },
    Whole,
}

pub(super) struct Walk {
    pub read_set: Option<ReadSet>,
    pub tracked: Vec<(String, String)>,
    pub summaries: Vec<ScanSummary>,
}

/// A scan whose turn has come.
struct Step<'s> {
    scan: usize,
    /// Those that can be followed by then, the narrowest first.
    limits: Vec<&'s Limit>,
    /// The one of them that gives its marks.
    chosen: &'s Limit,
    rows: f64,
}

impl Scan {
    pub fn new(table: &Configured) -> Self {
        Self {
            table: table.label.clone(),
            key: table.key.clone(),
            has_hidden: table.may_gain_hidden || !table.hidden.is_empty(),
            listed: table.listed.clone(),
            limits: Vec::new(),
        }
    }

    /// How many rows meet the limit. `None` if it cannot be followed after these steps.
    fn estimate(&self, limit: &Limit, steps: &[Step<'_>]) -> Option<f64> {
        let guess = if self.listed.contains(&limit.column) { LISTED_ROWS } else { USUAL_ROWS };
        let rows = |guess| {
            limit.rows_per_value.unwrap_or(if limit.family == Family::Boolean { COMMON_ROWS } else { guess })
        };
        match &limit.equals {
            Equals::Values { values, .. } if values.len() > MOST_VALUES => None,
            Equals::Values { values, .. } => {
                let is_fixed = values.iter().all(|value| matches!(value, Content::Literal(_)));
                Some(rows(if is_fixed { COMMON_ROWS } else { guess }) * values.len() as f64)
            }
            Equals::AtLeast(_) | Equals::AtMost(_) => None,
            Equals::Null => Some(COMMON_ROWS),
            Equals::Column { scan, .. } => {
                Some(steps.iter().find(|step| step.scan == *scan)?.rows * rows(guess))
            }
        }
    }

    fn ready(&self, steps: &[Step<'_>]) -> Vec<(f64, &Limit)> {
        let mut ready: Vec<_> =
            self.limits.iter().filter_map(|it| Some((self.estimate(it, steps)?, it))).collect();
        ready.sort_by(|left, right| left.0.total_cmp(&right.0));
        ready
    }
}

impl Limit {
    fn source(&self) -> Option<(usize, &str)> {
        if let Equals::Column { scan, column } = &self.equals { Some((*scan, column)) } else { None }
    }
}

pub(super) fn arrange(scans: &[Scan], keys: &BTreeMap<String, KeyRanges>, may_track: MayTrack<'_>) -> Walk {
    let mut steps = order(scans, may_track);
    let summaries =
        scans.iter().enumerate().map(|(index, _)| summarize(scans, index, keys, &steps)).collect();
    let is_followed = |index: &usize| steps.iter().any(|step| step.scan == *index);
    let whole: BTreeSet<_> =
        (0..scans.len()).filter(|it| !is_followed(it)).map(|it| &scans[it].table).collect();
    // A table that is read whole needs no marks, but its members may still lead to another's.
    let (mut sources, mut served) = (BTreeSet::new(), vec![BTreeSet::new(); scans.len()]);
    steps.reverse();
    steps.retain(|step| {
        served[step.scan].extend(Some(&scans[step.scan].table).filter(|table| !whole.contains(table)));
        let tables = served[step.scan].clone();
        for source in step.limits.iter().filter(|_| !tables.is_empty()).filter_map(|limit| limit.source()) {
            served[source.0].extend(&tables);
            sources.insert(source);
        }
        !tables.is_empty()
    });
    steps.reverse();
    let slots = Vec::from_iter(sources);
    let (mut inputs, mut tracked, mut eager, mut described) =
        (Vec::new(), BTreeSet::new(), false, Vec::new());
    for step in &steps {
        let scan = &scans[step.scan];
        // The scan that it is reached from may turn out to have too many members.
        let fallback =
            step.limits.iter().find(|it| it.source().is_none() && may_track(&scan.table, &it.column));
        let mut limits = Vec::new();
        for limit in &step.limits {
            let is_chosen =
                [Some(&step.chosen), fallback].into_iter().flatten().any(|it| std::ptr::eq(*it, *limit));
            let mut description = describe(limit, &slots, &mut inputs);
            if is_chosen && !whole.contains(&scan.table) {
                description["marks"] = true.into();
                tracked.insert((scan.table.clone(), limit.column.clone()));
            }
            eager |= limit.source().is_none()
                && scan.listed.contains(&limit.column)
                && !whole.contains(&scan.table);
            limits.push(description);
        }
        let gives = slots.iter().zip(1..).filter(|((source, _), _)| *source == step.scan);
        let gives: Vec<_> =
            gives.map(|((_, column), slot)| json!({"column": column, "slot": slot})).collect();
        described.push(
            json!({"table": scan.table, "limits": limits, "gives": gives, "serves": served[step.scan]}),
        );
    }
    let mut tables: Vec<_> = tracked.iter().map(|(table, _)| table.clone()).collect();
    tables.dedup();
    let read_set = (!tables.is_empty()).then(|| ReadSet { tables, inputs, eager, scans: described.into() });
    tracked.extend(keys.iter().map(|(table, keys)| (table.clone(), keys.column.clone())));
    Walk { read_set, tracked: tracked.into_iter().collect(), summaries }
}

/// Takes next whichever scan has the fewest rows.
fn order<'s>(scans: &'s [Scan], may_track: MayTrack<'_>) -> Vec<Step<'s>> {
    let mut steps: Vec<Step<'_>> = Vec::new();
    while steps.len() < MOST_STEPS {
        let waiting =
            scans.iter().enumerate().filter(|(index, _)| steps.iter().all(|step| step.scan != *index));
        let candidates = waiting.filter_map(|(index, scan)| {
            let ready = scan.ready(&steps);
            let (rows, chosen) = *ready.iter().find(|(_, limit)| may_track(&scan.table, &limit.column))?;
            Some(Step {
                scan: index,
                limits: ready.into_iter().map(|(_, limit)| limit).collect(),
                chosen,
                rows,
            })
        });
        let Some(next) = candidates.min_by(|left, right| left.rows.total_cmp(&right.rows)) else { break };
        steps.push(next);
    }
    steps
}

/// A slot holds one column's values among one scan's members. They count from 1, and inputs from 0, as in SQL.
fn describe(limit: &Limit, slots: &[(usize, &str)], inputs: &mut Vec<ValueNumber>) -> Value {
    let column = &limit.column;
    match &limit.equals {
        Equals::Null => json!({"column": column, "null": true}),
        // No step follows one.
        Equals::AtLeast(_) | Equals::AtMost(_) => Value::Null,
        Equals::Column { .. } => {
            json!({"column": column, "slot": slots.iter().take_while(|it| Some(**it) != limit.source()).count() + 1})
        }
        Equals::Values { values, is_array } => {
            let values = values.iter().map(|value| match value {
                Content::Literal(text) => Value::from(text.as_str()),
                Content::Input(number) => {
                    Value::from(inputs.iter().position(|it| it == number).unwrap_or_else(|| {
                        inputs.push(*number);
                        inputs.len() - 1
                    }))
                }
            });
            json!({"column": column, "values": values.collect::<Vec<_>>(), "array": is_array})
        }
    }
}

fn summarize(
    scans: &[Scan],
    index: usize,
    keys: &BTreeMap<String, KeyRanges>,
    steps: &[Step<'_>],
) -> ScanSummary {
    let scan = &scans[index];
    let access = match steps.iter().find(|step| step.scan == index) {
        Some(Step { chosen, .. }) => match chosen.source() {
            None => Access::Pinned { column: chosen.column.clone() },
            Some((source, from_column)) => Access::Reached {
                column: chosen.column.clone(),
                from_table: scans[source].table.clone(),
                from_column: from_column.to_owned(),
            },
        },
        None => {
            keys.get(&scan.table).map_or(Access::Whole, |keys| Access::Pinned { column: keys.column.clone() })
        }
    };
    ScanSummary { table: scan.table.clone(), access }
}
