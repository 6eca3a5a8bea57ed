//! Other sessions' work that the daemon's own changes to Postgres must wait for.
//!
//! A restore drops walcache's objects and makes them again, and fails if the daemon has made them meanwhile.
//! A migration may be about to take the primary key from a table that the daemon would publish.

use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::types::Type;

use crate::error::{Error, Result};
use crate::postgres::session::{Query, Session};
use crate::protocol::name::TableName;

/// A script holds no lock between two of its statements, so one look could miss it.
const LOOKS: u32 = 6;
const LOOK_INTERVAL: Duration = Duration::from_millis(80);

/// Fails, naming the session, while a restore or a migration is under way. `schema` is walcache's own.
pub(crate) async fn require_no_schema_work(session: &Session, schema: &str) -> Result<()> {
    let busy = |who: &str| Error::postgres(format!("a restore or migration is under way, by {who}"));
    let mut first_count = None;
    for look in 0..LOOKS {
        if look > 0 {
            sleep(LOOK_INTERVAL).await;
        }
        let (worker, count) = schema_work(session, schema).await?;
        if let Some(worker) = worker {
            return Err(busy(&worker));
        } else if *first_count.get_or_insert(count) != count {
            return Err(busy("a session that creates or drops objects"));
        }
    }
    Ok(())
}

/// What keeps a table from being published at this moment, as the end of a sentence.
pub(crate) async fn of_table(session: &Session, schema: &str, table: &TableName) -> Result<Option<String>> {
    if let Some(holders) = lock_holders(session, table).await? {
        return Ok(Some(format!("it is locked by {holders}")));
    }
    let (worker, _) = schema_work(session, schema).await?;
    Ok(worker.map(|worker| format!("a restore or migration is under way, by {worker}")))
}

pub(crate) async fn lock_holders(session: &Session, table: &TableName) -> Result<Option<String>> {
    let params = [(&table.schema as _, Type::TEXT), (&table.name as _, Type::TEXT)];
    session.value(include_str!("../../sql/lock_holders.sql"), &params).await
}

async fn schema_work(session: &Session, schema: &str) -> Result<(Option<String>, i64)> {
    let row = session.row(include_str!("../../sql/schema_work.sql"), &[(&schema, Type::TEXT)]).await?;
    Ok((row.try_get(0)?, row.try_get(1)?))
}
