//! Holds keys, digests and hints to the examples that every reader's tests load.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use super::hint::{self, Hint};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::{TaggedKey, digest};
use crate::protocol::manifest::{Manifest, sample};
use crate::protocol::name::TableName;

pub(crate) fn vectors(pointer: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("../../docs/protocol-vectors.json")).unwrap();
    let cases: Vec<Value> = from_value(all.pointer(pointer).unwrap().clone()).unwrap();
    assert!(!cases.is_empty());
    cases
}

pub(crate) fn field<T: DeserializeOwned>(case: &Value, name: &str) -> T {
    from_value(case[name].clone()).unwrap()
}

/// A table with one key column, at the vectors' version and revision.
pub(crate) fn table(label: &str) -> Arc<CachedTable> {
    let mut definition = json!(sample::definition());
    definition["shape"]["pattern"]["segments"][1]["before"] = json!(label);
    let entry =
        json!({"version": 7, "cause": "", "paused": false, "revision": "731", "definition": definition});
    let settings = json!({"prefix": "walcache", "slot": "", "publication": "", "max_staleness_ms": 1,
        "max_retained_wal": 1, "max_row_size": 1});
    let manifest = json!({"settings": settings, "tables": {label: entry}, "retired": []});
    CachedTable::of(&from_value::<Manifest>(manifest).unwrap(), label).unwrap()
}

fn text(placed: &TaggedKey) -> String {
    String::from_utf8(placed.key.clone()).unwrap()
}

fn tagged(case: &Value, name: &str) -> Option<String> {
    field::<Option<String>>(case, name).map(|key| key + &field::<String>(case, "tag"))
}

#[test]
fn names_digests_and_row_keys() {
    for case in vectors("/table_names") {
        assert_eq!(from_value::<TableName>(case.clone()).unwrap().to_string(), case["spelled"]);
    }
    for case in vectors("/digests") {
        assert_eq!(digest(field::<Vec<Option<String>>>(&case, "texts")), case["digest"]);
    }
    for case in vectors("/row_keys") {
        let mut key = Vec::new();
        field::<crate::protocol::key::Pattern>(&case, "pattern")
            .write(&field::<Vec<String>>(&case, "parts"), &mut key);
        assert_eq!(Some(text(&TaggedKey::new(key, true))), tagged(&case, "key"));
    }
}

#[test]
fn hints() {
    for case in vectors("/hints") {
        let table = table(&field::<String>(&case, "table"));
        let values: Vec<String> = field(&case, "values");
        let key = hint::key(&table, &field::<String>(&case, "lookup"), &values, true);
        assert_eq!(Some(text(&key)), tagged(&case, "key"));

        let (row, stored) = (field::<String>(&case, "row"), &case["hint"]);
        let made = Hint::new(field(stored, "row"), row.as_bytes(), &field::<Vec<String>>(stored, "columns"));
        assert_eq!(json!(made), *stored);
        let read = Hint::decode(stored.to_string().as_bytes(), &table).unwrap();
        assert!(read.holds_for(row.as_bytes()));
        assert!(!read.holds_for(row.replace("someone", "other").replace("1.10", "1.1").as_bytes()));
    }
}

#[test]
fn a_hint_of_another_format_or_table_is_not_read() {
    let table = table("t");
    for other in [
        r#"{"format":3,"row":"walcache:t:7","columns":[],"digest":""}"#,
        r#"{"format":2,"row":"walcache:other:7","columns":[],"digest":""}"#,
        r#"{"format":1,"key":["7"],"values":{}}"#,
        "junk",
    ] {
        assert_eq!(Hint::decode(other.as_bytes(), &table), None, "{other}");
    }
}
