//! The examples of fresh keys and tokens in `docs/protocol-vectors.json`. `fill::vectors` has the rest.

use super::token::Token;
use crate::fill::vectors::{field, table, vectors};

#[test]
fn tokens() {
    for case in vectors("/tokens") {
        assert_eq!(field::<String>(&case, "text").parse::<Token>().is_ok(), case["valid"], "{case}");
    }
}

#[test]
fn fresh_keys() {
    for case in vectors("/fresh_keys/cases") {
        let table = table("t");
        let token = field::<Option<String>>(&case, "token").map(|text| text.parse::<Token>().unwrap());
        let value: String = field(&case, "value");
        let fresh = table.parse_fresh(value.as_bytes()).filter(|fresh| {
            fresh.marker == "9f2c.62f1a.5" && token.is_none_or(|token| token.is_covered_by(fresh))
        });
        assert_eq!(fresh.is_some(), case["is_valid_for_rows"], "{case}");
        assert_eq!(fresh.and_then(|fresh| table.stamps(&fresh)), field(&case, "stamps"), "{case}");
    }
}
