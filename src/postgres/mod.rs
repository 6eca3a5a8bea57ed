//! Talking to Postgres: connections, the catalog, the manifest, and the queries that read rows.

pub(crate) mod application;
pub(crate) mod catalog;
pub(crate) mod connect;
pub(crate) mod known_columns;
pub(crate) mod latency;
pub(crate) mod list;
pub(crate) mod lock_gate;
pub(crate) mod manifest;
pub(crate) mod param;
pub(crate) mod pool;
pub(crate) mod read_errors;
mod select;
pub(crate) mod session;
pub(crate) mod snapshot;
pub(crate) mod source;
pub(crate) mod table_sql;

/// The settings under which Postgres spells a value, for the stream and the fill alike.
pub(crate) const OUTPUT_SETTINGS: [(&str, &str); 7] = [
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO,MDY"),
    ("IntervalStyle", "postgres"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "1"),
    ("lc_monetary", "C"),
    ("search_path", "pg_catalog"),
];

/// Puts the name of walcache's schema into a statement from `sql/`.
pub(crate) fn in_schema(sql: &str, schema: &str) -> String {
    sql.replace("{schema}", &crate::protocol::name::quote(schema))
}
