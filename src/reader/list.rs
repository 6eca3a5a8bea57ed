use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::consistency::Consistency;
use super::decode::decode;
use super::error::Error;
use super::key::Key;
use super::outcome::Outcome;
use super::queries::ListReader;
use super::token::Token;
use crate::protocol::list::{self, Direction};

/// The rows of one table where some columns equal given values or are null, from
/// [`Table::list`](crate::Table::list). Await it for the rows.
///
/// Postgres sorts them, with the primary key as the last sort key. A list is cached as a [`Query`](crate::Query) is.
///
/// ```no_run
/// # async fn example(orders: walcache::Table<serde_json::Value>) -> Result<(), walcache::Error> {
/// let recent = orders.list().eq("customer_id", 42).null("cancelled_at").desc("created_at").limit(20).await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "a list does nothing until it is awaited"]
pub struct List<T> {
    reader: Arc<ListReader>,
    /// `None` for a column that must be null.
    conditions: Vec<(String, Option<Vec<String>>)>,
    order_by: Vec<(String, Direction)>,
    limit: Option<u64>,
    offset: u64,
    consistency: Consistency,
    row: PhantomData<fn() -> T>,
}

impl<T> List<T> {
    pub(super) fn new(reader: Arc<ListReader>, consistency: Consistency) -> Self {
        let (conditions, order_by) = (Vec::new(), Vec::new());
        Self { reader, conditions, order_by, limit: None, offset: 0, consistency, row: PhantomData }
    }

    /// Only rows where `column` equals `value`, which is given as one part of a [`Key`] is.
    pub fn eq(mut self, column: impl Into<String>, value: impl Key) -> Self {
        self.conditions.push((column.into(), Some(value.parts())));
        self
    }

    /// Only rows where `column` is null.
    pub fn null(mut self, column: impl Into<String>) -> Self {
        self.conditions.push((column.into(), None));
        self
    }

    /// Adds an ascending sort key. Nulls come last.
    pub fn asc(mut self, column: impl Into<String>) -> Self {
        self.order_by.push((column.into(), Direction::Asc));
        self
    }

    /// Adds a descending sort key. Nulls come first.
    pub fn desc(mut self, column: impl Into<String>) -> Self {
        self.order_by.push((column.into(), Direction::Desc));
        self
    }

    /// At most this many rows.
    pub fn limit(mut self, rows: u64) -> Self {
        self.limit = Some(rows);
        self
    }

    /// Skips this many rows.
    pub fn offset(mut self, rows: u64) -> Self {
        self.offset = rows;
        self
    }

    /// Reflects every commit that `token` stands for, as [`Table::after`](crate::Table::after) does.
    pub fn after(self, token: impl Into<Option<Token>>) -> Self {
        Self { consistency: self.consistency.after(token.into()), ..self }
    }

    /// Reflects every commit that finished before the read began, as [`Table::exact`](crate::Table::exact) does.
    pub fn exact(self) -> Self {
        Self { consistency: self.consistency.exact(), ..self }
    }
}

impl<T: DeserializeOwned> List<T> {
    /// Reads the rows, and says whether they were a hit, or why not.
    pub async fn with_outcome(self) -> Result<(Vec<T>, Outcome), Error> {
        let conditions: Vec<_> = self.conditions.into_iter().map(condition).collect::<Result<_, _>>()?;
        let list = list::List::new(conditions, self.order_by, self.limit, self.offset)?;
        let decode = |json: &[u8]| decode(json, || self.reader.table.label());
        let (rows, outcome) = self.reader.read(&list, &self.consistency, decode).await?;
        Ok((rows?, outcome))
    }
}

impl<T: DeserializeOwned + Send + 'static> IntoFuture for List<T> {
    type Output = Result<Vec<T>, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { Ok(self.with_outcome().await?.0) })
    }
}

fn condition((column, parts): (String, Option<Vec<String>>)) -> Result<(String, Option<String>), Error> {
    match parts.map(<[String; 1]>::try_from) {
        None => Ok((column, None)),
        Some(Ok([value])) => Ok((column, Some(value))),
        Some(Err(parts)) => Err(Error::Key(format!(
            "{} values were given for the column {column:?}: call `eq` once for each column",
            parts.len()
        ))),
    }
}

impl<T> Clone for List<T> {
    fn clone(&self) -> Self {
        Self {
            reader: self.reader.clone(),
            conditions: self.conditions.clone(),
            order_by: self.order_by.clone(),
            consistency: self.consistency.clone(),
            ..*self
        }
    }
}

/// Leaves the values out, since they are often personal.
impl<T> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.conditions.iter().map(|(column, _)| column).collect();
        let mut list = f.debug_struct("List");
        list.field("table", &self.reader.table.label()).field("where", &columns).finish_non_exhaustive()
    }
}
