use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::consistency::Consistency;
use super::error::Error;
use super::queries::{ListReader, QueryReader, Runner};
use super::query::Query;
use super::rows::RowReader;
use super::servers::Servers;
use super::statements::StatementCache;
use super::stats::Stats;
use super::table::Table;
use super::table_source::TableSource;
use super::token::Token;
use crate::error::Result;
use crate::lock;
use crate::postgres::source::Source;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::manifest::Manifest;
use crate::protocol::name::TableName;

/// The connections to Postgres and Redis. Make one and clone it: clones share everything.
///
/// It runs on Tokio. Any of its futures may be dropped at any point.
#[derive(Clone)]
pub struct Cache(Arc<Shared>);

struct Shared {
    servers: Arc<Servers>,
    /// As it was at the start. From there each table follows its own entry.
    manifest: Option<Manifest>,
    /// By what the name that the application gave can mean.
    tables: Mutex<HashMap<Vec<TableName>, TableReaders>>,
    runner: Arc<Runner>,
    queries: QueryReader,
}

type TableReaders = (Arc<RowReader>, Arc<ListReader>);

impl Cache {
    pub(super) fn new(servers: Arc<Servers>, statements: StatementCache, manifest: Option<Manifest>) -> Self {
        let runner = Arc::new(Runner::new(servers.clone(), statements));
        let queries = QueryReader::new(runner.clone());
        Self(Arc::new(Shared { servers, manifest, tables: Mutex::default(), runner, queries }))
    }

    /// A handle that reads `name`, which is `table` or `schema.table`, into values of `T`.
    ///
    /// This makes no query, so a table that does not exist is an error only when it is read. One that the
    /// daemon does not know is read from Postgres, with all its columns, until the daemon does. With no manifest
    /// at all, a read keeps to the columns that this cache last knew for the table, and fails if it knew none.
    pub fn table<T: DeserializeOwned>(&self, name: &str) -> Result<Table<T>, Error> {
        let (rows, lists) = self.table_readers(name)?;
        Ok(Table::new(rows, lists))
    }

    pub(crate) fn table_readers(&self, typed: &str) -> Result<TableReaders> {
        let Shared { servers, manifest, tables, runner, .. } = &*self.0;
        let candidates = TableName::candidates(typed)?;
        let mut tables = lock(tables);
        let readers = tables.entry(candidates).or_insert_with_key(|candidates| {
            // `Users` may also mean `users`, but only if no table has the first name, and the catalog must say so.
            let label = candidates.first().map(ToString::to_string).unwrap_or_default();
            let cached_table = manifest.as_ref().and_then(|manifest| CachedTable::of(manifest, &label));
            let source = Source::new(servers.database.clone(), typed, cached_table);
            let table = Arc::new(TableSource::new(servers.clone(), source, label));
            (Arc::new(RowReader::new(table.clone())), Arc::new(ListReader::new(table, runner.clone())))
        });
        Ok(readers.clone())
    }

    /// Any `SELECT`, whose rows are read into values of `T` by their columns' names. Await it to read it.
    /// [`Query`] says what is cached, and what `parameters` can be.
    pub fn query<'a, T: DeserializeOwned>(
        &'a self,
        sql: &'a str,
        parameters: impl Serialize,
    ) -> Query<'a, T> {
        Query::new(self.query_reader(), sql, parameters)
    }

    pub(crate) fn query_reader(&self) -> &QueryReader {
        &self.0.queries
    }

    /// For a process that is about to end: returns once the results that it has read are in Redis.
    pub(crate) async fn drain(&self) {
        self.0.runner.cache.drain().await;
    }

    /// The token for a read of rows.
    pub(crate) async fn token_for(&self, consistency: &Consistency) -> Option<Token> {
        if consistency.is_exact {
            Some(consistency.exact_token(&self.0.servers).await)
        } else {
            consistency.token.clone()
        }
    }

    /// A token for every commit that has finished. Take it after yours, and give it to [`Table::after`].
    pub async fn token(&self) -> Result<Token, Error> {
        Ok(Token::take(&self.0.servers.database).await?)
    }

    /// What the reads have come to so far.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        for (rows, lists) in lock(&self.0.tables).values() {
            let source = &rows.table.source;
            rows.counters.add_to(stats.tables.entry(rows.table.label()).or_default(), &source.queries);
            if !lists.counters.is_unused() {
                lists
                    .counters
                    .add_to(stats.lists.entry(rows.table.label()).or_default(), &source.list_queries);
            }
        }
        self.0.queries.add_stats(&mut stats.queries);
        stats
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("schema", &self.0.servers.database.schema).finish_non_exhaustive()
    }
}
