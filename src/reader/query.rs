use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::consistency::Consistency;
use super::decode::decode;
use super::error::Error;
use super::outcome::Outcome;
use super::queries::{Parameters, QueryReader};
use super::token::Token;

/// A `SELECT` with its parameters, from [`Cache::query`](crate::Cache::query). Await it for its rows.
///
/// The daemon decides whether its result may be cached: it must depend on rows and parameters alone. It then stays
/// cached until a change touches rows that it could have read. A statement's first read in an installation is never a hit.
///
/// The parameters are a tuple, or `()` for none. Each is serialized, and Postgres reads its text as the type that
/// the statement needs there. `None` is null, a sequence is an array, and a struct or map is JSON.
///
/// ```no_run
/// #[derive(serde::Deserialize)]
/// struct Total {
///     status: String,
///     orders: i64,
/// }
///
/// # async fn example(cache: walcache::Cache) -> Result<(), walcache::Error> {
/// let sql = "select status, count(*) as orders from orders where customer_id = any($1) group by 1";
/// let totals: Vec<Total> = cache.query(sql, ([7, 42],)).await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "a query does nothing until it is awaited"]
pub struct Query<'a, T> {
    reader: &'a QueryReader,
    sql: &'a str,
    parameters: Result<Parameters, Error>,
    consistency: Consistency,
    row: PhantomData<fn() -> T>,
}

impl<'a, T> Query<'a, T> {
    pub(super) fn new(reader: &'a QueryReader, sql: &'a str, parameters: impl Serialize) -> Self {
        let parameters = Parameters::new(parameters).map_err(Error::from);
        Self { reader, sql, parameters, consistency: Consistency::default(), row: PhantomData }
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

impl<T: DeserializeOwned> Query<'_, T> {
    /// Reads the rows, and says whether they were a hit, or why not.
    pub async fn with_outcome(self) -> Result<(Vec<T>, Outcome), Error> {
        let decode = |json: &[u8]| decode(json, || "a query".to_owned());
        let (rows, outcome) =
            self.reader.read(self.sql, &self.parameters?, &self.consistency, decode).await?;
        Ok((rows?, outcome))
    }
}

impl<'a, T: DeserializeOwned + Send + 'a> IntoFuture for Query<'a, T> {
    type Output = Result<Vec<T>, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { Ok(self.with_outcome().await?.0) })
    }
}

/// Leaves the parameters out, since they are often personal.
impl<T> fmt::Debug for Query<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query")
            .field("sql", &self.sql)
            .field("token", &self.consistency.token)
            .finish_non_exhaustive()
    }
}
