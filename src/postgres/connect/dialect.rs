//! Postgres URLs as frameworks, drivers and providers spell them. `docs/url-vectors.json` has examples.

use crate::net::dialect::{Dialect, Pairs};

/// Each may be followed by `+driver`, as in SQLAlchemy.
const SCHEMES: &[&str] = &[
    "postgres",
    "postgresql",
    "postgis",
    "pgsql",
    "psql",
    "pg",
    "timescale",
    "timescalegis",
    "ecto",
    "pdo-pgsql",
    "asyncpg",
    "psycopg",
];

pub(super) const DIALECT: Dialect = Dialect {
    ignored: &[
        // Prisma
        "schema",
        "pgbouncer",
        "connection_limit",
        "pool_timeout",
        "socket_timeout",
        "statement_cache_size",
        "max_connection_lifetime",
        "max_idle_connection_lifetime",
        // node-postgres and Postgres.js
        "uselibpqcompat",
        "statement_timeout",
        "query_timeout",
        "lock_timeout",
        "idle_in_transaction_session_timeout",
        "max",
        "idle_timeout",
        "prepare",
        // dj-database-url and django-environ
        "conn_max_age",
        "conn_health_checks",
        "atomic_requests",
        "autocommit",
        "disable_server_side_cursors",
        "server_side_binding",
        // SQLAlchemy and asyncpg
        "prepared_statement_cache_size",
        "command_timeout",
        // Rails, Ecto and Doctrine
        "pool",
        "pool_size",
        "timeout",
        "checkout_timeout",
        "reaping_frequency",
        "prepared_statements",
        "advisory_locks",
        "schema_search_path",
        "encoding",
        "charset",
        "serverVersion",
        // pgx and SQLx
        "pool_max_conns",
        "pool_min_conns",
        "pool_max_conn_lifetime",
        "pool_max_conn_idle_time",
        "default_query_exec_mode",
        "search_path",
        "timezone",
        "TimeZone",
        "statement-cache-capacity",
        // JDBC
        "currentSchema",
        "prepareThreshold",
        "reWriteBatchedInserts",
        "socketTimeout",
        "stringtype",
        "tcpKeepAlive",
        // Supabase
        "supa",
        "workaround",
    ],
    renamed: &[
        ("ApplicationName", "application_name"),
        ("channelBinding", "channel_binding"),
        ("connectTimeout", "connect_timeout"),
        ("database", "dbname"),
        ("ssl-ca", "sslrootcert"),
        ("ssl-cert", "sslcert"),
        ("ssl-key", "sslkey"),
        ("ssl-mode", "sslmode"),
        ("ssl-root-cert", "sslrootcert"),
    ],
    phrases: &[
        ("ssl", &["0", "false", "disable"], Some(("sslmode", "disable"))),
        ("ssl", &["allow"], Some(("sslmode", "allow"))),
        ("ssl", &["prefer"], Some(("sslmode", "prefer"))),
        ("ssl", &["1", "true", "require", "no-verify"], Some(("sslmode", "require"))),
        ("ssl", &["verify-ca"], Some(("sslmode", "verify-ca"))),
        ("ssl", &["verify-full"], Some(("sslmode", "verify-full"))),
        ("sslaccept", &["strict"], Some(("sslmode", "verify-full"))),
        ("sslaccept", &["accept_invalid_certs"], None),
        ("targetServerType", &["any", "primary", "master"], None),
    ],
    strictness: &["disable", "allow", "prefer", "no-verify", "require", "verify-ca", "verify-full"],
};

/// What follows `://`, if the text is a Postgres URL.
pub(super) fn after_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.strip_prefix("jdbc:").unwrap_or(text).split_once("://")?;
    let (name, driver) = scheme.split_once('+').unwrap_or((scheme, ""));
    let is_known = SCHEMES.iter().any(|known| known.eq_ignore_ascii_case(name));
    (is_known && driver.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')).then_some(rest)
}

/// A URL's parameters under libpq's names.
pub(super) fn translate(mut given: Pairs) -> Result<Pairs, String> {
    let has = |wanted: &str| given.iter().any(|(name, _)| name == wanted);
    // To Prisma, which alone has `sslaccept`, `sslcert` is the authority's certificate.
    let cert_is_root = has("sslaccept") && !has("sslkey") && !has("sslrootcert");
    let is_strict =
        given.iter().any(|(name, value)| name == "sslaccept" && value.eq_ignore_ascii_case("strict"));
    for (name, value) in &mut given {
        match (name.as_str(), value.as_str()) {
            // libpq knows this one, and lets the later of it and `sslmode` win.
            ("ssl", "true") => (*name, *value) = ("sslmode".into(), "require".into()),
            ("sslcert", _) if cert_is_root => *name = "sslrootcert".into(),
            _ => {}
        }
    }
    let mut own = DIALECT.translate(given)?;
    if is_strict && own.iter().all(|(name, _)| name != "sslrootcert") {
        own.push(("sslrootcert".into(), "system".into()));
    }
    Ok(own)
}
