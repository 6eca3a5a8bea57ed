//! Whatever the array parser accepts becomes valid JSON, and any list of strings survives being a literal.
#![no_main]

#[path = "../../src/daemon/stream/render/array.rs"]
mod array;

use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for delimiter in [b',', b';'] {
        assert!(parse(input, delimiter).is_none_or(|json| json.is_array()));
    }

    let text = String::from_utf8_lossy(input);
    let elements = Vec::from_iter(text.split('\0'));
    let literal = format!("{{{}}}", Vec::from_iter(elements.iter().copied().map(spell)).join(","));
    assert_eq!(parse(literal.as_bytes(), b','), Some(elements.into()));
});

fn parse(literal: &[u8], delimiter: u8) -> Option<Value> {
    let mut json = Vec::new();
    array::write(literal, delimiter, &mut json, |element, json| {
        serde_json::to_writer(json, &String::from_utf8_lossy(element)).ok()
    })?;
    Some(serde_json::from_slice(&json).expect("an accepted literal gives valid JSON"))
}

/// In quotes only where Postgres uses them.
fn spell(element: &str) -> String {
    let special = |c| "{},\"\\ \t\n\r\x0b\x0c".contains(c);
    if element.is_empty() || element.eq_ignore_ascii_case("null") || element.contains(special) {
        format!("\"{}\"", element.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        element.to_owned()
    }
}
