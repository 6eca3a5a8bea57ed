//! Says why Postgres would not let us in, and what to do about it.

use std::error::Error as _;
use std::io;

use crate::error::{Error, Kind, chain};
use crate::net::tls::ParameterNames;

pub(super) const TLS: ParameterNames = ParameterNames {
    kind: Kind::Postgres,
    roots: "`sslrootcert`",
    identity: "`sslcert` and `sslkey`",
    unchecked: "`sslmode=require` with no root certificate",
};

pub(crate) const NO_PASSWORD: &str =
    "it asks for a password; give one in the URL, in PGPASSWORD or in the password file";
pub(crate) const NO_CHANNEL_BINDING: &str =
    "it did not use channel binding, which `channel_binding` requires; that takes TLS and scram-sha-256";
pub(crate) const UNSUPPORTED_METHOD: &str =
    "it asks for an authentication method that walcache lacks; use scram-sha-256 or cert in pg_hba.conf";

/// The SQLSTATE of a refusal by pg_hba.conf, among others.
pub(super) const NOT_AUTHORISED: &str = "28000";

/// An error that the server sent before the session was ready.
pub(crate) fn explain_refusal(code: &str, message: &str) -> Error {
    let says = |words| message.contains(words);
    let fix = match code {
        // PgBouncer gives every refusal the same code.
        _ if code == "28P01" || (code == "08P01" && says("authentication failed")) => {
            Some("check the user and password in the URL, PGPASSWORD or the password file")
        }
        _ if code == "3D000" || says("no such database") => {
            Some("create the database, or correct its name in the URL")
        }
        NOT_AUTHORISED if says("pg_hba.conf") => {
            Some("allow this host, user and database in pg_hba.conf, and check `sslmode`")
        }
        NOT_AUTHORISED if says("certificate") => {
            Some("set `sslcert` and `sslkey` to this user's certificate")
        }
        NOT_AUTHORISED => Some("check the user in the URL, and that the role has LOGIN"),
        "42501" => Some("have an administrator grant that to the role"),
        "42601" | "42704" | "22023" | "55P02" => Some("correct `options` in the URL or PGOPTIONS"),
        "08P01" if says("startup parameter") => Some("a pooler answers here; connect to Postgres itself"),
        _ => None,
    };
    match fix {
        Some(fix) => Error::postgres(format!("{message}; {fix}")).definite().with_code(code),
        None => Error::postgres(message).with_code(code),
    }
}

pub(super) fn explain(error: &tokio_postgres::Error) -> Error {
    if let Some(db) = error.as_db_error() {
        return explain_refusal(db.code().code(), db.message());
    }
    if let Some(io) = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()) {
        return TLS.explain(io);
    }
    // tokio-postgres tells these apart by their text alone.
    let text = chain(error);
    let known = [
        ("password missing", NO_PASSWORD),
        ("channel binding", NO_CHANNEL_BINDING),
        ("unsupported", UNSUPPORTED_METHOD),
    ];
    match known.iter().find(|(words, _)| text.contains(words)) {
        Some((_, message)) => Error::postgres(*message).definite(),
        None => Error::postgres(text),
    }
}
