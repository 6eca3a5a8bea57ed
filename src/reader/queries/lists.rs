//! Reads of lists, each as the statement that its table's columns give.
//!
//! A miss also asks whether those are still the table's columns, and stores nothing if not. A change to them starts
//! a new catalog epoch, so a hit need not ask.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_postgres::types::ToSql;

use super::runner::{Call, Runner};
use super::trip::{Ran, Trip};
use crate::error::Result;
use crate::postgres::application::Guard;
use crate::postgres::list::ListSql;
use crate::postgres::param::Text;
use crate::postgres::read_errors::explain_list_error;
use crate::postgres::source::counted;
use crate::postgres::table_sql::TableSql;
use crate::protocol::list::List;
use crate::reader::consistency::Consistency;
use crate::reader::decode::json_array;
use crate::reader::outcome::Outcome;
use crate::reader::single_flight::Loaded;
use crate::reader::statements::{Parameter, Parameters, Value};
use crate::reader::stats::{Counters, read_span};
use crate::reader::table_source::TableSource;

pub(crate) struct ListReader {
    pub(in crate::reader) table: Arc<TableSource>,
    pub(in crate::reader) counters: Counters,
    runner: Arc<Runner>,
}

impl ListReader {
    pub(in crate::reader) fn new(table: Arc<TableSource>, runner: Arc<Runner>) -> Self {
        Self { table, counters: Counters::default(), runner }
    }

    /// `decode` is given an array of rows.
    pub async fn read<T, E>(
        &self,
        list: &List,
        consistency: &Consistency,
        decode: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<(Result<T, E>, Outcome)> {
        let began = Instant::now();
        let reading = async {
            let (table_sql, written) = self.table.source.write_list(list).await?;
            // The revision keeps the entries of a list apart from those of a query with the same text.
            let revision = table_sql.cached_table.as_ref().map(|table| &table.entry.revision);
            let values: Vec<_> = written.values.iter().map(|(text, kind)| (text, kind.oid())).collect();
            let key =
                [b"list".as_slice(), &serde_json::to_vec(&(revision, values)).unwrap_or_default()].concat();
            let sql = self.runner.sql(&written.sql);
            let call =
                Call { sql: &sql, key: &key, parameters: &written, consistency, began, is_harmless: true };
            let load = |trip| load(trip, self.table.clone(), table_sql.clone(), list.clone());
            self.runner.read(call, decode, load).await
        };
        self.counters.count(read_span!("walcache.list", table = self.table.label()), began, reading).await
    }
}

impl Parameters for ListSql {
    fn get(&self, index: usize) -> Option<Parameter<'_>> {
        let (text, kind) = self.values.get(index)?;
        Some(Parameter { type_oid: kind.oid(), value: Value::Text(text.into()) })
    }
}

async fn load(trip: Trip, table: Arc<TableSource>, looked_up: Arc<TableSql>, list: List) -> Result<Loaded> {
    let other = trip.without_ticket();
    let (source, trips, looked_up, list) = (&table.source, [&other, &trip], &looked_up, &list);
    let answer = source.with_current_sql(|table_sql| async move {
        let is_same = Arc::ptr_eq(&table_sql, looked_up);
        let ran = counted(&source.list_queries, run(trips[usize::from(is_same)], &table_sql, list).await)?;
        let Some(row) = ran.rows.first() else { return Ok(None) };
        let json = json_array(&row.try_get::<_, Vec<&str>>(0)?);
        let is_current = table_sql.marker_if_current(&row.try_get::<_, Vec<_>>(1)?).is_some();
        Ok(is_current.then_some((ran, json)))
    });
    let (ran, json) = answer.await?;
    Ok(trip.finish(&ran, json))
}

async fn run(trip: &Trip, table_sql: &TableSql, list: &List) -> Result<Ran> {
    let written = table_sql.lists.write(list)?;
    let texts: Vec<_> = written.values.iter().map(|(text, kind)| (Text(text), kind)).collect();
    let params: Vec<_> =
        texts.iter().map(|(text, kind)| (text as &(dyn ToSql + Sync), (*kind).clone())).collect();
    let ran = trip.run(&table_sql.lists.with_context(&written.sql), &params, Guard::None).await;
    ran.map_err(|error| explain_list_error(error, table_sql, list))
}
