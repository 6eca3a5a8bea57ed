//! Finds the tables that the configuration names by a pattern for their schema.

use tokio_postgres::types::Type;

use crate::config::{Config, WantedTable};
use crate::error::Result;
use crate::postgres::session::Query;
use crate::protocol::name::TableName;

/// Each with the settings of its pattern, and under its full name.
pub(crate) async fn expand(postgres: &impl Query, config: &Config) -> Result<Vec<WantedTable>> {
    let names: Vec<_> =
        config.tables.iter().flat_map(|table| &table.pattern).flat_map(|it| &it.names).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let sql = "SELECT n.nspname::text, c.relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
        WHERE c.relname = ANY ($1::name[]) AND c.relkind IN ('r', 'p') \
        AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', $2) ORDER BY 1, 2";
    let mut found = Vec::new();
    for row in postgres.rows(sql, &[(&names, Type::TEXT_ARRAY), (&config.schema, Type::TEXT)]).await? {
        let table = TableName { schema: row.try_get(0)?, name: row.try_get(1)? };
        found.extend(config.patterns_for(&table).map(|pattern| pattern.for_table(&table)));
    }
    Ok(found)
}
