//! Matches the columns that the stream sends for a relation with a table's shape in the manifest.

use super::pgoutput::{Datum, Relation, RelationColumn};
use super::render;
use crate::protocol::manifest::{Column, Definition, Form};

pub(crate) struct RowEncoder {
    /// Otherwise the stream is from before or after the manifest's shape, and its rows are not to be trusted.
    pub agrees: bool,
    /// `None` if the stream lacks a column of the primary key.
    key: Option<Vec<Field>>,
    /// `None` if it lacks a cached column, as it does every generated one.
    row: Option<Vec<Field>>,
}

struct Field {
    position: usize,
    form: Form,
    /// `"name":`
    label: Vec<u8>,
}

/// A row after a change, and what Postgres sent of it from before.
#[derive(Clone, Copy)]
pub(crate) struct Tuple<'a> {
    pub values: &'a [Datum<'a>],
    pub old: Option<&'a [Datum<'a>]>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unrendered {
    NeedsPostgres,
    TooLarge,
}

impl RowEncoder {
    pub fn new(relation: &Relation, definition: &Definition) -> Self {
        let shape = &definition.shape;
        let field = |column: &Column| {
            let same = |sent: &RelationColumn| sent.name == column.name && sent.type_oid == column.type_oid;
            let mut label = Vec::new();
            render::string(column.name.as_bytes(), &mut label)?;
            label.push(b':');
            Some(Field {
                position: relation.columns.iter().position(same)?,
                form: column.form.clone(),
                label,
            })
        };
        let named = |name: &String| field(shape.columns.iter().find(|column| column.name == *name)?);
        let key_field = |name: &String| {
            let field = named(name)?;
            relation.columns[field.position].in_identity.then_some(field)
        };
        let key: Option<Vec<_>> = shape.primary_key.iter().map(key_field).collect();
        let is_generated =
            |name: &str| shape.columns.iter().any(|column| column.generated && column.name == name);
        let sent = relation
            .columns
            .iter()
            .filter(|sent| !is_generated(&sent.name))
            .map(|sent| (&sent.name, sent.type_oid));
        let listed = shape
            .columns
            .iter()
            .filter(|column| !column.generated)
            .map(|column| (&column.name, column.type_oid));
        Self {
            agrees: key.is_some() && sent.eq(listed),
            key,
            row: definition.stored_columns().map(field).collect(),
        }
    }

    /// Spells the primary key into `parts`, whose buffers are reused.
    pub fn key(&self, tuple: Tuple<'_>, parts: &mut Vec<Vec<u8>>) -> Option<()> {
        let fields = self.key.as_ref()?;
        parts.resize_with(fields.len(), Vec::new);
        for (field, part) in fields.iter().zip(parts) {
            part.clear();
            render::key_part(&field.form, tuple.get(field.position)??, part)?;
        }
        Some(())
    }

    /// Appends the row to `json`, or else nothing.
    pub fn row(&self, tuple: Tuple<'_>, max_size: usize, json: &mut Vec<u8>) -> Result<(), Unrendered> {
        let start = json.len();
        self.write_row(tuple, start.saturating_add(max_size), json).inspect_err(|_| json.truncate(start))
    }

    fn write_row(&self, tuple: Tuple<'_>, limit: usize, json: &mut Vec<u8>) -> Result<(), Unrendered> {
        json.push(b'{');
        for (number, field) in self.row.as_ref().ok_or(Unrendered::NeedsPostgres)?.iter().enumerate() {
            if number > 0 {
                json.push(b',');
            }
            json.extend(&field.label);
            match tuple.get(field.position).ok_or(Unrendered::NeedsPostgres)? {
                None => json.extend(b"null"),
                // Only an array can come out shorter than its text.
                Some(text)
                    if json.len() + text.len() > limit && !matches!(field.form, Form::Array { .. }) =>
                {
                    return Err(Unrendered::TooLarge);
                }
                Some(text) => render::value(&field.form, text, json).ok_or(Unrendered::NeedsPostgres)?,
            }
        }
        json.push(b'}');
        if json.len() > limit { Err(Unrendered::TooLarge) } else { Ok(()) }
    }
}

impl<'a> Tuple<'a> {
    /// `None` if the stream does not have the value, and `Some(None)` if it is null.
    pub fn get(&self, position: usize) -> Option<Option<&'a [u8]>> {
        match (*self.values.get(position)?, self.old.and_then(|old| old.get(position))) {
            (Datum::Null, _) => Some(None),
            // An old tuple has nulls for the columns that it leaves out, and an unchanged value is never null.
            (Datum::Text(text), _) | (Datum::Unchanged, Some(&Datum::Text(text))) => Some(Some(text)),
            (Datum::Unchanged, _) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::manifest::sample::definition;

    fn bound(columns: &[(&str, u32, bool)]) -> RowEncoder {
        let column = |&(name, type_oid, in_identity): &(&str, _, _)| RelationColumn {
            name: name.into(),
            type_oid,
            in_identity,
        };
        RowEncoder::new(&Relation { oid: 1, columns: columns.iter().map(column).collect() }, &definition())
    }

    #[test]
    fn any_difference_in_the_columns_is_a_disagreement() {
        assert!(bound(&[("id", 23, true), ("v", 1009, false)]).agrees);
        assert!(!bound(&[("id", 23, false), ("v", 1009, true)]).agrees);
        assert!(!bound(&[("id", 23, true), ("w", 1009, false)]).agrees);
        assert!(!bound(&[("id", 23, true), ("v", 25, false)]).agrees);
        assert!(!bound(&[("id", 23, true), ("v", 1009, false), ("w", 25, false)]).agrees);
    }

    #[test]
    fn an_unchanged_value_comes_from_the_old_tuple_or_from_postgres() {
        let render = |old: Datum, max_size| {
            let tuple = Tuple {
                values: &[Datum::Text(b"1"), Datum::Unchanged],
                old: Some(&[Datum::Text(b"1"), old]),
            };
            let mut json = Vec::new();
            (
                bound(&[("id", 23, true), ("v", 1009, false)]).row(tuple, max_size, &mut json),
                String::from_utf8(json).unwrap(),
            )
        };
        assert_eq!(render(Datum::Text(b"{a}"), 18), (Ok(()), r#"{"id":1,"v":["a"]}"#.into()));
        assert_eq!(render(Datum::Text(b"{a}"), 17), (Err(Unrendered::TooLarge), String::new()));
        assert_eq!(render(Datum::Null, 99), (Err(Unrendered::NeedsPostgres), String::new()));
    }
}
