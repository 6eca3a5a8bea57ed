//! A progress bar, which shows only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio_postgres::types::Type;

use crate::error::Result;
use crate::postgres::session::{Query, Session};
use crate::protocol::cached_table::CachedTable;

/// Its length is `rows`, or else the planner's estimate.
pub(super) async fn bar(
    session: &Session,
    cached_table: &CachedTable,
    rows: Option<u64>,
) -> Result<ProgressBar> {
    let members: Vec<_> = cached_table.entry.definition.shape.members.keys().collect();
    let sql = "SELECT coalesce(sum(greatest(reltuples, 0)), 0)::bigint FROM pg_class WHERE oid = ANY ($1) AND relkind = 'r'";
    let estimate: i64 = session.value(sql, &[(&members, Type::OID_ARRAY)]).await?;
    let length = rows.unwrap_or(estimate.unsigned_abs());
    let template = if length > 0 {
        "{prefix} {wide_bar} {human_pos} of about {human_len} rows, {eta} left"
    } else {
        "{prefix} {human_pos} rows"
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    Ok(ProgressBar::new(length)
        .with_style(style)
        .with_prefix(cached_table.label.clone())
        .with_finish(ProgressFinish::AndClear))
}

/// Starts the bar again, for another pass over about this many rows.
pub(super) fn restart(bar: &ProgressBar, prefix: &str, rows: u64) {
    bar.set_length(rows);
    bar.reset();
    bar.set_prefix(prefix.to_owned());
}
