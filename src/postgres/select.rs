//! Writes the SQL that reads rows by key. Keys are only ever its parameters.

use tokio_postgres::types::Type;

use super::catalog::{Attribute, Catalog, Index, Table};
use super::param::type_of;
use crate::protocol::manifest::Form;
use crate::protocol::name::{literal, quote};

/// A query by keys ends with the row that takes its answer past this.
const BYTES_PER_QUERY: usize = 2 << 20;

/// Two statements with the same parameters and the same answer.
pub(crate) struct ByKeys {
    /// Reads only the first key. Most of a small query's time goes into starting its plan, and this has a short one.
    pub one: String,
    pub many: String,
}

/// One key of an index, as SQL.
#[derive(Clone)]
pub(super) struct Term {
    pub expression: String,
    pub type_name: String,
    /// The type of an array of its values, if they are sent as that and not cast from text.
    pub array: Option<Type>,
    pub collation: Option<String>,
    /// Where its `=` is.
    pub operator_schema: String,
}

/// A column, as SQL that compares it with one parameter.
pub(super) struct Operand {
    pub expression: String,
    pub equals: String,
    /// The column's type without its length or domain, so that a value is neither cut nor checked.
    pub parameter: Type,
    pub is_composite: bool,
}

pub(super) struct Writer<'a> {
    pub catalog: &'a Catalog,
    pub table: &'a Table,
    pub primary_key: &'a Index,
    pub columns: &'a [&'a Attribute],
    pub manifest: ManifestState<'a>,
}

/// What the query reports about the manifest, so that its caller notices a change with no daemon's help.
pub(super) enum ManifestState<'a> {
    Ignored,
    Absent { schema: &'a str },
    Present { schema: &'a str },
}

/// What the query's `layout` is while the table has the columns that it was written for.
pub(super) fn layout<'a>(oid: u32, columns: impl Iterator<Item = (i16, u32, &'a str)>) -> String {
    let columns: Vec<_> =
        columns.map(|(number, type_oid, name)| format!("{number} {type_oid} {name}")).collect();
    format!("{oid} {}", columns.join(","))
}

