use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::consistency::Consistency;
use super::decode::decode;
use super::error::Error;
use super::key::Key;
use super::list::List;
use super::queries::ListReader;
use super::rows::{Request, RowReader};
use super::token::Token;
use crate::protocol::key::Parts;

/// Reads one table's rows as values of `T`. It is cheap to clone.
///
/// `T` is deserialized from the row's `row_to_json`, and may leave columns out.
pub struct Table<T> {
    rows: Arc<RowReader>,
    lists: Arc<ListReader>,
    consistency: Consistency,
    row: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Table<T> {
    pub(super) fn new(rows: Arc<RowReader>, lists: Arc<ListReader>) -> Self {
        Self { rows, lists, consistency: Consistency::default(), row: PhantomData }
    }

    /// The row with this primary key: from Redis, or else from Postgres and then cached.
    pub async fn get(&self, key: impl Key) -> Result<Option<T>, Error> {
        self.read_one(None, key.parts()).await
    }

    /// One answer for each key, in order and with duplicates.
    ///
    /// It takes one round trip to Redis, and one query for the rows that miss, for each 1,000 keys.
    /// A cached absence takes a second round trip. The rows need not come from one snapshot.
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item: Key>,
    ) -> impl Future<Output = Result<Vec<Option<T>>, Error>> {
        self.read(None, collect(keys))
    }

    /// The row that a unique index finds. `lookup` is the index's name, or its column if it has only one.
    ///
    /// It is cached only under a name in the table's `lookups`, and never when it finds nothing. An index on
    /// an expression is given the expression's value, except that `lower` and `upper` are applied for you.
    pub async fn get_by(&self, lookup: &str, value: impl Key) -> Result<Option<T>, Error> {
        self.read_one(Some(lookup), value.parts()).await
    }

    /// [`get_by`](Self::get_by) for several values, answered in order.
    pub fn get_many_by(
        &self,
        lookup: &str,
        values: impl IntoIterator<Item: Key>,
    ) -> impl Future<Output = Result<Vec<Option<T>>, Error>> {
        self.read(Some(lookup), collect(values))
    }

    /// Starts a [`List`] of all the table's rows, which its methods narrow and sort. Await it to read it.
    pub fn list(&self) -> List<T> {
        List::new(self.lists.clone(), self.consistency.clone())
    }

    /// A handle whose reads reflect every commit that `token` stands for, and all that this handle's do.
    /// Until the cache has caught up with those, it reads from Postgres.
    #[must_use]
    pub fn after(&self, token: impl Into<Option<Token>>) -> Self {
        Self { consistency: self.consistency.clone().after(token.into()), ..self.clone() }
    }

    /// A handle whose reads reflect every commit that finished before they began, whoever made it.
    ///
    /// Each asks Postgres for its WAL position, which concurrent reads share, and may wait a moment for the daemon.
    /// So a hit needs Postgres, and one row alone is read no faster than Postgres would give it.
    #[must_use]
    pub fn exact(&self) -> Self {
        Self { consistency: self.consistency.clone().exact(), ..self.clone() }
    }

    async fn read_one(&self, lookup: Option<&str>, key: Parts) -> Result<Option<T>, Error> {
        let request = Request { lookup, token: self.consistency.token.as_ref() };
        let read_local = || self.rows.read_local(request, &key, |json| serde_json::from_slice(json).ok());
        match if self.consistency.is_exact { None } else { read_local() } {
            Some(row) => Ok(Some(row)),
            None => Ok(self.read(lookup, [key]).await?.pop().flatten()),
        }
    }

    async fn read(&self, lookup: Option<&str>, keys: impl AsRef<[Parts]>) -> Result<Vec<Option<T>>, Error> {
        let exact = match self.consistency.is_exact {
            true => Some(Box::pin(self.consistency.exact_token(&self.rows.table.servers)).await),
            false => None,
        };
        let request = Request { lookup, token: exact.as_ref().or(self.consistency.token.as_ref()) };
        let decode = |json: &[u8]| decode(json, || self.rows.table.label());
        let answers = self.rows.read(request, keys.as_ref(), decode).await?;
        answers.into_iter().map(|answer| answer.value.transpose()).collect()
    }
}

fn collect(keys: impl IntoIterator<Item: Key>) -> Vec<Parts> {
    keys.into_iter().map(|key| key.parts()).collect()
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self {
            rows: self.rows.clone(),
            lists: self.lists.clone(),
            consistency: self.consistency.clone(),
            row: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Table<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("name", &self.rows.table.label())
            .field("token", &self.consistency.token)
            .finish()
    }
}
