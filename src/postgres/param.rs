//! Parameters that Postgres reads from text, as it would a literal.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

/// A value of any type, in that type's own text.
#[derive(Debug)]
pub(crate) struct Text<S>(pub S);

impl<S: AsRef<str> + std::fmt::Debug> ToSql for Text<S> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_ref().as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// The text of an array of these elements.
pub(super) fn array<'a>(elements: impl Iterator<Item = &'a str>) -> Text<String> {
    let mut text = String::from("{");
    for element in elements {
        text += if text.len() > 1 { ",\"" } else { "\"" };
        if element.contains(['"', '\\']) {
            text += &element.replace('\\', r"\\").replace('"', "\\\"");
        } else {
            text += element;
        }
        text.push('"');
    }
    Text(text + "}")
}

/// A parameter's type by its OID. Naming the type in SQL would need a grant on its schema.
pub(super) fn type_of(oid: u32) -> Type {
    Type::from_oid(oid).unwrap_or_else(|| Type::new(String::new(), oid, Kind::Simple, String::new()))
}