impl Writer<'_> {
    pub fn operand(&self, column: &Attribute) -> Operand {
        let (oid, base) = self.catalog.base_type(column.type_oid).unzip();
        let name = format!("t.{}", quote(&column.name));
        // An extension keeps its type's operators beside the type. Enums, arrays and the like use built-in ones.
        let own = base.filter(|base| base.kind == 'b' && base.element.is_none());
        Operand {
            // No `=` takes a domain over an enum. This `CASE` has the domain's base type without naming it, and
            // is folded away before an index is chosen.
            expression: if oid == Some(column.type_oid) || base.is_some_and(|base| base.kind == 'b') {
                name
            } else {
                format!("CASE WHEN true THEN {name} END")
            },
            equals: equals(own.map_or("pg_catalog", |base| &base.name.schema)),
            parameter: oid.map_or(Type::TEXT, type_of),
            is_composite: base.is_some_and(|base| base.kind == 'c'),
        }
    }

    /// An index's `term` when it is this plain column.
    pub fn column_term(&self, column: &Attribute, term: &Term) -> Term {
        let base = self.catalog.base_type(column.type_oid).map(|(_, base)| base);
        // `unnest` would spread a composite over several columns.
        let in_array = base.filter(|base| base.kind != 'c' && base.delimiter == b',');
        Term {
            expression: self.operand(column).expression,
            type_name: base.map_or_else(|| "text".to_owned(), |base| base.name.sql()),
            array: in_array.and_then(|base| base.array).map(type_of),
            ..term.clone()
        }
    }

    pub fn by_primary_key(&self, terms: &[Term]) -> ByKeys {
        let asked = self.spelled_key(|position| terms[position].asked(position));
        self.by_index(self.primary_key, terms, None, &asked)
    }

    /// Gives, for each key asked: its number from 1, the row, the row's primary key (or else `absent`),
    /// and its relation. The first also has the [context](Self::context). `$1` is the most bytes in a row, and a
    /// larger one is left empty. The other parameters are an array for each term.
    pub fn by_index(&self, index: &Index, terms: &[Term], predicate: Option<&str>, absent: &str) -> ByKeys {
        let mut conditions: Vec<_> = terms.iter().enumerate().map(|(at, term)| term.condition(at)).collect();
        conditions.extend(predicate.map(|predicate| format!("({predicate})")));
        let numbered = |each: fn(usize) -> String| (0..terms.len()).map(each).collect::<Vec<_>>().join(", ");
        let join = format!(
            "LEFT JOIN LATERAL (SELECT {row} FROM {table} t WHERE {conditions} LIMIT 1) f ON true",
            row = self.row(),
            table = self.table.table.sql(),
            conditions = conditions.join(" AND "),
        );
        let json = "CASE WHEN octet_length(json) > $1 THEN '' ELSE json END";
        let (key, context) = (format!("coalesce(f.key, {absent})"), self.context(index));
        let one = format!(
            "SELECT 1::int8, {json}, {key}, relation, ARRAY[{context}] FROM (SELECT {parts}) k {join}",
            parts = numbered(|position| format!("${}[1] AS p{position}", position + 2)),
        );
        // Postgres evaluates a `WITH` query only as far as it is read, so rows past the limit cost nothing.
        let many = format!(
            "WITH found AS MATERIALIZED (SELECT k.n, f.json, {key} AS key, f.relation, \
             sum(octet_length(f.json)) OVER (ROWS UNBOUNDED PRECEDING) AS bytes \
             FROM ROWS FROM ({arrays}) WITH ORDINALITY k ({parts}, n) {join}) \
             SELECT n, {json}, key, relation, CASE WHEN n = 1 THEN ARRAY[{context}] END \
             FROM found LIMIT (SELECT n FROM found WHERE bytes > {BYTES_PER_QUERY} LIMIT 1)",
            arrays = numbered(|position| format!("unnest(${})", position + 2)),
            parts = numbered(|position| format!("p{position}")),
        );
        ByKeys { one, many }
    }

    /// Gives one row for the next `$1` primary keys. For each of their columns it has an array of the spellings,
    /// and the last value as Postgres reads it back. The keys follow the one in the other parameters, unless
    /// they are `from_start`.
    pub fn page(&self, from_start: bool) -> String {
        let columns = self.table.key_columns(self.primary_key);
        let list = |each: &dyn Fn(usize, &Attribute) -> String| {
            columns.iter().enumerate().map(|(at, column)| each(at, column)).collect::<Vec<_>>().join(", ")
        };
        let compared = list(&|_, column| self.operand(column).expression);
        let after = list(&|position, _| format!("${}", position + 2));
        format!(
            "SELECT {arrays} FROM (SELECT {order} FROM {table} t WHERE {condition} ORDER BY {order} LIMIT $1) t",
            arrays = list(&|_, column| {
                let value = format!("t.{}", quote(&column.name));
                let spelling = spelled(&self.catalog.form(column.type_oid), &value);
                format!("array_agg({spelling}), (array_agg({value}::text))[count(*)]")
            }),
            table = self.table.table.sql(),
            condition = if from_start { "true".to_owned() } else { format!("({compared}) > ({after})") },
            order = list(&|_, column| format!("t.{}", quote(&column.name))),
        )
    }

    /// The `json`, `key` and `relation` of the row `t`.
    pub fn row(&self) -> String {
        let columns: Vec<_> =
            self.columns.iter().map(|column| format!("t.{}", quote(&column.name))).collect();
        let relation = match (self.table.readable, self.table.is_partitioned()) {
            (true, _) => "t.tableoid".to_owned(),
            // A grant on some columns does not cover `tableoid`.
            (false, false) => format!("{}::oid", self.table.oid),
            (false, true) => "NULL::oid".to_owned(),
        };
        format!(
            "(SELECT row_to_json(r.*)::text FROM (SELECT {}) r) AS json, {} AS key, {relation} AS relation",
            columns.join(", "),
            self.row_key()
        )
    }

    fn row_key(&self) -> String {
        let columns = self.table.key_columns(self.primary_key);
        self.spelled_key(|position| format!("t.{}", quote(&columns[position].name)))
    }

    /// The primary key as the stream would spell it, given the SQL for each of its values.
    fn spelled_key(&self, value: impl Fn(usize) -> String) -> String {
        let columns = self.table.key_columns(self.primary_key);
        let spell =
            |(at, column): (usize, &&Attribute)| spelled(&self.catalog.form(column.type_oid), &value(at));
        format!("ARRAY[{}]", columns.iter().enumerate().map(spell).collect::<Vec<_>>().join(", "))
    }

    /// The boot marker, the revision of the table's entry, and its [`layout`], which is null without `index`.
    /// They come from the same snapshot as the rows, and show whether the query is out of date.
    pub fn context(&self, index: &Index) -> String {
        let (marker, revision) = match self.manifest {
            ManifestState::Ignored => ("NULL".to_owned(), "NULL".to_owned()),
            ManifestState::Absent { schema } => (
                "NULL".to_owned(),
                format!(
                    "(SELECT 'installed' FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
                     WHERE n.nspname = {} AND c.relname = 'marker' LIMIT 1)",
                    literal(schema)
                ),
            ),
            ManifestState::Present { schema } => (
                format!("(SELECT marker FROM {}.marker)", quote(schema)),
                format!(
                    "(SELECT xmin::text FROM {}.tables WHERE name = {})",
                    quote(schema),
                    literal(&self.table.table.to_string())
                ),
            ),
        };
        let oid = format!("{}::regclass::oid", literal(&self.table.table.sql()));
        format!(
            "{marker}, {revision}, (SELECT {oid} || ' ' || array_to_string(ARRAY(\
             SELECT concat_ws(' ', attnum, atttypid, attname) FROM pg_attribute \
             WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum), ',') \
             FROM pg_index WHERE indexrelid = {index}::oid)",
            index = index.oid,
        )
    }
}

/// SQL for a value's spelling: its JSON, without the quotes and escapes of a scalar.
pub(super) fn spelled(form: &Form, value: &str) -> String {
    match form {
        Form::Number => format!("{value}::text"),
        // Unlike a cast, this is always the type's own output, and it costs less than going through JSON.
        Form::Text => format!("concat({value})"),
        form if form.is_scalar() => format!("to_json({value}) #>> '{{}}'"),
        _ => format!("to_json({value})::text"),
    }
}

fn equals(schema: &str) -> String {
    format!("OPERATOR({}.=)", quote(schema))
}

impl Term {
    fn condition(&self, position: usize) -> String {
        format!("({}) {} {}", self.expression, equals(&self.operator_schema), self.value(position))
    }

    fn asked(&self, position: usize) -> String {
        match self.array {
            Some(_) => format!("k.p{position}"),
            None => format!("k.p{position}::{}", self.type_name),
        }
    }

    /// Callers of a case-insensitive index expect it to fold their value as well.
    fn value(&self, position: usize) -> String {
        let value = self.asked(position);
        let collated =
            self.collation.as_ref().map_or_else(|| value.clone(), |name| format!("({value} COLLATE {name})"));
        let folding = ["lower(", "upper("].into_iter().find(|call| self.expression.starts_with(call));
        match folding {
            Some(call) if self.type_name == "text" => format!("{call}{collated})"),
            _ => collated,
        }
    }
}
