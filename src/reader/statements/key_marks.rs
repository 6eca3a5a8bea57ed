//! The read set of a table that a statement reads by its primary key alone. Only rows with those keys can matter,
//! so Postgres need not be asked which there are.

use super::values::Values;
use crate::protocol::mark;
use crate::protocol::plan::KeyRanges;

const MOST_KEYS: usize = 1000;

/// `None` if there are too many keys, or a value is not plainly an integer.
pub(super) fn key_marks(keys: &KeyRanges, values: Values<'_>, salt: &str) -> Option<Vec<String>> {
    let mut all = Vec::new();
    for &(first, last) in &keys.ranges {
        all.extend((values.integer(first)?..=values.integer(last)?).take(MOST_KEYS + 1));
        (all.len() <= MOST_KEYS).then_some(())?;
    }
    let marks = all.iter().map(i64::to_string).flat_map(|key| {
        [&*keys.column, mark::OLD_KEY]
            .map(|column| mark::spell(mark::digest(salt, column, &[key.as_bytes()])))
    });
    Some([format!("from:{}", keys.column)].into_iter().chain(marks).collect())
}

#[cfg(test)]
mod tests {
    use super::super::values::{Parameter, Parameters, Value};
    use super::*;
    use crate::fill::vectors::{field, vectors};
    use crate::protocol::lexer::lex;

    impl Parameters for Vec<(u32, Option<String>)> {
        fn get(&self, index: usize) -> Option<Parameter<'_>> {
            let (type_oid, text) = self[..].get(index)?;
            let value = text.as_ref().map_or(Value::Null, |text| Value::Text(text.into()));
            Some(Parameter { type_oid: *type_oid, value })
        }
    }

    #[test]
    fn the_examples() {
        for case in vectors("/key_marks") {
            let parameters: Vec<(u32, Option<String>)> = field(&case, "parameters");
            let values = Values { lexed: &lex("select").unwrap(), parameters: &parameters };
            let marks = key_marks(&field(&case, "keys"), values, &field::<String>(&case, "salt"));
            assert_eq!(marks, field::<Option<Vec<String>>>(&case, "marks"), "{case}");
        }
    }
}
