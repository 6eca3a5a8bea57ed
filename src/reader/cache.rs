use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;

use super::breaker::Link;
use super::read::Reader;
use super::{Builder, Error, Stats, Table, Token};
use crate::cached_table::CachedTable;
use crate::fault::Result;
use crate::lock;
use crate::manifest::Manifest;
use crate::name::TableName;
use crate::postgres::source::{Database, Source};

/// The connections to Postgres and Redis. Make one and clone it: clones share everything.
///
/// It runs on Tokio. Any of its futures may be dropped at any point.
#[derive(Clone)]
pub struct Cache(Arc<Shared>);

struct Shared {
    database: Arc<Database>,
    link: Option<Arc<Link>>,
    /// As it was at the start. From there each table follows its own entry.
    manifest: Option<Manifest>,
    readers: Mutex<HashMap<Vec<TableName>, Arc<Reader>>>,
}

impl Cache {
    /// Connects to both servers, and reads the daemon's manifest from Postgres.
    ///
    /// It waits at most a second for Redis, and then succeeds anyway and keeps trying in the background.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] for a malformed URL, and [`Error::Postgres`] if Postgres cannot be reached.
    pub async fn connect(postgres: impl AsRef<str>, redis: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().connect(postgres, redis).await
    }

    /// The same interface with no Redis and no daemon, for tests and development. Every read is a query,
    /// and gives all the table's columns.
    pub async fn direct(postgres: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().direct(postgres).await
    }

    /// Starts a cache with settings of your own.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(super) fn new(database: Database, manifest: Option<Manifest>, link: Option<Arc<Link>>) -> Self {
        Self(Arc::new(Shared { database: Arc::new(database), link, manifest, readers: Mutex::default() }))
    }

    /// A handle that reads `name`, which is `table` or `schema.table`, into values of `T`.
    ///
    /// This makes no query, so a table that does not exist is an error only when it is read. One that the
    /// daemon does not know is read from Postgres, with all its columns, until the daemon does.
    pub fn table<T: DeserializeOwned>(&self, name: &str) -> Result<Table<T>, Error> {
        Ok(Table::new(self.reader(name)?))
    }

    pub(crate) fn reader(&self, typed: &str) -> Result<Arc<Reader>> {
        let candidates = TableName::candidates(typed)?;
        let mut readers = lock(&self.0.readers);
        let reader = readers.entry(candidates).or_insert_with_key(|candidates| {
            // Only the catalog can tell whether a later candidate is meant.
            let label = candidates.first().map(ToString::to_string).unwrap_or_default();
            let cached_table =
                self.0.manifest.as_ref().and_then(|manifest| CachedTable::of(manifest, &label));
            Arc::new(Reader::new(
                label,
                Source::new(self.0.database.clone(), typed, cached_table),
                self.0.link.clone(),
            ))
        });
        Ok(reader.clone())
    }

    /// A token for every commit that has finished. Take it after yours, and give it to [`Table::after`].
    pub async fn token(&self) -> Result<Token, Error> {
        Ok(Token::take(&self.0.database).await?)
    }

    /// What each table's reads have come to so far.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        for reader in lock(&self.0.readers).values() {
            reader.add_stats(stats.tables.entry(reader.label()).or_default());
        }
        stats
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("schema", &self.0.database.schema).finish_non_exhaustive()
    }
}
