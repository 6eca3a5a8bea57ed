//! The queries for one table, as the manifest and the catalog had it at one moment.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::time::Instant;
use tokio_postgres::types::Type;

use super::catalog::{self, Catalog, Index};
use super::known_columns::KnownColumns;
use super::list::ListWriter;
use super::manifest;
use super::pool::Pool;
use super::select::{ByKeys, ManifestState, Term, Writer, layout};
use super::session::Query;
use crate::error::{Error, Kind, Result, excerpt};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::name::{TableName, suggestion};

pub(crate) struct TableSql {
    /// When reading the catalog began.
    pub built: Instant,
    pub table: TableName,
    /// `None` for a table that is not in the manifest.
    pub cached_table: Option<Arc<CachedTable>>,
    /// The columns that a read of the table may show.
    pub columns: KnownColumns,
    layout: String,
    /// The manifest knows this layout, so rows read with it may be cached.
    pub is_listed_layout: bool,
    /// A missing row has only one key under which it could appear.
    pub can_cache_absence: bool,
    by_key: Select,
    lookups: HashMap<String, Result<Select>>,
    pub lists: ListWriter,
    pub pages: Pages,
}

pub(crate) struct Select {
    pub sql: ByKeys,
    /// The index's columns or expressions.
    pub terms: Vec<String>,
    /// The type of the array that holds the values for each term.
    pub arrays: Vec<Type>,
    /// Some term is a date or a time.
    pub compares_times: bool,
    /// The columns that decide whether the index finds a row.
    pub depends_on: Vec<String>,
}

/// The queries that list the primary keys in order.
pub(crate) struct Pages {
    pub first: String,
    pub next: String,
    /// The type of each column of the key that `next` goes on from.
    pub after: Vec<Type>,
    /// Where the primary key's comparison operators live.
    pub path: Vec<String>,
}

impl TableSql {
    /// `schema` is the manifest's, or `None` to ignore it. `last_known` counts only if there is no manifest.
    pub async fn build(
        pool: &Pool,
        schema: Option<&str>,
        typed: &str,
        last_known: Option<KnownColumns>,
    ) -> Result<Self> {
        let built = Instant::now();
        let candidates = TableName::candidates(typed)?;
        let catalog = Catalog::read(pool, &candidates, None).await?;
        let Some(table) = candidates.iter().find_map(|name| catalog.table(name)) else {
            return Err(catalog::no_such_table(pool, typed).await);
        };
        Ok(Self { built, ..Self::of(pool, &catalog, table, schema, last_known).await? })
    }

    /// For a table whose description has been read already.
    pub async fn of(
        pool: &Pool,
        catalog: &Catalog,
        table: &catalog::Table,
        schema: Option<&str>,
        last_known: Option<KnownColumns>,
    ) -> Result<Self> {
        let built = Instant::now();
        let label = table.table.to_string();
        let primary_key = table.primary_key().ok_or_else(|| {
            Error::new(
                Kind::Table,
                format!("{label} has no primary key, so it cannot be read by key: add one"),
            )
        })?;

        let (state, manifest) = match schema {
            None => (ManifestState::Ignored, None),
            Some(schema) if manifest::is_installed(pool, schema).await? => {
                let only = std::slice::from_ref(&label);
                (
                    ManifestState::Present { schema },
                    manifest::read_if_changed(pool, schema, Some(only), &mut None).await?,
                )
            }
            Some(schema) => (ManifestState::Absent { schema }, None),
        };
        let cached_table = manifest.as_ref().and_then(|manifest| CachedTable::of(manifest, &label));
        let definition = cached_table.as_ref().map(|cached_table| &cached_table.entry.definition);
        let columns = match (definition, schema) {
            (Some(definition), _) => table.allowed(&definition.options, Some(&definition.shape)),
            (None, Some(schema)) if manifest.is_none() => match last_known {
                Some(known) => known.still_in(table),
                // An administrator has run the script, whose grants hide columns until a daemon has first started.
                None if matches!(state, ManifestState::Present { .. }) && !table.denied.is_empty() => {
                    table.granted()
                }
                None => return Err(not_set_up(&label, schema)),
            },
            (None, _) => table.granted(),
        };
        let writer = Writer { catalog, table, primary_key, columns: &columns, manifest: state };

        let key_columns = table.key_columns(primary_key);
        let key_names: Vec<_> = key_columns.iter().map(|column| column.name.clone()).collect();
        let current =
            layout(table.oid, table.columns.iter().map(|c| (c.number, c.type_oid, c.name.as_str())));
        let is_listed_layout = definition.map(|definition| &definition.shape).is_some_and(|shape| {
            let listed =
                layout(shape.oid, shape.columns.iter().map(|c| (c.number, c.type_oid, c.name.as_str())));
            listed == current && shape.primary_key == key_names
        });
        let indexes = IndexTerms::read(pool, &writer).await?;
        let Some(key) = indexes.get(&primary_key.oid).filter(|key| key.terms.len() == key_names.len()) else {
            return Err(Error::postgres(format!("the primary key of {label} is being replaced: try again")));
        };
        let lookups = table.lookups().filter_map(|(name, index)| {
            let found = indexes.get(&index.oid).filter(|found| found.terms.len() == index.columns.len())?;
            Some((name.clone(), lookup(&writer, name, index, found)))
        });
        Ok(Self {
            built,
            table: table.table.clone(),
            columns: KnownColumns::of(table, &columns),
            layout: current,
            is_listed_layout,
            can_cache_absence: key_columns.iter().all(|column| catalog.has_one_spelling(column)),
            by_key: Select::new(writer.by_primary_key(&key.terms), key, key_names),
            lookups: lookups.collect(),
            lists: ListWriter::new(&writer),
            pages: Pages {
                first: writer.page(true),
                next: writer.page(false),
                after: key_columns.iter().map(|column| writer.operand(column).parameter).collect(),
                path: key.terms.iter().map(|term| term.operator_schema.clone()).collect(),
            },
            cached_table,
        })
    }

