//! The numbered steps that build walcache's schema.
//!
//! A step must be safe to run twice, and must leave the schema usable by every earlier version, which may still
//! be running or be rolled back to. So it adds columns rather than tables: an earlier `teardown` would leave a
//! new table behind. The daemon's role may not be allowed to apply a step, so rows must be cached
//! without it.

use tokio_postgres::types::Type;

use crate::error::Result;
use crate::postgres::in_schema;
use crate::postgres::session::{Query, Session};

const STEPS: [&str; 3] = [
    include_str!("../../sql/migrations/1-install.sql"),
    include_str!("../../sql/migrations/2-waiting.sql"),
    concat!(
        include_str!("../../sql/migrations/3-statements.sql"),
        include_str!("../../sql/migrations/3-read-set.sql")
    ),
];
pub(crate) const LATEST: usize = STEPS.len();
/// From this version on the manifest has its list of waiting tables.
pub(crate) const WAITING: usize = 2;

/// How many steps have been applied. A later walcache may have applied more than [`LATEST`].
pub(crate) async fn version(session: &Session, schema: &str) -> Result<usize> {
    let sql = include_str!("../../sql/schema_version.sql");
    Ok(session.value::<i32>(sql, &[(&schema, Type::TEXT)]).await?.max(0) as usize)
}

/// The SQL that takes the schema from `version` to the latest. It must run as one transaction.
pub(crate) fn script(schema: &str, version: usize) -> String {
    if version >= LATEST {
        return String::new();
    }
    let steps = STEPS[version..].join("\n");
    in_schema(
        &format!("{steps}\nCOMMENT ON TABLE {{schema}}.manifest IS 'walcache schema {LATEST}';\n"),
        schema,
    )
}

/// What to tell a person about a schema that is installed but behind.
pub(crate) fn advice(version: usize) -> Option<String> {
    (1..LATEST).contains(&version).then(|| {
        format!(
            "the schema is at version {version} of {LATEST}, so no list or query is cached: run \
             `walcache setup`, or have the schema's owner run the output of `walcache setup --print`"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_missing_steps_are_run_and_a_later_schema_is_left_alone() {
        assert!(script("w", 0).contains("CREATE SCHEMA") && script("w", 0).contains("ADD COLUMN"));
        assert!(
            !script("w", 1).contains("CREATE SCHEMA")
                && script("w", 1).contains(&format!("walcache schema {LATEST}"))
        );
        assert_eq!([script("w", LATEST), script("w", LATEST + 1)], ["", ""]);
    }
}
