//! A statement's parameters. They travel as text of no stated type, so Postgres reads each as it would a literal.

use std::sync::OnceLock;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::error::{Error, Kind, Result};
use crate::reader::statements::{self, Parameter, Value};

/// Postgres's own limit.
const MOST_DIMENSIONS: usize = 6;

/// As JSON, which is all that a hit needs of them.
#[derive(Clone)]
pub(crate) struct Parameters {
    json: String,
    texts: OnceLock<Result<Vec<Option<String>>>>,
}

impl Parameters {
    /// A tuple or a sequence is several, `()` is none, and anything else is one.
    pub fn new(values: impl Serialize) -> Result<Self> {
        Ok(Self { json: serde_json::to_string(&values).map_err(unusable)?, texts: OnceLock::new() })
    }

    pub(super) fn json(&self) -> &str {
        &self.json
    }

    pub(super) fn texts(&self) -> Result<&[Option<String>]> {
        self.texts.get_or_init(|| self.parse()).as_deref().map_err(Error::clone)
    }

    fn parse(&self) -> Result<Vec<Option<String>>> {
        let values = match self.json.as_str() {
            "null" => Vec::new(),
            several if several.starts_with('[') => elements(several)?,
            one => vec![one],
        };
        values.into_iter().map(|value| text(value, 0)).collect()
    }
}

impl statements::Parameters for Parameters {
    fn get(&self, index: usize) -> Option<Parameter<'_>> {
        let text = self.texts().ok()?.get(index)?.as_deref();
        Some(Parameter { type_oid: 0, value: text.map_or(Value::Null, |text| Value::Text(text.into())) })
    }
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::new(Kind::Query, format!("the query's parameters cannot be sent: {cause}"))
}

fn elements(array: &str) -> Result<Vec<&str>> {
    let elements: Vec<&RawValue> = serde_json::from_str(array).map_err(unusable)?;
    Ok(elements.into_iter().map(RawValue::get).collect())
}

fn text(json: &str, dimensions: usize) -> Result<Option<String>> {
    Ok(Some(match json.as_bytes() {
        b"null" => return Ok(None),
        [b'"', ..] => serde_json::from_str(json).map_err(unusable)?,
        [b'[', ..] if dimensions == MOST_DIMENSIONS => {
            return Err(unusable(format!("an array has at most {MOST_DIMENSIONS} dimensions")));
        }
        [b'[', ..] => {
            let in_array = |element: &str| {
                Ok(match text(element, dimensions + 1)? {
                    None => "NULL".to_owned(),
                    Some(inner) if element.starts_with('[') => inner,
                    Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
                })
            };
            format!(
                "{{{}}}",
                elements(json)?.into_iter().map(in_array).collect::<Result<Vec<_>>>()?.join(",")
            )
        }
        _ => json.to_owned(),
    }))
}
