//! A statement's plan: the daemon's word on whether its result may be cached, and on what outdates it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::fresh_value::FORMAT;

/// Names a value: 1 is the parameter `$1`, and -1 the statement's first constant.
pub(crate) type ValueNumber = i32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub format: u32,
    /// The catalog epoch in which it holds.
    pub catalog: String,
    #[serde(flatten)]
    pub decision: Decision,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Decision {
    Refused(Refusal),
    Cacheable(Cacheable),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    #[serde(rename = "refusal")]
    pub reason: Reason,
    /// The cause and the fix, with no constant of the statement.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    NoTable,
    Unmanaged,
    Restricted,
    Locking,
    Volatile,
    TooLarge,
    #[serde(other)]
    Unsupported,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cacheable {
    /// As keys spell them.
    pub tables: Vec<String>,
    /// False if the result may hold a secret, and so must stay in the reader's process.
    pub shared: bool,
    pub ttl_ms: u64,
    pub max_size: u64,
    /// The values that Postgres may read as a date or a time, where a word such as `now` is no constant.
    pub times: Vec<ValueNumber>,
    /// By table. A reader can compute these tables' marks by itself.
    pub keys: BTreeMap<String, KeyRanges>,
    /// `None` if Postgres has no marks to give.
    pub read_set: Option<ReadSet>,
}

/// Every row of a table that the statement reads has its integer primary key in one of the ranges.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyRanges {
    pub column: String,
    /// The first and last of each.
    pub ranges: Vec<(ValueNumber, ValueNumber)>,
}

/// How to call the `read_set` function in Postgres.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReadSet {
    /// Those that it can give marks for.
    pub tables: Vec<String>,
    pub inputs: Vec<ValueNumber>,
    /// Take one from the first miss on, because the configuration says that the table is busy.
    pub eager: bool,
    /// Only that function reads this.
    pub scans: serde_json::Value,
}

impl Plan {
    pub fn new(catalog: &str, decision: Decision) -> Self {
        Self { format: FORMAT, catalog: catalog.to_owned(), decision }
    }

    /// `None` for one that is damaged or in another format. With no table, nothing would ever outdate its entries.
    pub fn parse(json: &[u8]) -> Option<Self> {
        let plan: Self = serde_json::from_slice(json).ok()?;
        let has_no_table = matches!(&plan.decision, Decision::Cacheable(body) if body.tables.is_empty());
        (plan.format == FORMAT && !has_no_table).then_some(plan)
    }
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoTable => "no_table",
            Self::Unmanaged => "unmanaged",
            Self::Restricted => "restricted",
            Self::Locking => "locking",
            Self::Volatile => "volatile",
            Self::TooLarge => "too_large",
            Self::Unsupported => "unsupported",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CACHEABLE: &str = r#"{"format":1,"catalog":"5b","tables":["t"],"shared":true,"ttl_ms":9,"max_size":8,"times":[-1],"keys":{},"read_set":null}"#;
    const REFUSED: &str = r#"{"format":1,"catalog":"5b","refusal":"no_table","detail":"why"}"#;

    #[test]
    fn a_plan_is_flat_json() {
        for json in [CACHEABLE, REFUSED] {
            assert_eq!(serde_json::to_string(&Plan::parse(json.as_bytes()).unwrap()).unwrap(), json);
        }
    }

    #[test]
    fn a_damaged_plan_is_none() {
        for (part, damage) in
            [(r#""format":1"#, r#""format":2"#), (r#"["t"]"#, "[]"), (r#""times""#, r#""t""#)]
        {
            assert_eq!(Plan::parse(CACHEABLE.replace(part, damage).as_bytes()), None, "{damage}");
        }
    }
}
