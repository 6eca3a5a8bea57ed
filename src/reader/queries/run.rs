//! Runs an application's statement, and learns from its locks which tables it read.
//!
//! Postgres holds a lock on each relation that a statement has read until the transaction ends. So the locks
//! name even those behind a view or in a function, which no reading of the text could.

use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use crate::error::{Error, Kind, Result, excerpt};
use crate::postgres::param::Text;
use crate::postgres::source::Database;
use crate::reader::boot_marker::BootMarker;
use crate::reader::decode::json_array;

const LOCKS: &str = include_str!("../../../sql/statement_locks.sql");
/// The pool's own settings suit walcache's statements. An application's expects those of its role.
const SETTINGS: &str =
    "SET LOCAL search_path TO DEFAULT; SET LOCAL row_security = on; SET LOCAL plan_cache_mode = auto";
/// Of an error's text, between its quotes.
const MOST_PIECES: usize = 9;
const ONLY_SELECT: &str = "a query must be one SELECT that writes nothing";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Plans the statement for its locks, and reads no row.
    Plan,
    Read,
    /// Reads, and asks for the locks too.
    Review,
    /// Reads, and asks for the locks and the boot marker.
    Store,
    /// Reads with a locking clause, which a read-only transaction refuses.
    Lock,
}

pub(super) struct Outcome {
    /// An array of objects.
    pub json: Vec<u8>,
    pub asked_at: Instant,
    pub inspection: Option<Inspection>,
}

pub(super) struct Inspection {
    pub role: String,
    pub search_path: String,
    /// By OID, without indexes.
    pub relations: Vec<u32>,
    pub marker: Option<String>,
    wrote: bool,
}

pub(super) async fn run(
    database: &Database,
    sql: &str,
    parameters: &[Option<String>],
    purpose: Purpose,
) -> Result<Outcome> {
    if sql.contains('\0') {
        return Err(Error::new(Kind::Query, "the statement holds a NUL character: remove it"));
    }
    let statement = sql.trim_end_matches(|last: char| last == ';' || last.is_whitespace());
    let limit = if purpose == Purpose::Plan { " LIMIT 0" } else { "" };
    // The line break ends any comment at the statement's end.
    let as_json = format!(
        "WITH query AS ({statement}\n) SELECT pg_catalog.row_to_json(query.*)::text FROM query{limit}"
    );
    let texts: Vec<_> = parameters.iter().map(|text| text.as_ref().map(Text)).collect();
    let parameters: Vec<_> = texts.iter().map(|text| (text as &(dyn ToSql + Sync), Type::UNKNOWN)).collect();
    // After the locks, or it would be among them.
    let marker = database.schema.as_deref().filter(|_| purpose == Purpose::Store).map(BootMarker::sql);
    let then: Vec<_> =
        (purpose != Purpose::Read).then_some(LOCKS).into_iter().chain(marker.as_deref()).collect();
    let access = if purpose == Purpose::Lock { "; SET TRANSACTION READ WRITE" } else { "" };

    let asked_at = Instant::now();
    let answers =
        database.pool.query_then(&format!("{SETTINGS}{access}"), &as_json, &parameters, &then).await;
    let (rows, after) = answers.map_err(blame)?;
    let inspection = inspection(&after)?;
    if inspection.as_ref().is_some_and(|inspection| inspection.wrote) {
        return Err(Error::new(
            Kind::Query,
            format!("the statement wrote, and was rolled back: {ONLY_SELECT}"),
        ));
    }
    let rows: Vec<&str> = rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?;
    Ok(Outcome { json: json_array(&rows), asked_at, inspection })
}

fn inspection(answers: &[Row]) -> Result<Option<Inspection>> {
    let Some(locks) = answers.first() else { return Ok(None) };
    Ok(Some(Inspection {
        role: locks.try_get(0)?,
        search_path: locks.try_get(1)?,
        relations: locks.try_get(2)?,
        wrote: locks.try_get(3)?,
        marker: answers.get(1).map(|row| row.try_get(0)).transpose()?.flatten(),
    }))
}

fn blame(mut error: Error) -> Error {
    // A write in a read-only transaction, and the two errors that other statements give inside `WITH`.
    let may_write = ["25006", "0A000", "42601"].iter().any(|code| error.has_code(code));
    // Bad data, several rows where one was expected, a wrong name, or the wrong number of parameters.
    let is_wrong = ["22", "21", "42"].iter().any(|class| error.is_in_class(class)) || error.has_code("08P01");
    if (may_write || is_wrong) && !error.has_code("42501") {
        error.kind = Kind::Query;
    }
    error.reword(|cause| {
        // Postgres quotes a whole value.
        let cause = cause.split('"').map(excerpt).take(MOST_PIECES).collect::<Vec<_>>().join("\"");
        if may_write { format!("{cause} ({ONLY_SELECT})") } else { cause }
    })
}
