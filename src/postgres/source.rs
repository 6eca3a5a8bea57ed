//! Reads one table's rows from Postgres, and follows its schema and manifest entry as they change.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::known_columns::KnownColumns;
use super::list::ListSql;
use super::lock_gate::{LOCKED, LockGate};
use super::param;
use super::pool::Pool;
use super::read_errors::{explain_key_error, shown};
use super::table_sql::TableSql;
use crate::error::{Error, Kind, Result};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::Parts;
use crate::protocol::list::List;

/// SQL this young is not blamed for an error, and a table found missing this recently is taken to be so
/// still. Otherwise every bad read would read the catalog.
const YOUNG: Duration = Duration::from_millis(250);
const MOST_PLANS: usize = 6;

pub(crate) struct Database {
    pub pool: Pool,
    /// Where the manifest is, or `None` to read every table as it stands.
    pub schema: Option<String>,
}

pub(crate) struct Source {
    pub database: Arc<Database>,
    typed: String,
    /// Known before the SQL, so that hits need no query.
    pub cached_table: ArcSwapOption<CachedTable>,
    table_sql: ArcSwapOption<TableSql>,
    /// Held while the SQL is built. It keeps the last failure, for those who queued behind it.
    building: Mutex<Option<(Instant, Error)>>,
    gate: LockGate,
    warned: AtomicBool,
    pub queries: AtomicU64,
    pub list_queries: AtomicU64,
}

/// The answer to one query, in the order asked.
pub(crate) struct Selection {
    pub table_sql: Arc<TableSql>,
    /// Every commit that finished before this is reflected.
    pub asked_at: Instant,
    /// `None` also if the rows come from queries that disagree on the marker or the SQL.
    pub marker: Option<String>,
    pub rows: Vec<Selected>,
}

