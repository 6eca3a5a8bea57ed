//! A table's definition in format 1, for tests. Every later version must still read this text.

use super::Definition;

pub(crate) fn definition() -> Definition {
    let stored = r#"{
        "options": {
            "table": {"schema": "public", "name": "t"}, "ttl_ms": 300000, "mode": "write-through", "exclude": [],
            "columns": null, "key": null, "hash_key": false, "lookups": [], "warm": false
        },
        "shape": {
            "oid": 1,
            "columns": [
                {"name": "id", "number": 1, "type_oid": 23, "form": "number", "generated": false, "cached": true},
                {"name": "v", "number": 2, "type_oid": 1009, "generated": false, "cached": true,
                 "form": {"array": {"element": "text", "delimiter": 44}}}
            ],
            "primary_key": ["id"],
            "pattern": {"hashed": false, "segments": [
                {"before": "walcache", "part": null, "after": ""},
                {"before": "t", "part": null, "after": ""},
                {"before": "", "part": 0, "after": ""}
            ]},
            "fingerprint": "00",
            "members": {"1": {"stamp": "1 d", "watched_since": 0}}
        },
        "problem": null, "published": "7 8", "horizon": 100
    }"#;
    serde_json::from_str(stored).unwrap()
}
