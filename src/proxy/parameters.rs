//! A Bind's values, as far as a plan asks about them. An entry's key has their bytes, and needs none of this.

use std::borrow::Cow;
use std::sync::OnceLock;

use tokio_postgres::types::{Kind, Type};

use super::wire::message::Fields;
use crate::reader::statements::{Parameter, Parameters, Value};

const TEXT_FORMAT: &[u8] = &[0, 0];

pub(super) struct Arguments<'a> {
    /// The Bind message after its names.
    bytes: &'a [u8],
    declared: &'a [u32],
    /// With those that Postgres has inferred, if it has been asked.
    resolved: &'a [u32],
    parsed: OnceLock<Parsed<'a>>,
}

#[derive(Default)]
struct Parsed<'a> {
    formats: &'a [u8],
    values: Vec<Option<&'a [u8]>>,
}

impl<'a> Arguments<'a> {
    pub fn new(bytes: &'a [u8], declared: &'a [u32], resolved: Option<&'a Vec<u32>>) -> Self {
        Self { bytes, declared, resolved: resolved.map_or(declared, Vec::as_slice), parsed: OnceLock::new() }
    }

    fn parsed(&self) -> &Parsed<'a> {
        let parse = |mut fields: Fields<'a>| {
            let count = fields.count()?;
            Some(Parsed { formats: fields.bytes(2 * count)?, values: fields.values()? })
        };
        self.parsed.get_or_init(|| parse(Fields(self.bytes)).unwrap_or_default())
    }

    fn is_text(&self, index: usize) -> bool {
        match self.parsed().formats {
            [] => true,
            only @ [_, _] => only == TEXT_FORMAT,
            each => each.get(2 * index..2 * index + 2) == Some(TEXT_FORMAT),
        }
    }

    fn type_oid(&self, index: usize) -> u32 {
        self.declared.get(index).copied().unwrap_or(0)
    }

    /// Only Postgres can then say what the bytes mean.
    pub fn has_untyped_binary(&self) -> bool {
        (0..self.parsed().values.len()).any(|index| !self.is_text(index) && self.type_oid(index) == 0)
    }

    /// A plan knows the types that Postgres would infer. A client may declare one whose input looks a name up, as
    /// `regclass` does, and no catalog epoch follows that name.
    pub fn declares_a_name(&self) -> bool {
        let is_name = |known: Type| known.name().trim_start_matches('_').starts_with("reg");
        self.declared.iter().filter_map(|&oid| Type::from_oid(oid)).any(is_name)
    }
}

impl Parameters for Arguments<'_> {
    fn get(&self, index: usize) -> Option<Parameter<'_>> {
        let type_oid = self.type_oid(index);
        let value = match *self.parsed().values.get(index)? {
            None => Value::Null,
            Some(bytes) if self.is_text(index) => Value::Text(str::from_utf8(bytes).ok()?.into()),
            Some(bytes) => Type::from_oid(self.resolved.get(index).copied().unwrap_or(0))
                .and_then(|known| spell(&known, bytes))
                .map_or(Value::Binary(bytes), Value::Text),
        };
        Some(Parameter { type_oid, value })
    }
}

/// The text of a binary value of one of the types that keys usually have.
fn spell<'a>(of: &Type, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
    Some(match *of {
        Type::TEXT | Type::VARCHAR | Type::BPCHAR => str::from_utf8(bytes).ok()?.into(),
        Type::INT2 => i16::from_be_bytes(bytes.try_into().ok()?).to_string().into(),
        Type::INT4 => i32::from_be_bytes(bytes.try_into().ok()?).to_string().into(),
        Type::INT8 => i64::from_be_bytes(bytes.try_into().ok()?).to_string().into(),
        Type::BOOL => if u8::from_be_bytes(bytes.try_into().ok()?) == 0 { "f" } else { "t" }.into(),
        Type::UUID => uuid::Uuid::from_slice(bytes).ok()?.to_string().into(),
        _ => match of.kind() {
            Kind::Array(element) => spell_array(element, Fields(bytes))?.into(),
            _ => return None,
        },
    })
}

fn spell_array(element: &Type, mut fields: Fields) -> Option<String> {
    let (dimensions, _has_nulls, _element) = (fields.number()?, fields.number()?, fields.number()?);
    let (count, _lower_bound) = match dimensions {
        0 => (0, 1),
        1 => (fields.number()?, fields.number()?),
        _ => return None,
    };
    let item = |_| match fields.number()? {
        u32::MAX => Some("NULL".to_owned()),
        length => {
            let text = spell(element, fields.bytes(length as usize)?)?;
            Some(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
        }
    };
    Some(format!("{{{}}}", (0..count).map(item).collect::<Option<Vec<_>>>()?.join(",")))
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use tokio_postgres::types::ToSql;

    use super::*;

    fn bind(format: u8, value: &[u8]) -> Vec<u8> {
        [&[0, 1, 0, format, 0, 1][..], &(value.len() as u32).to_be_bytes(), value, &[0, 0]].concat()
    }

    fn text_of(value: impl ToSql, of: Type) -> Option<String> {
        let mut bytes = BytesMut::new();
        value.to_sql(&of, &mut bytes).unwrap();
        match Arguments::new(&bind(1, &bytes), &[0], Some(&vec![of.oid()])).get(0).unwrap().value {
            Value::Text(text) => Some(text.into_owned()),
            _ => None,
        }
    }

    #[test]
    fn binary_keys_are_spelled_as_text() {
        assert_eq!(text_of(-7_i16, Type::INT2).unwrap(), "-7");
        assert_eq!(text_of(i64::MAX, Type::INT8).unwrap(), "9223372036854775807");
        assert_eq!(text_of(vec![Some("a\"\\"), None], Type::TEXT_ARRAY).unwrap(), r#"{"a\"\\",NULL}"#);
        assert_eq!(text_of(Vec::<i32>::new(), Type::INT4_ARRAY).unwrap(), "{}");
        assert_eq!(text_of(1.5_f64, Type::FLOAT8), None);
        assert_eq!(text_of(vec![1.5_f64], Type::FLOAT8_ARRAY), None);
    }

    #[test]
    fn a_declared_type_that_looks_a_name_up_is_noticed() {
        let declares_a_name = |of: Type| Arguments::new(&[], &[0, of.oid()], None).declares_a_name();
        assert_eq!(
            [Type::REGCLASS, Type::REGROLE_ARRAY, Type::OID].map(declares_a_name),
            [true, true, false]
        );
    }
}