impl Selection {
    /// Puts the rows of an `earlier` query before these.
    pub fn after(mut self, earlier: Option<Self>) -> Self {
        let Some(mut earlier) = earlier else { return self };
        let agree = Arc::ptr_eq(&earlier.table_sql, &self.table_sql) && earlier.marker == self.marker;
        earlier.rows.append(&mut self.rows);
        Self { table_sql: self.table_sql, marker: self.marker.filter(|_| agree), ..earlier }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Selected {
    /// `None` if there is no such row, and empty if it was left out for its size.
    pub json: Option<Vec<u8>>,
    /// The primary key as the stream would spell it.
    pub key: Parts,
    /// The table or partition that holds the row.
    pub relation: Option<u32>,
}

impl Source {
    pub fn new(database: Arc<Database>, typed: &str, cached_table: Option<Arc<CachedTable>>) -> Self {
        Self {
            database,
            typed: typed.to_owned(),
            cached_table: ArcSwapOption::new(cached_table),
            table_sql: ArcSwapOption::empty(),
            building: Mutex::default(),
            gate: LockGate::default(),
            warned: AtomicBool::new(false),
            queries: AtomicU64::new(0),
            list_queries: AtomicU64::new(0),
        }
    }

    pub async fn table_sql(&self) -> Result<Arc<TableSql>> {
        match self.table_sql.load_full() {
            Some(table_sql) => Ok(table_sql),
            None => self.retry_while_locked(|| self.table_sql_since(None)).await,
        }
    }

    /// SQL that is at most a moment old.
    pub async fn refresh(&self) -> Result<Arc<TableSql>> {
        self.retry_while_locked(|| self.table_sql_since(Instant::now().checked_sub(YOUNG))).await
    }

    /// Waits out a lock on the table, without holding a connection for each caller.
    pub async fn retry_while_locked<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        self.gate.pass(&self.typed, self.database.pool.lock_patience, attempt).await
    }

    /// SQL built after `moment`. Callers who want one together share it.
    async fn table_sql_since(&self, moment: Option<Instant>) -> Result<Arc<TableSql>> {
        let queued_at = Instant::now();
        let mut failure = self.building.lock().await;
        if let Some(table_sql) = self.table_sql.load_full().filter(|table_sql| Some(table_sql.built) > moment)
        {
            return Ok(table_sql);
        }
        // With no manifest this is `Cache::direct`, whose tests read a table right after they create it.
        let stays_missing = |error: &Error| error.kind == Kind::Table && self.database.schema.is_some();
        if let Some((failed_at, error)) = &*failure
            && (*failed_at > queued_at || stays_missing(error) && failed_at.elapsed() < YOUNG)
        {
            return Err(error.clone());
        }
        let schema = self.database.schema.as_deref();
        let built = TableSql::build(&self.database.pool, schema, &self.typed, self.known_columns()).await;
        let table_sql =
            Arc::new(built.inspect_err(|error| *failure = Some((Instant::now(), error.clone())))?);
        if table_sql.cached_table.is_none() && schema.is_some() && !self.warned.swap(true, Relaxed) {
            tracing::warn!(table = %table_sql.table, "not in walcache's manifest, so it is read from Postgres");
        }
        *failure = None;
        self.cached_table.store(table_sql.cached_table.clone());
        self.table_sql.store(Some(table_sql.clone()));
        Ok(table_sql)
    }

    fn known_columns(&self) -> Option<KnownColumns> {
        match self.table_sql.load_full() {
            Some(table_sql) => Some(table_sql.columns.clone()),
            None => self
                .cached_table
                .load_full()
                .map(|table| KnownColumns::cached_in(&table.entry.definition.shape)),
        }
    }

    /// Reads rows by primary key or by a lookup. `keys` must not be empty.
    pub async fn select(&self, lookup: Option<&str>, keys: &[&Parts]) -> Result<Selection> {
        let mut whole = self.select_some(lookup, keys, false).await?;
        while whole.rows.len() < keys.len() {
            whole = self.select_some(lookup, &keys[whole.rows.len()..], false).await?.after(Some(whole));
        }
        Ok(whole)
    }

    /// Reads the rows of as many of the first keys as make a few megabytes, and of at least one. With
    /// `only_cacheable`, a row over `max_row_size` is left empty.
    pub async fn select_some(
        &self,
        lookup: Option<&str>,
        keys: &[&Parts],
        only_cacheable: bool,
    ) -> Result<Selection> {
        self.with_current_sql(|table_sql| async move {
            let select = table_sql.select(lookup)?;
            if let Some(key) = keys.iter().find(|key| key.len() != select.terms.len()) {
                let (key, wanted) = (shown(key), select.terms.join(", "));
                return Err(Error::new(
                    Kind::Key,
                    format!("{key} is not a key of {}: give ({wanted})", table_sql.table),
                ));
            }
            let largest = if only_cacheable { max_row_size(&table_sql) } else { i64::MAX };
            let arrays: Vec<_> = (0..select.terms.len())
                .map(|at| param::array(keys.iter().map(|key| key[at].as_str())))
                .collect();
            let mut params: Vec<(&(dyn ToSql + Sync), Type)> = vec![(&largest, Type::INT8)];
            params.extend(arrays.iter().map(|array| array as _).zip(select.arrays.iter().cloned()));
            let sql = if keys.len() == 1 { &select.sql.one } else { &select.sql.many };
            let asked_at = Instant::now();
            let answer = counted(&self.queries, self.database.pool.query(sql, &params, &[]).await);
            read_answer(
                &table_sql,
                asked_at,
                answer.map_err(|error| explain_key_error(error, &table_sql, keys))?,
            )
        })
        .await
    }

    pub async fn write_list(&self, list: &List) -> Result<(Arc<TableSql>, ListSql)> {
        if let Some(table_sql) = self.table_sql.load_full()
            && let Ok(written) = table_sql.lists.write(list)
        {
            return Ok((table_sql, written));
        }
        // The column that it lacks may have been added since.
        let write = |table_sql: Arc<TableSql>| async move {
            table_sql.lists.write(list).map(|written| Some((table_sql, written)))
        };
        Box::pin(self.with_current_sql(write)).await
    }

    /// Runs `query`, and builds the SQL again for as long as it answers `None`, which means out of date.
    pub async fn with_current_sql<T, F>(&self, query: impl Fn(Arc<TableSql>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        let began = Instant::now();
        self.retry_while_locked(|| async {
            let mut table_sql = match self.table_sql.load_full() {
                Some(table_sql) => table_sql,
                None => self.table_sql_since(None).await?,
            };
            for _ in 0..MOST_PLANS {
                match query(table_sql.clone()).await {
                    Ok(Some(answer)) => return Ok(answer),
                    Err(error) if !may_be_outdated(&table_sql, began, &error) => return Err(error),
                    _ => table_sql = self.table_sql_since(Some(table_sql.built)).await?,
                }
            }
            Err(Error::postgres(format!("{} kept changing while it was read: try again", self.typed)))
        })
        .await
    }
}

/// Counts a query, unless it never got as far as the table.
pub(crate) fn counted<T>(queries: &AtomicU64, answer: Result<T>) -> Result<T> {
    if !answer.as_ref().is_err_and(|error| error.kind == Kind::Overloaded || error.has_code(LOCKED)) {
        queries.fetch_add(1, Relaxed);
    }
    answer
}

fn max_row_size(table_sql: &TableSql) -> i64 {
    let limit = table_sql.cached_table.as_ref().map(|cached_table| cached_table.settings.max_row_size);
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(i64::MAX)
}

/// Whether newer SQL might not have met this error.
fn may_be_outdated(table_sql: &TableSql, read_began: Instant, error: &Error) -> bool {
    if error.has_code("42501") || error.kind == Kind::Key {
        table_sql.built + YOUNG < read_began
    } else {
        // A missing table, column, operator or lookup. A parameter's type that was dropped is an internal error.
        (error.is_in_class("42") || error.has_code("XX000") || error.kind == Kind::Table)
            && table_sql.built < read_began
    }
}

/// `None` if the SQL is out of date, in which case no row may be passed on.
fn read_answer(table_sql: &Arc<TableSql>, asked_at: Instant, answer: Vec<Row>) -> Result<Option<Selection>> {
    let Some(first) = answer.first() else { return Ok(None) };
    let context = first.try_get::<_, Option<Vec<_>>>(4)?.unwrap_or_default();
    let Some(marker) = table_sql.marker_if_current(&context) else { return Ok(None) };
    let mut rows = Vec::with_capacity(answer.len());
    for (number, row) in (1..).zip(answer) {
        if row.try_get::<_, i64>(0)? != number {
            return Err(Error::postgres("Postgres gave rows in another order than their keys were asked in"));
        }
        let json = row.try_get::<_, Option<String>>(1)?.map(String::into_bytes);
        rows.push(Selected { json, key: row.try_get(2)?, relation: row.try_get(3)? });
    }
    Ok(Some(Selection { table_sql: table_sql.clone(), asked_at, marker, rows }))
}
