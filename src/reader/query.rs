use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::decode::decode;
use super::error::Error;
use super::queries::{Parameters, QueryReader};
use super::token::Token;

/// A `SELECT` with its parameters, from [`Cache::query`](crate::Cache::query). Await it for its rows.
///
/// The result is cached until any row changes in any table that the statement reads. Those tables are found
/// for you. **The result must depend on tables and parameters alone.** A statement that names the clock or
/// `random()` is read from Postgres, but a function of your own can hide such things.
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
    token: Option<Token>,
    row: PhantomData<fn() -> T>,
}

impl<'a, T> Query<'a, T> {
    pub(super) fn new(reader: &'a QueryReader, sql: &'a str, parameters: impl Serialize) -> Self {
        let parameters = Parameters::new(parameters).map_err(Error::from);
        Self { reader, sql, parameters, token: None, row: PhantomData }
    }

    /// Reflects every commit that `token` stands for, as [`Table::after`](crate::Table::after) does.
    pub fn after(self, token: impl Into<Option<Token>>) -> Self {
        Self { token: Token::combine(self.token, token.into()), ..self }
    }
}

impl<'a, T: DeserializeOwned + Send + 'a> IntoFuture for Query<'a, T> {
    type Output = Result<Vec<T>, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let decode = |json: &[u8]| decode(json, || "a query".to_owned());
            self.reader.read(self.sql, &self.parameters?, self.token.as_ref(), decode).await?.value
        })
    }
}

/// Leaves the parameters out, since they are often personal.
impl<T> fmt::Debug for Query<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("sql", &self.sql).field("token", &self.token).finish_non_exhaustive()
    }
}
