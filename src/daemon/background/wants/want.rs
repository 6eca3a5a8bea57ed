//! Reads a want, and checks it against the manifest.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::protocol::key::{self, Parts};
use crate::protocol::manifest::{Definition, Manifest};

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

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Item {
    /// A primary key, or a lookup's values.
    Key(Parts),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Want {
    pub lane: Lane,
    pub items: Vec<Item>,
    /// How many of its keys were left out as malformed.
    pub invalid: usize,
}

#[derive(Deserialize)]
struct Published<'a> {
    table: String,
    by: Option<String>,
    #[serde(borrow)]
    keys: Option<Vec<&'a RawValue>>,
}

impl Want {
    /// `None` if the text is no want, or names what the manifest does not list.
    pub fn parse(text: &[u8], manifest: &Manifest) -> Option<Self> {
        let Published { table, by, keys } = serde_json::from_slice(text).ok()?;
        let Definition { options, shape, .. } = &manifest.tables.get(&table)?.definition;
        let (kind, keys) = match (by, keys) {
            // Whoever may publish could otherwise test a guess at a secret key.
            _ if shape.pattern.hashed => return None,
            (None, Some(keys)) => (Kind::Rows, keys),
            (Some(lookup), Some(keys)) if options.lookups.contains(&lookup) => (Kind::Lookup(lookup), keys),
            _ => return None,
        };
        // The manifest does not say how many values a lookup takes. Its query will.
        let fits = |parts: &Parts| {
            (kind != Kind::Rows || parts.len() == shape.primary_key.len()) && key::check_size(parts).is_ok()
        };
        let parsed = keys.iter().filter_map(|key| serde_json::from_str(key.get()).ok());
        let items: Vec<_> = parsed.filter(fits).map(Item::Key).collect();
        Some(Self { invalid: keys.len() - items.len(), lane: Lane { table, kind }, items })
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
        definition.shape.columns[1].cached = false;
        let entry =
            json!({"version": 1, "cause": "", "paused": false, "revision": "1", "definition": definition});
        let settings = json!({"prefix": "", "slot": "", "publication": "", "max_staleness_ms": 1,
            "max_retained_wal": 1, "max_row_size": 1});
        let manifest = json!({"settings": settings, "tables": {"t": entry}, "retired": []});
        Want::parse(want.to_string().as_bytes(), &from_value(manifest).unwrap())
    }

    #[test]
    fn the_vectors_are_read_whole() {
        let key = |text: &str| Item::Key(vec![text.into()]);
        let read = vectors("/wants").into_iter().filter_map(parse).map(|want| (want.lane.kind, want.items));
        let expected = [
            (Kind::Rows, vec![key("7"), key("ž\":")]),
            (Kind::Lookup("v".into()), vec![key("someone@example.com")]),
        ];
        assert_eq!(read.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_malformed_key_is_left_out_alone() {
        let huge = "x".repeat(key::MOST_KEY_BYTES + 1);
        let want = parse(json!({"table": "t", "keys": [["1", "2"], [], [7], null, ["3"], [huge]]})).unwrap();
        assert_eq!((want.items, want.invalid), (vec![Item::Key(vec!["3".into()])], 5));
    }

    #[test]
    fn only_what_the_manifest_lists_can_be_wanted() {
        assert!(parse(json!({"table": "t", "by": "v", "keys": [["a"]], "later": 1})).is_some());
        for bad in [
            json!({"table": "other", "keys": [["1"]]}),
            json!({"table": "t"}),
            json!({"table": "t", "by": "id", "keys": [["1"]]}),
        ] {
            assert_eq!(parse(bad.clone()), None, "{bad}");
        }
    }
}
