//! The ways in which `row_to_json` treats a type.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    Bool,
    /// Bare, unless it is `NaN` or an infinity.
    Number,
    Timestamp,
    TimestampTz,
    /// Already JSON.
    Json,
    /// The type's own text, as a JSON string.
    Text,
    Array {
        element: Box<Form>,
        delimiter: u8,
    },
    /// Only Postgres can render it: a composite, or a type with its own cast to `json`.
    Opaque,
}

impl Form {
    /// In a key, a scalar loses its JSON quotes and escapes. Anything else stays as it is.
    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::Json | Self::Array { .. } | Self::Opaque)
    }
}
