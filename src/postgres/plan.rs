//! The queries for one table, as the manifest and the catalog had it at one moment.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::time::Instant;
use tokio_postgres::types::Type;

use super::catalog::{self, Catalog, Index, Table};
use super::manifest;
use super::pool::Pool;
use super::select::{ManifestState, Term, Writer, layout};
use super::session::Query;
use crate::cached_table::CachedTable;
use crate::fault::{Fault, Kind, Result};
use crate::name::{TableName, suggestion};

pub(crate) struct Plan {
    /// When reading the catalog began.
    pub built: Instant,
    pub table: TableName,
    /// `None` for a table that is not in the manifest.
    pub cached_table: Option<Arc<CachedTable>>,
    pub layout: String,
    /// The manifest knows this layout, so rows read with it may be cached.
    pub is_listed_layout: bool,
    /// A missing row has only one key under which it could appear.
    pub can_cache_absence: bool,
    pub by_key: Select,
    lookups: HashMap<String, Result<Select>>,
    pub pages: Pages,
}

pub(crate) struct Select {
    pub sql: String,
    /// The index's columns or expressions.
    pub terms: Vec<String>,
    /// The columns that decide whether the index finds a row.
    pub depends_on: Vec<String>,
}

pub(crate) struct Pages {
    pub first: String,
    pub next: String,
    /// Where the primary key's comparison operators live.
    pub path: Vec<String>,
}

impl Plan {
    /// `schema` is the manifest's, or `None` to ignore it.
    pub async fn build(pool: &Pool, schema: Option<&str>, typed: &str) -> Result<Self> {
        let built = Instant::now();
        let candidates = TableName::candidates(typed)?;
        let catalog = Catalog::read(pool, &candidates, None).await?;
        let Some(table) = candidates.iter().find_map(|name| catalog.table(name)) else {
            return Err(catalog::no_such_table(pool, typed).await);
        };
        let label = table.table.to_string();
        let primary_key = table.primary_key().ok_or_else(|| {
            Fault::new(
                Kind::Table,
                format!("{label} has no primary key, so it cannot be read by key: add one"),
            )
        })?;

        let (state, cached_table) = match schema {
            None => (ManifestState::Ignored, None),
            Some(schema) if manifest::is_installed(pool, schema).await? => {
                let only = std::slice::from_ref(&label);
                let found = manifest::read_if_changed(pool, schema, Some(only), &mut None).await?;
                (ManifestState::Present { schema }, found.and_then(|found| CachedTable::of(&found, &label)))
            }
            Some(schema) => (ManifestState::Absent { schema }, None),
        };
        let definition = cached_table.as_ref().map(|cached_table| &cached_table.entry.definition);
        let columns = match definition {
            Some(definition) => table.allowed(&definition.options, Some(&definition.shape)),
            None => table.columns.iter().collect(),
        };
        let writer = Writer { catalog: &catalog, table, primary_key, columns: &columns, manifest: state };

        let key_columns = table.key_columns(primary_key);
        let key_names: Vec<_> = key_columns.iter().map(|column| column.name.clone()).collect();
        let current =
            layout(table.oid, table.columns.iter().map(|c| (c.number, c.type_oid, c.name.as_str())));
        let is_listed_layout = definition.map(|definition| &definition.shape).is_some_and(|shape| {
            let listed =
                layout(shape.oid, shape.columns.iter().map(|c| (c.number, c.type_oid, c.name.as_str())));
            listed == current && shape.primary_key == key_names
        });
        Ok(Self {
            built,
            table: table.table.clone(),
            layout: current,
            is_listed_layout,
            can_cache_absence: key_columns.iter().all(|column| catalog.has_one_spelling(column)),
            by_key: Select { sql: writer.by_primary_key(), terms: key_names.clone(), depends_on: key_names },
            lookups: lookups(pool, &writer).await?,
            pages: Pages {
                first: writer.page(true),
                next: writer.page(false),
                path: primary_key.operator_schemas.clone(),
            },
            cached_table,
        })
    }

    /// The query by the primary key, or by a lookup.
    pub fn select(&self, lookup: Option<&str>) -> Result<&Select> {
        let Some(name) = lookup else { return Ok(&self.by_key) };
        match self.lookups.get(name) {
            Some(found) => found.as_ref().map_err(Fault::clone),
            None => Err(Fault::new(Kind::Table, no_such_lookup(&self.table, name, self.lookups.keys()))),
        }
    }
}

pub(crate) fn no_such_lookup<'a>(
    table: &TableName,
    name: &str,
    known: impl Iterator<Item = &'a String>,
) -> String {
    let nearest = suggestion(name, known);
    format!(
        "{table} has no unique index named {name:?}, nor one on such a column alone{nearest}: name one that it has"
    )
}

pub(crate) fn hidden_dependency(table: &TableName, lookup: &str, column: &str) -> String {
    format!(
        "the lookup {lookup:?} of {table} depends on the column {column:?}, which is not cached: cache the column, or do without the lookup"
    )
}

/// A query for every name that a lookup can go by.
async fn lookups(pool: &Pool, writer: &Writer<'_>) -> Result<HashMap<String, Result<Select>>> {
    let table = writer.table;
    let oids: Vec<_> = table.indexes.iter().map(|index| index.oid).collect();
    let mut keys = HashMap::<u32, Vec<(Term, Option<String>)>>::new();
    for row in pool.rows(include_str!("../../sql/index_terms.sql"), &[(&oids, Type::OID_ARRAY)]).await? {
        // An index that was dropped just now has no definition.
        let Some(expression) = row.try_get(1)? else { continue };
        let term = Term { expression, type_name: row.try_get(2)?, collation: row.try_get(3)? };
        keys.entry(row.try_get(0)?).or_default().push((term, row.try_get(4)?));
    }
    let selects = table.lookups().filter_map(|(name, index)| {
        let keys = keys.get(&index.oid).filter(|keys| keys.len() == index.columns.len())?;
        Some((name.clone(), lookup(writer, table, name, index, keys)))
    });
    Ok(selects.collect())
}

fn lookup(
    writer: &Writer,
    table: &Table,
    name: &str,
    index: &Index,
    keys: &[(Term, Option<String>)],
) -> Result<Select> {
    let depends_on: Vec<_> = table.dependencies(index).iter().map(|column| column.name.clone()).collect();
    if let Some(hidden) =
        depends_on.iter().find(|name| writer.columns.iter().all(|column| column.name != **name))
    {
        return Err(Fault::new(Kind::Table, hidden_dependency(&table.table, name, hidden)));
    }
    let terms: Vec<_> = std::iter::zip(keys, &index.columns)
        .map(|((term, _), &number)| Term {
            expression: term.expression.clone(),
            type_name: table
                .column(number)
                .map_or(term.type_name.clone(), |plain| writer.column_term(plain).type_name),
            collation: term.collation.clone(),
        })
        .collect();
    let predicate = keys.first().and_then(|(_, predicate)| predicate.as_deref());
    Ok(Select {
        sql: writer.by_index(index, &terms, predicate, "'{}'"),
        terms: terms.into_iter().map(|term| term.expression).collect(),
        depends_on,
    })
}
