//! The rows of a `hash_key` table, which Redis holds without their primary key.
//!
//! Rows are cut and joined as text: parsing one would lose digits, and the spacing of a `json` column.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::value::RawValue;

use super::manifest::{Column, Definition, Form};

/// The row as Redis is to hold it. `None` if it is no JSON object.
pub(crate) fn stored_row<'r>(definition: &Definition, row: &'r [u8]) -> Option<Cow<'r, [u8]>> {
    if !definition.has_keyless_rows() {
        return Some(row.into());
    }
    let members = members(row)?;
    let stored = definition.stored_columns().filter_map(|column| members.get(&column.name));
    Some(object(stored).into())
}

/// The row as a caller is to get it, given the key that found it. `None` if Redis held something else.
pub(crate) fn whole_row(definition: &Definition, stored: Vec<u8>, key: &[String]) -> Option<Vec<u8>> {
    if !definition.has_keyless_rows() {
        return Some(stored);
    }
    let (shape, members) = (&definition.shape, members(&stored)?);
    let member = |column: &Column| match shape.primary_key.iter().position(|name| *name == column.name) {
        Some(position) => key_member(column, key.get(position)?).map(Cow::Owned),
        None => members.get(&column.name).copied().map(Cow::Borrowed),
    };
    let whole: Option<Vec<_>> = shape.columns.iter().filter(|column| column.cached).map(member).collect();
    Some(object(whole?.iter()))
}

fn key_member(column: &Column, spelling: &str) -> Option<Vec<u8>> {
    let is_bare = match column.form {
        Form::Text | Form::Timestamp | Form::TimestampTz => false,
        // `NaN` and the infinities are strings.
        Form::Number => spelling.ends_with(|last: char| last.is_ascii_digit()),
        Form::Bool | Form::Json | Form::Array { .. } | Form::Opaque => true,
    };
    let value = if is_bare { spelling.to_owned() } else { serde_json::to_string(spelling).ok()? };
    Some(format!("{}:{value}", serde_json::to_string(&column.name).ok()?).into_bytes())
}

/// The text between the commas of a JSON object, by the name in it.
fn members(row: &[u8]) -> Option<HashMap<String, &[u8]>> {
    let values: HashMap<String, &RawValue> = serde_json::from_slice(row).ok()?;
    let end_of = |value: &RawValue| value.get().as_ptr().addr() - row.as_ptr().addr() + value.get().len();
    let mut ends: Vec<_> = values.into_iter().map(|(name, value)| (end_of(value), name)).collect();
    ends.sort_unstable();
    let mut start = row.starts_with(b"{").then_some(1)?;
    let member = |(end, name): (usize, String)| {
        let separator = end + row.get(end..)?.iter().position(|byte| matches!(byte, b',' | b'}'))?;
        Some((name, row.get(std::mem::replace(&mut start, separator + 1)..separator)?))
    };
    ends.into_iter().map(member).collect()
}

fn object(members: impl Iterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let mut json = vec![b'{'];
    for member in members {
        if json.len() > 1 {
            json.push(b',');
        }
        json.extend(member.as_ref());
    }
    json.push(b'}');
    json
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::manifest::{KEYLESS_ROWS, sample};

    /// A table whose primary key is `k`, between two other columns.
    fn definition(form: Form) -> Definition {
        let mut definition = sample::definition();
        let other = definition.shape.columns[0].clone();
        let named = |name: &str, form| Column { name: name.into(), form, ..other.clone() };
        definition.shape.columns = vec![named("a,\"}", Form::Json), named("k", form), named("z", Form::Json)];
        definition.shape.primary_key = vec!["k".into()];
        definition.requires = vec![KEYLESS_ROWS.into()];
        definition
    }

    #[test]
    fn a_row_comes_back_byte_for_byte() {
        for (form, spelling, json) in [
            (Form::Text, "ž\"\n7", r#""ž\"\n7""#),
            (Form::Number, "-1.50e+20", "-1.50e+20"),
            (Form::Number, "-Infinity", r#""-Infinity""#),
            (Form::Bool, "true", "true"),
            (Form::TimestampTz, "2026-01-01T00:00:00+00:00", r#""2026-01-01T00:00:00+00:00""#),
            (Form::Json, r#"{"a": "b"}"#, r#"{"a": "b"}"#),
        ] {
            let definition = definition(form);
            let row = format!(r#"{{"a,\"}}": {{"k" : 1}} ,"k":{json},"z":0.10 }}"#);
            let stored = stored_row(&definition, row.as_bytes()).unwrap().into_owned();
            assert_eq!(str::from_utf8(&stored), Ok(r#"{"a,\"}": {"k" : 1} ,"z":0.10 }"#));
            assert_eq!(whole_row(&definition, stored, &[spelling.into()]), Some(row.into_bytes()));
        }
    }

    #[test]
    fn a_key_that_is_not_cached_stays_out() {
        let mut definition = definition(Form::Text);
        definition.shape.columns.iter_mut().for_each(|column| column.cached = column.name == "z");
        assert_eq!(whole_row(&definition, br#"{"z":1}"#.into(), &["secret".into()]).unwrap(), br#"{"z":1}"#);
    }

    #[test]
    fn what_is_not_such_a_row_gives_none() {
        for stored in ["", "[]", "{", r#"{"z":1}"#, " {}"] {
            assert_eq!(whole_row(&definition(Form::Text), stored.into(), &["k".into()]), None, "{stored}");
        }
    }
}
