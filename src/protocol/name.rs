//! Table names: as users type them, as the catalog has them, and as keys spell them.

use std::fmt;

use percent_encoding::percent_encode_byte;
pub(crate) use postgres_protocol::escape::{escape_identifier as quote, escape_literal as literal};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Kind, Result};

/// A table in the catalog's own spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    /// What `text` can mean, most literal first: each unquoted part as typed, or in lower case.
    pub fn candidates(text: &str) -> Result<Vec<Self>> {
        let parts = split(text.trim());
        let (schemas, names) = match parts.as_deref() {
            Some([names]) => (&vec!["public".to_owned()], names),
            Some([schemas, names]) => (schemas, names),
            _ => {
                return Err(Error::new(
                    Kind::Table,
                    format!(
                        "{text:?} is not a table name: write table or schema.table, with double quotes as in SQL"
                    ),
                ));
            }
        };
        let pairs = schemas.iter().flat_map(|schema| names.iter().map(move |name| (schema, name)));
        Ok(pairs.map(|(schema, name)| Self { schema: schema.clone(), name: name.clone() }).collect())
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.name))
    }
}

/// The table as keys and metric labels spell it. No two tables share a spelling, and none begins
/// with the `~` of an internal key.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.schema != "public" {
            write!(f, "{}.", encode(&self.schema))?;
        }
        f.write_str(&encode(&self.name))
    }
}

fn encode(name: &str) -> String {
    let mut spelled = String::new();
    for character in name.chars() {
        match character {
            '%' | ':' | '{' | '}' | '.' | '~' => spelled.push_str(percent_encode_byte(character as u8)),
            other => spelled.push(other),
        }
    }
    spelled
}

/// The spellings of each dotted part, or `None` if the text is malformed.
fn split(mut text: &str) -> Option<Vec<Vec<String>>> {
    let mut parts = Vec::new();
    loop {
        let mut spellings;
        if text.starts_with('"') {
            let mut pieces = Vec::new();
            while let Some(quoted) = text.strip_prefix('"') {
                let (piece, rest) = quoted.split_once('"')?;
                pieces.push(piece);
                text = rest;
            }
            spellings = vec![pieces.join("\"")];
        } else {
            let (bare, rest) = text.split_at(text.find(['.', '"']).unwrap_or(text.len()));
            spellings = vec![bare.to_owned(), bare.to_ascii_lowercase()];
            spellings.dedup();
            text = rest;
        }
        if spellings.iter().any(|name| name.is_empty() || name.contains('\0')) {
            return None;
        }
        parts.push(spellings);
        if text.is_empty() {
            return Some(parts);
        }
        text = text.strip_prefix('.')?;
    }
}

/// ` (did you mean "x"?)` when one of `known` is close to `typed`, and otherwise nothing.
pub(crate) fn suggestion<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> String {
    let typed = typed.to_lowercase();
    let distance = |name: &S| strsim::damerau_levenshtein(&typed, &name.as_ref().to_lowercase());
    let nearest = known.into_iter().min_by_key(distance);
    nearest
        .filter(|name| distance(name) <= typed.len().div_ceil(3))
        .map(|name| format!(" (did you mean {:?}?)", name.as_ref()))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meanings(text: &str) -> Vec<String> {
        TableName::candidates(text).unwrap().iter().map(TableName::sql).collect()
    }

    #[test]
    fn the_typed_spelling_comes_before_the_folded_one() {
        assert_eq!(meanings("User"), [r#""public"."User""#, r#""public"."user""#]);
        assert_eq!(meanings(r#""A.b"."say ""hi""""#), [r#""A.b"."say ""hi""""#]);
    }

    #[test]
    fn malformed_names_are_refused() {
        for text in ["", "a.b.c", "a.", ".a", "\"a", "\"a\"b", "a\"b\"", "\"\""] {
            assert!(TableName::candidates(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_dot_in_a_name_is_not_a_schema() {
        let spelled = |text| TableName::candidates(text).unwrap()[0].to_string();
        assert_eq!(spelled("a.b"), "a.b");
        assert_eq!(spelled("\"a.b\""), "a%2Eb");
        assert_eq!(spelled("\"~state\""), "%7Estate");
        assert_eq!(spelled("žluť"), "žluť");
    }

    #[test]
    fn only_a_near_miss_gets_a_suggestion() {
        assert_eq!(suggestion("exlude", ["ttl", "exclude"]), " (did you mean \"exclude\"?)");
        assert_eq!(suggestion("colour", ["ttl", "exclude"]), "");
    }
}
