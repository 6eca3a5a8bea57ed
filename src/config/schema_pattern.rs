//! A table's name with `*` in its schema, which stands for that table in every schema that fits.

use crate::protocol::name::TableName;

#[derive(Clone)]
pub(crate) struct SchemaPattern {
    /// The schema's text between the stars.
    pieces: Vec<String>,
    /// What the table's own name can mean.
    pub names: Vec<String>,
}

impl SchemaPattern {
    /// `candidates` are what `typed` can mean. In quotes a star is part of a name, as in SQL.
    pub fn of(typed: &str, candidates: &[TableName]) -> Option<Self> {
        let schema = &candidates.first()?.schema;
        (schema.contains('*') && !typed.trim_start().starts_with('"')).then(|| Self {
            pieces: schema.split('*').map(str::to_owned).collect(),
            names: candidates.iter().map(|candidate| candidate.name.clone()).collect(),
        })
    }

    pub fn matches(&self, table: &TableName) -> bool {
        let [first, between @ .., last] = &self.pieces[..] else { return false };
        let rest = table.schema.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        let rest =
            rest.and_then(|rest| between.iter().try_fold(rest, |rest, it| Some(rest.split_once(it)?.1)));
        rest.is_some() && self.names.contains(&table.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(typed: &str, schema: &str) -> Option<bool> {
        let pattern = SchemaPattern::of(typed, &TableName::candidates(typed).unwrap())?;
        Some(pattern.matches(&TableName { schema: schema.into(), name: "orders".into() }))
    }

    #[test]
    fn a_star_stands_for_any_text_and_nothing_else_does() {
        for (typed, schema, expected) in [
            ("tenant_*.orders", "tenant_7", Some(true)),
            ("tenant_*.Orders", "tenant_", Some(true)),
            ("tenant_*.orders", "tenants7", Some(false)),
            ("tenant_*.lines", "tenant_7", Some(false)),
            ("*.orders", "public", Some(true)),
            ("a*b*a.orders", "aba", Some(true)),
            ("a*a.orders", "a", Some(false)),
            ("\"tenant_*\".orders", "tenant_7", None),
            ("orders*", "public", None),
        ] {
            assert_eq!(matches(typed, schema), expected, "{typed} {schema}");
        }
    }
}
