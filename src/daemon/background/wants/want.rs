//! Reads a want, and checks it against the manifest.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::protocol::key::{self, Parts};
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::{Definition, Manifest};
use crate::protocol::want::{Counts, PlanWant};

/// The wants of one table that can be answered together, or at least fail together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lane {
    pub table: String,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Rows,
    Lookup(String),
}

#[derive(Debug, PartialEq)]
pub(super) enum Want {
    Rows {
        lane: Lane,
        /// Primary keys, or a lookup's values.
        keys: Vec<Parts>,
        /// How many were left out as malformed.
        invalid: usize,
    },
    Plan(PlanWant),
    Probe(Lsn),
    Counts(Vec<Counts>),
}

#[derive(Deserialize)]
struct Published<'a> {
    table: Option<String>,
    by: Option<String>,
    #[serde(borrow)]
    keys: Option<Vec<&'a RawValue>>,
    statement: Option<String>,
    schemas: Option<Vec<String>>,
    probe: Option<String>,
    counts: Option<Vec<Counts>>,
}

impl Want {
    /// `None` if the text is no want, or names what the manifest does not list.
    pub fn parse(text: &[u8], manifest: &Manifest) -> Option<Self> {
        match serde_json::from_slice(text).ok()? {
            Published { table: Some(table), by, keys: Some(keys), .. } => {
                Self::rows(table, by, &keys, manifest)
            }
            Published { statement: Some(statement), schemas: Some(schemas), .. } => {
                Some(Self::Plan(PlanWant { statement, schemas }))
            }
            Published { probe: Some(position), .. } => position.parse().ok().map(Self::Probe),
            Published { counts, .. } => counts.map(Self::Counts),
        }
    }

    fn rows(table: String, by: Option<String>, published: &[&RawValue], manifest: &Manifest) -> Option<Self> {
        let Definition { options, shape, .. } = &manifest.tables.get(&table)?.definition;
        let kind = match by {
            // Whoever may publish could otherwise test a guess at a secret key.
            _ if shape.pattern.hashed => return None,
            None => Kind::Rows,
            Some(lookup) if options.lookups.contains(&lookup) => Kind::Lookup(lookup),
            Some(_) => return None,
        };
        // The manifest does not say how many values a lookup takes. Its query will.
        let fits = |parts: &Parts| {
            !parts.is_empty()
                && (kind != Kind::Rows || parts.len() == shape.primary_key.len())
                && key::check_size(parts).is_ok()
        };
        let parsed = published.iter().filter_map(|key| serde_json::from_str(key.get()).ok());
        let keys: Vec<_> = parsed.filter(fits).collect();
        Some(Self::Rows { invalid: published.len() - keys.len(), lane: Lane { table, kind }, keys })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::fill::vectors::vectors;
    use crate::protocol::manifest::sample;

    fn parse(want: serde_json::Value) -> Option<Want> {
        let mut definition = sample::definition();
        definition.options.lookups = vec!["v".into()];
        let entry =
            json!({"version": 1, "cause": "", "paused": false, "revision": "1", "definition": definition});
        let settings = json!({"prefix": "", "slot": "", "publication": "", "max_staleness_ms": 1,
            "max_retained_wal": 1, "max_row_size": 1});
        let manifest = json!({"settings": settings, "tables": {"t": entry}, "retired": []});
        Want::parse(want.to_string().as_bytes(), &from_value(manifest).unwrap())
    }

    fn rows(kind: Kind, keys: &[&str], invalid: usize) -> Want {
        let keys = keys.iter().map(|&key| vec![key.to_owned()]).collect();
        Want::Rows { lane: Lane { table: "t".into(), kind }, keys, invalid }
    }

    #[test]
    fn the_vectors_are_read_whole() {
        let read: Vec<_> = vectors("/wants").into_iter().filter_map(parse).collect();
        let of = PlanWant {
            statement: "select v from t where id = 1".into(),
            schemas: vec!["pg_catalog".into(), "public".into()],
        };
        let (misses, outdated_by) = ([("outdated".into(), 3)].into(), [("t".into(), 3)].into());
        let expected = [
            rows(Kind::Rows, &["7", "ž\":"], 0),
            rows(Kind::Lookup("v".into()), &["someone@example.com"], 0),
            Want::Plan(of.clone()),
            Want::Probe(Lsn(0x16b3748)),
            Want::Counts(vec![Counts { of, hits: 90, misses, outdated_by, postgres_ms: 4.2 }]),
        ];
        assert_eq!(read, expected);
    }

    #[test]
    fn a_malformed_key_is_left_out_alone() {
        let huge = "x".repeat(key::MOST_KEY_BYTES + 1);
        let want = parse(json!({"table": "t", "keys": [["1", "2"], [], [7], null, ["3"], [huge]]}));
        assert_eq!(want, Some(rows(Kind::Rows, &["3"], 5)));
    }

    #[test]
    fn only_what_the_manifest_lists_can_be_wanted() {
        assert!(parse(json!({"table": "t", "by": "v", "keys": [["a"]], "later": 1})).is_some());
        for bad in [
            json!({"table": "other", "keys": [["1"]]}),
            json!({"table": "t"}),
            json!({"table": "t", "by": "id", "keys": [["1"]]}),
            json!({"statement": "select"}),
            json!({"probe": "soon"}),
            json!({"counts": [{"statement": "", "schemas": [], "hits": -1}]}),
        ] {
            assert_eq!(parse(bad.clone()), None, "{bad}");
        }
    }
}
