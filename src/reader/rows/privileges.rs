//! Whether the reader's role may see what the cache holds of a table.
//!
//! Postgres is asked once for each catalog epoch, after the fresh key that names it was read. A later `REVOKE` or
//! policy starts another epoch.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_postgres::types::Type;

use crate::error::Result;
use crate::postgres::pool::Pool;
use crate::postgres::session::Query;
use crate::protocol::cached_table::CachedTable;
use crate::reader::route::Route;

const MAY_SELECT: &str = "SELECT EXISTS (SELECT FROM pg_class c WHERE c.oid = $1 \
    AND has_schema_privilege(c.relnamespace, 'USAGE') AND NOT row_security_active(c.oid) \
    AND true = ALL (SELECT has_column_privilege(c.oid, number, 'SELECT') FROM unnest($2) number))";

#[derive(Default)]
pub(in crate::reader) struct Privileges {
    /// The newest two, since the buckets of a Cluster do not change their epoch at one instant.
    answers: ArcSwap<Vec<Answer>>,
    /// Held while Postgres is asked. It keeps the time of the last failure, for those who queued behind it.
    asking: Mutex<Option<Instant>>,
}

#[derive(Clone)]
struct Answer {
    /// Of the table's entry, which says which columns are cached.
    version: i64,
    catalog: String,
    outcome: Result<(), Route>,
}

impl Privileges {
    pub async fn check(&self, pool: &Pool, table: &CachedTable, catalog: &str) -> Result<(), Route> {
        match self.known(table, catalog) {
            Some(outcome) => outcome,
            None => self.ask(pool, table, catalog).boxed().await,
        }
    }

    fn known(&self, table: &CachedTable, catalog: &str) -> Option<Result<(), Route>> {
        let fits = |answer: &&Answer| answer.version == table.entry.version && answer.catalog == catalog;
        self.answers.load().iter().find(fits).map(|answer| answer.outcome)
    }

    async fn ask(&self, pool: &Pool, table: &CachedTable, catalog: &str) -> Result<(), Route> {
        let queued_at = Instant::now();
        let mut failed_at = self.asking.lock().await;
        if let Some(outcome) = self.known(table, catalog) {
            return outcome;
        } else if *failed_at > Some(queued_at) {
            return Err(Route::NotFresh);
        }
        let Ok(may_select) = may_select(pool, table).await else {
            *failed_at = Some(Instant::now());
            return Err(Route::NotFresh);
        };
        let outcome = if may_select { Ok(()) } else { Err(Route::Restricted) };
        let mut answers = vec![Answer { version: table.entry.version, catalog: catalog.to_owned(), outcome }];
        answers.extend(self.answers.load().first().cloned());
        self.answers.store(Arc::new(answers));
        outcome
    }
}

async fn may_select(pool: &Pool, table: &CachedTable) -> Result<bool> {
    let shape = &table.entry.definition.shape;
    let needed =
        shape.columns.iter().filter(|column| column.cached || shape.primary_key.contains(&column.name));
    let numbers: Vec<_> = needed.map(|column| column.number).collect();
    pool.value(MAY_SELECT, &[(&shape.oid, Type::OID), (&numbers, Type::INT2_ARRAY)]).await
}
