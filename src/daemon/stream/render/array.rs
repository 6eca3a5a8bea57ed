//! Turns an array literal, as Postgres writes it, into a JSON array.

/// Postgres's own limit.
const MOST_DIMENSIONS: usize = 6;

/// Appends the array to `json`, with `element` appending each value that is not null.
/// `None` if the literal is malformed or `element` gives up.
pub(crate) fn write(
    literal: &[u8],
    delimiter: u8,
    json: &mut Vec<u8>,
    mut element: impl FnMut(&[u8], &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    // JSON has no place for bounds such as `[0:1]=`.
    let start =
        if literal.starts_with(b"[") { literal.iter().position(|&byte| byte == b'=')? + 1 } else { 0 };
    let mut rest = literal.get(start..).filter(|rest| rest.starts_with(b"{"))?;
    let mut unquoted = Vec::new();
    let mut depth = 0;
    loop {
        let mut opened = false;
        while let Some(inside) = rest.strip_prefix(b"{") {
            (rest, opened) = (inside, true);
            depth = Some(depth + 1).filter(|&depth| depth <= MOST_DIMENSIONS)?;
            json.push(b'[');
        }
        if let Some(quoted) = rest.strip_prefix(b"\"") {
            rest = unquote(quoted, &mut unquoted)?;
            element(&unquoted, json)?;
        } else {
            match rest.split_off(..rest.iter().position(|&byte| byte == delimiter || byte == b'}')?)? {
                b"" if opened && rest.starts_with(b"}") => {}
                b"" => return None,
                b"NULL" => json.extend(b"null"),
                bare => element(bare, json)?,
            }
        }
        while let Some(outside) = rest.strip_prefix(b"}") {
            (rest, depth) = (outside, depth - 1);
            json.push(b']');
            if depth == 0 {
                return rest.is_empty().then_some(());
            }
        }
        rest = rest.strip_prefix(&[delimiter])?;
        json.push(b',');
    }
}

/// Gives what follows the closing quote.
fn unquote<'a>(mut quoted: &'a [u8], value: &mut Vec<u8>) -> Option<&'a [u8]> {
    value.clear();
    loop {
        match *quoted.split_off_first()? {
            b'"' => return Some(quoted),
            b'\\' => value.push(*quoted.split_off_first()?),
            plain => value.push(plain),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn json(literal: &str) -> Option<String> {
        let mut json = Vec::new();
        let quoted =
            |value: &[u8], json: &mut Vec<u8>| serde_json::to_writer(json, str::from_utf8(value).ok()?).ok();
        write(literal.as_bytes(), b',', &mut json, quoted)?;
        String::from_utf8(json).ok()
    }

    #[test]
    fn literals_become_json() {
        assert_eq!(json("{}").unwrap(), "[]");
        assert_eq!(json("[0:1][1:1]={{a},{b}}").unwrap(), r#"[["a"],["b"]]"#);
        assert_eq!(json(r#"{NULL,"NULL","","a,\"}\\"}"#).unwrap(), r#"[null,"NULL","","a,\"}\\"]"#);
    }

    #[test]
    fn malformed_literals_are_given_up() {
        for literal in
            ["", "a", "{", "{a", "{a,}", "{,a}", "{a}}", "{\"a}", "{\"a\"b}", "[1:1]", "{{{{{{{a}}}}}}}"]
        {
            assert_eq!(json(literal), None, "{literal}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_is_accepted_becomes_valid_json(literal in r#"\{[{},"\\a]{0,8}\}"#) {
            if let Some(json) = json(&literal) {
                prop_assert!(serde_json::from_str::<Vec<serde_json::Value>>(&json).is_ok(), "{}", json);
            }
        }
    }
}
