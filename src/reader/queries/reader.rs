//! Reads of an application's own `SELECT`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::time::Instant;
use tokio_postgres::types::{ToSql, Type};

use super::parameters::Parameters;
use super::runner::{Call, Runner, Sql};
use super::trip::{Ran, Trip};
use crate::error::{Error, Kind, Result, excerpt};
use crate::postgres::application::Guard;
use crate::postgres::param::Text;
use crate::postgres::session::Params;
use crate::postgres::source::counted;
use crate::reader::consistency::Consistency;
use crate::reader::decode::json_array;
use crate::reader::outcome::Outcome;
use crate::reader::single_flight::Loaded;
use crate::reader::stats::{Counters, TableStats, read_span};

/// The SQLSTATE of a write, or a lock on rows, in a read-only transaction.
const READ_ONLY: &str = "25006";
/// Of an error's text, between its quotes.
const MOST_PIECES: usize = 9;

pub(crate) struct QueryReader {
    runner: Arc<Runner>,
    counters: Counters,
    queries: Arc<AtomicU64>,
}

impl QueryReader {
    pub(in crate::reader) fn new(runner: Arc<Runner>) -> Self {
        Self { runner, counters: Counters::default(), queries: Arc::default() }
    }

    pub(in crate::reader) fn add_stats(&self, stats: &mut TableStats) {
        self.counters.add_to(stats, &self.queries);
    }

    /// `decode` is given an array of objects.
    pub async fn read<T, E>(
        &self,
        sql: &str,
        parameters: &Parameters,
        consistency: &Consistency,
        decode: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<(Result<T, E>, Outcome)> {
        let (began, sql, key) = (Instant::now(), self.runner.sql(sql), parameters.json().as_bytes());
        let call = Call { sql: &sql, key, parameters, consistency, began, is_harmless: false };
        let load = |trip| load(trip, sql.clone(), parameters.clone(), self.queries.clone());
        self.counters.count(read_span!("walcache.query"), began, self.runner.read(call, decode, load)).await
    }
}

async fn load(trip: Trip, sql: Arc<Sql>, parameters: Parameters, queries: Arc<AtomicU64>) -> Result<Loaded> {
    if sql.text.contains('\0') {
        return Err(Error::new(Kind::Query, "the statement holds a NUL character: remove it"));
    }
    let statement = sql.text.trim_end_matches(|last: char| last == ';' || last.is_whitespace());
    // The line break ends any comment at the statement's end.
    let as_json = format!(
        "WITH query AS ({statement}\n) SELECT pg_catalog.row_to_json(query.*)::pg_catalog.text FROM query"
    );
    let texts: Vec<_> = parameters.texts()?.iter().map(|text| text.as_ref().map(Text)).collect();
    let params: Vec<_> = texts.iter().map(|text| (text as &(dyn ToSql + Sync), Type::UNKNOWN)).collect();

    let ran = counted(&queries, run(&trip, &sql, &as_json, &params).await).map_err(blame)?;
    let rows: Vec<&str> = ran.rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?;
    Ok(trip.finish(&ran, json_array(&rows)))
}

async fn run(trip: &Trip, sql: &Sql, as_json: &str, params: Params<'_>) -> Result<Ran> {
    let mut refusal = None;
    if !sql.locks_rows.load(Relaxed) {
        let guard = if trip.is_harmless { Guard::None } else { Guard::RolledBack };
        let patience = trip.servers.database.pool.lock_patience;
        match sql.gate.pass("a table of the query", patience, || trip.run(as_json, params, guard)).await {
            Err(error) if error.has_code(READ_ONLY) => refusal = Some(error),
            answer => return answer,
        }
    }
    // It passes no gate, since one that says `NOWAIT` must not be tried again.
    let answer = trip.run(as_json, params, Guard::MayLockRows).await;
    sql.locks_rows.store(answer.is_ok(), Relaxed);
    // A cursor refuses a `WITH` that writes, in words that would only puzzle.
    answer.map_err(|error| refusal.filter(|_| error.has_code("0A000")).unwrap_or(error))
}

fn blame(mut error: Error) -> Error {
    // With the two errors that other statements give inside `WITH`.
    let may_write = [READ_ONLY, "0A000", "42601"].iter().any(|code| error.has_code(code));
    // Bad data, several rows where one was expected, a wrong name, or the wrong number of parameters.
    let is_wrong = ["22", "21", "42"].iter().any(|class| error.is_in_class(class)) || error.has_code("08P01");
    if (may_write || is_wrong) && !error.has_code("42501") {
        error.kind = Kind::Query;
    }
    error.reword(|cause| {
        // Postgres quotes a whole value.
        let cause = cause.split('"').map(excerpt).take(MOST_PIECES).collect::<Vec<_>>().join("\"");
        if may_write { format!("{cause} (a query must be one SELECT that writes nothing)") } else { cause }
    })
}
