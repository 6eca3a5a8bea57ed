//! What Postgres's catalog says about some tables, their types and the publication.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::session::{Params, Query};
use crate::error::{Error, Kind, Result};
use crate::protocol::manifest::{Form, Options, Shape};
use crate::protocol::name::{TableName, suggestion};
use crate::protocol::spelling::has_one_spelling;

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Catalog {
    /// As in `server_version_num`.
    pub version: i32,
    pub tables: Vec<Table>,
    pub types: BTreeMap<u32, DataType>,
    pub publication: Option<Publication>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Table {
    pub table: TableName,
    pub oid: u32,
    /// As in `pg_class.relkind`.
    pub kind: char,
    pub row_security: bool,
    /// Our role may select `tableoid`, which a grant on some columns covers only if it names it.
    pub readable: bool,
    /// The numbers of the columns that our role may not select.
    pub denied: Vec<i16>,
    /// The partitioned tables that it is a partition of.
    pub ancestors: Vec<u32>,
    /// The table itself, its partitions and its inheritance children.
    pub members: Vec<Relation>,
    pub columns: Vec<Attribute>,
    /// Only those that are unique and valid.
    pub indexes: Vec<Index>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Relation {
    pub oid: u32,
    pub name: String,
    pub kind: char,
    pub persistence: char,
    /// As in `pg_class.relreplident`.
    pub identity: char,
    pub identity_columns: Vec<String>,
    /// Its file, and the version of its link to its parent.
    pub storage: String,
    /// `DETACH PARTITION CONCURRENTLY` has begun on it and not finished.
    pub leaving: bool,
}

/// Postgres sends this as an array, so every build needs every field, in this order.
#[derive(Debug, Deserialize)]
pub(crate) struct Attribute {
    pub name: String,
    pub number: i16,
    pub type_oid: u32,
    /// The OID of its expression, if it is a generated column.
    pub generated: Option<u32>,
    /// Its collation takes no two different strings for equal.
    pub deterministic: bool,
    pub collation: u32,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Index {
    pub oid: u32,
    pub name: String,
    pub primary: bool,
    pub immediate: bool,
    pub partial: bool,
    /// Column numbers, with 0 for an expression.
    pub columns: Vec<i16>,
    pub operator_schemas: Vec<String>,
    /// The columns in its expressions and predicate.
    pub mentions: Vec<i16>,
    pub definition: String,
}

#[derive(Debug, Deserialize)]
pub(crate) struct DataType {
    pub name: TableName,
    /// As in `pg_type.typtype`.
    pub kind: char,
    pub delimiter: u8,
    pub base: Option<u32>,
    pub element: Option<u32>,
    /// The type of arrays of it.
    pub array: Option<u32>,
    pub own_json: bool,
    /// A composite's fields or a range's subtype.
    pub parts: Vec<u32>,
    /// Changes with an enum's labels or a composite's fields.
    pub stamp: String,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Publication {
    pub stamp: String,
    /// It publishes every operation, through the partition root.
    pub complete: bool,
    pub all_tables: bool,
    /// Those that it publishes whole.
    pub schemas: Vec<String>,
    pub tables: BTreeMap<u32, Published>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Published {
    pub table: TableName,
    pub stamp: String,
    /// It has a row filter or a column list.
    pub filtered: bool,
}

impl Catalog {
    pub async fn read(
        postgres: &impl Query,
        tables: &[TableName],
        publication: Option<&str>,
    ) -> Result<Self> {
        Ok(Self::read_if_changed(postgres, tables, publication, &mut None).await?.unwrap_or_default())
    }

    /// Gives `None` if the description still has this `digest`. Leaves there the digest that it found.
    pub async fn read_if_changed(
        postgres: &impl Query,
        tables: &[TableName],
        publication: Option<&str>,
        digest: &mut Option<String>,
    ) -> Result<Option<Self>> {
        let row = describe(postgres, tables, publication, digest.as_deref(), true).await?;
        *digest = row.try_get(0)?;
        let unexpected =
            |error| Error::postgres(format!("Postgres described its catalog unexpectedly: {error}"));
        row.try_get::<_, Option<&str>>(1)?.map(serde_json::from_str).transpose().map_err(unexpected)
    }

    /// Changes with the description of these tables. Its cost does not grow with the publication's other tables.
    pub async fn digest(postgres: &impl Query, tables: &[TableName], publication: &str) -> Result<String> {
        Ok(describe(postgres, tables, Some(publication), None, false).await?.try_get(0)?)
    }

    pub fn table(&self, name: &TableName) -> Option<&Table> {
        self.tables.iter().find(|table| table.table == *name)
    }

    /// The type itself, or what a domain is finally made of.
    pub fn base_type(&self, oid: u32) -> Option<(u32, &DataType)> {
        let described = self.types.get(&oid)?;
        described.base.map_or(Some((oid, described)), |base| self.base_type(base))
    }

    pub fn form(&self, oid: u32) -> Form {
        let Some((oid, described)) = self.base_type(oid) else { return Form::Opaque };
        match Type::from_oid(oid) {
            Some(Type::BOOL) => Form::Bool,
            Some(Type::INT2 | Type::INT4 | Type::INT8 | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC) => {
                Form::Number
            }
            Some(Type::TIMESTAMP) => Form::Timestamp,
            Some(Type::TIMESTAMPTZ) => Form::TimestampTz,
            Some(Type::JSON | Type::JSONB) => Form::Json,
            // Arrays to `row_to_json`, but their text is not an array literal.
            Some(Type::INT2_VECTOR | Type::OID_VECTOR) => Form::Opaque,
            _ => match described.element.map(|element| (self.form(element), self.types.get(&element))) {
                Some((Form::Opaque, _) | (_, None)) => Form::Opaque,
                Some((form, Some(element))) => {
                    Form::Array { element: Box::new(form), delimiter: element.delimiter }
                }
                None if described.kind == 'c' || described.own_json => Form::Opaque,
                None => Form::Text,
            },
        }
    }

    /// Whether values that Postgres takes for equal are always spelled alike, unlike `1.0` and `1.00`.
    pub fn has_one_spelling(&self, column: &Attribute) -> bool {
        let exact = |(oid, base): (u32, &DataType)| has_one_spelling(oid, base.kind);
        column.deterministic && self.base_type(column.type_oid).is_some_and(exact)
    }
}

async fn describe(
    postgres: &impl Query,
    tables: &[TableName],
    publication: Option<&str>,
    known_digest: Option<&str>,
    is_whole: bool,
) -> Result<Row> {
    let distinct: BTreeSet<_> = tables.iter().collect();
    let (schemas, names): (Vec<_>, Vec<_>) =
        distinct.iter().map(|table| (&table.schema, &table.name)).unzip();
    let params: Params = &[
        (&schemas, Type::TEXT_ARRAY),
        (&names, Type::TEXT_ARRAY),
        (&publication, Type::TEXT),
        (&known_digest, Type::TEXT),
        (&is_whole, Type::BOOL),
    ];
    postgres.row(include_str!("../../sql/catalog.sql"), params).await
}

impl Table {
    pub fn is_partitioned(&self) -> bool {
        self.kind == 'p'
    }

    pub fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.primary)
    }

    pub fn column(&self, number: i16) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.number == number)
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    /// The index's plain columns, in its order.
    pub fn key_columns(&self, index: &Index) -> Vec<&Attribute> {
        index.columns.iter().filter_map(|&number| self.column(number)).collect()
    }

    /// Every column whose value decides whether a row is found through the index.
    pub fn dependencies(&self, index: &Index) -> Vec<&Attribute> {
        let used = |column: &&Attribute| {
            index.columns.contains(&column.number) || index.mentions.contains(&column.number)
        };
        self.columns.iter().filter(used).collect()
    }

    /// The unique index with this name, or else the plainest one on this column alone.
    pub fn lookup(&self, name: &str) -> Option<&Index> {
        let named = |column: &&Attribute| column.name == name;
        let on_column = self.indexes.iter().filter(|index| match index.columns[..] {
            [0] => self.dependencies(index).iter().all(named) && !index.mentions.is_empty(),
            [_] => self.key_columns(index).iter().all(named),
            _ => false,
        });
        let plainest = on_column.min_by_key(|index| (index.partial, index.columns == [0], &index.name));
        self.indexes.iter().find(|index| index.name == name).or(plainest)
    }

    /// Every name that [`Self::lookup`] answers to.
    pub fn lookups(&self) -> impl Iterator<Item = (&String, &Index)> {
        let indexes = self.indexes.iter().map(|index| &index.name);
        let names = indexes.chain(self.columns.iter().map(|column| &column.name));
        names.filter_map(|name| Some((name, self.lookup(name)?)))
    }

    /// The columns that our role may select. If there are none, all: Postgres then gives the error.
    pub fn granted(&self) -> Vec<&Attribute> {
        let is_denied = |column: &Attribute| self.denied.contains(&column.number);
        let has_none = self.columns.iter().all(is_denied);
        self.columns.iter().filter(|column| has_none || !is_denied(column)).collect()
    }

    /// The columns that may reach Redis or a reader. An excluded column may have been renamed since the
    /// shape was `known`: while one is missing, only columns known to be allowed are; and one that is
    /// still there under another name stays out.
    pub fn allowed(&self, options: &Options, known: Option<&Shape>) -> Vec<&Attribute> {
        let none_missing =
            options.exclude.iter().all(|name| self.has_column(name) || options.kept_hidden.contains(name));
        let known_columns = || known.iter().flat_map(|shape| &shape.columns);
        let same_table = known.is_some_and(|shape| shape.oid == self.oid);
        let allowed = |column: &&Attribute| match &options.columns {
            Some(listed) => listed.contains(&column.name),
            None => {
                let was_hidden =
                    same_table && known_columns().any(|old| old.number == column.number && !old.cached);
                let was_cached = known_columns().any(|old| old.name == column.name && old.cached);
                !options.exclude.contains(&column.name) && !was_hidden && (none_missing || was_cached)
            }
        };
        self.columns.iter().filter(allowed).collect()
    }
}

/// The error for a table that does not exist, with the nearest one that does.
pub(crate) async fn no_such_table(postgres: &impl Query, typed: &str) -> Error {
    let sql = "SELECT concat_ws('.', nullif(n.nspname, 'public'), c.relname) FROM pg_class c \
        JOIN pg_namespace n ON n.oid = c.relnamespace \
        WHERE c.relkind IN ('r', 'p') AND n.nspname NOT IN ('pg_catalog', 'information_schema') LIMIT 20000";
    let rows = postgres.rows(sql, &[]).await.unwrap_or_default();
    let names: Vec<&str> = rows.iter().filter_map(|row| row.try_get(0).ok()).collect();
    let elsewhere = names.iter().find(|name| name.ends_with(&format!(".{typed}")));
    let nearest = suggestion(elsewhere.unwrap_or(&typed), &names);
    Error::new(
        Kind::Table,
        format!(
            "table {typed} does not exist in this database{nearest}: correct the name, or create it. For a view, name the tables that it reads"
        ),
    )
}