    /// The boot marker in an answer's context, or `None` if that shows the SQL to be out of date.
    pub fn marker_if_current(&self, context: &[Option<&str>]) -> Option<Option<String>> {
        let [marker, revision, layout] = context else { return None };
        let planned = self.cached_table.as_ref().map(|cached_table| cached_table.entry.revision.as_str());
        (*revision == planned && *layout == Some(&self.layout)).then(|| marker.map(str::to_owned))
    }

    /// The query by the primary key, or by a lookup.
    pub fn select(&self, lookup: Option<&str>) -> Result<&Select> {
        let Some(name) = lookup else { return Ok(&self.by_key) };
        match self.lookups.get(name) {
            Some(found) => found.as_ref().map_err(Error::clone),
            None => Err(Error::new(Kind::Table, no_such_lookup(&self.table, name, self.lookups.keys()))),
        }
    }
}

fn not_set_up(table: &str, schema: &str) -> Error {
    Error::new(
        Kind::Table,
        format!(
            "no daemon has set this database up (there is no manifest in schema {schema:?}), so it is not known which \
             columns of {table} are hidden: run `walcache setup`, or use `Cache::direct` to read every column"
        ),
    )
}

pub(crate) fn no_such_lookup<'a>(
    table: &TableName,
    name: &str,
    known: impl Iterator<Item = &'a String>,
) -> String {
    let name = excerpt(name);
    let nearest = suggestion(&name, known);
    format!(
        "{table} has no unique index named {name:?}, nor one on such a column alone{nearest}: name one that it has"
    )
}

pub(crate) fn hidden_dependency(table: &TableName, lookup: &str, column: &str) -> String {
    format!(
        "the lookup {lookup:?} of {table} depends on the column {column:?}, which is not cached: cache the column, or do without the lookup"
    )
}

impl Select {
    fn new(sql: ByKeys, index: &IndexTerms, depends_on: Vec<String>) -> Self {
        let is_time = |term: &Term| term.type_name.contains("date") || term.type_name.contains("time");
        Self {
            sql,
            terms: index.names.clone(),
            arrays: index.terms.iter().map(|term| term.array.clone().unwrap_or(Type::TEXT_ARRAY)).collect(),
            compares_times: index.terms.iter().any(is_time),
            depends_on,
        }
    }
}

/// What a query through one unique index needs to know of it.
#[derive(Default)]
struct IndexTerms {
    /// The terms as messages show them.
    names: Vec<String>,
    terms: Vec<Term>,
    predicate: Option<String>,
}

impl IndexTerms {
    /// By the index's OID.
    async fn read(pool: &Pool, writer: &Writer<'_>) -> Result<HashMap<u32, Self>> {
        let table = writer.table;
        let oids: Vec<_> = table.indexes.iter().map(|index| index.oid).collect();
        let mut indexes = HashMap::<u32, Self>::new();
        for row in pool.rows(include_str!("../../sql/index_terms.sql"), &[(&oids, Type::OID_ARRAY)]).await? {
            // An index that was dropped just now has no definition.
            let (oid, Some(expression)) = (row.try_get(0)?, row.try_get(1)?) else { continue };
            let term = Term {
                expression,
                type_name: row.try_get(2)?,
                array: None,
                collation: row.try_get(3)?,
                operator_schema: row.try_get::<_, Option<&str>>(5)?.unwrap_or("pg_catalog").to_owned(),
            };
            let (index, found) =
                (table.indexes.iter().find(|index| index.oid == oid), indexes.entry(oid).or_default());
            let column = index.and_then(|index| table.column(*index.columns.get(found.terms.len())?));
            found.names.push(column.map_or(&term.expression, |column| &column.name).clone());
            // A primary key has its columns' own collations, and naming one would need a grant on its schema.
            let collation = term.collation.clone().filter(|_| oid != writer.primary_key.oid);
            found.terms.push(match column {
                Some(column) => Term { collation, ..writer.column_term(column, &term) },
                None => term,
            });
            found.predicate = row.try_get(4)?;
        }
        Ok(indexes)
    }
}

fn lookup(writer: &Writer, name: &str, index: &Index, found: &IndexTerms) -> Result<Select> {
    let table = writer.table;
    let depends_on: Vec<_> = table.dependencies(index).iter().map(|column| column.name.clone()).collect();
    if let Some(hidden) =
        depends_on.iter().find(|name| writer.columns.iter().all(|column| column.name != **name))
    {
        return Err(Error::new(Kind::Table, hidden_dependency(&table.table, name, hidden)));
    }
    let sql = writer.by_index(index, &found.terms, found.predicate.as_deref(), "'{}'");
    Ok(Select::new(sql, found, depends_on))
}
