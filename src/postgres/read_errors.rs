//! Rewords what Postgres says of a read, so that it names the cause and the fix and quotes no long value.

use super::table_sql::TableSql;
use crate::error::{Error, Kind, excerpt};
use crate::protocol::key::Parts;
use crate::protocol::list::List;

/// The class of SQLSTATEs for a value that its type cannot hold.
const BAD_VALUE: &str = "22";
/// The SQLSTATE for a missing function or operator.
const NO_OPERATOR: &str = "42883";

pub(super) fn shown(key: &Parts) -> String {
    excerpt(&format!("{key:?}"))
}

pub(super) fn explain_key_error(error: Error, table_sql: &TableSql, keys: &[&Parts]) -> Error {
    if !error.is_in_class(BAD_VALUE) {
        return advise_grant(error);
    }
    let quoted = |key: &&&Parts| key.iter().any(|part| error.message.contains(&format!("\"{part}\"")));
    let culprit =
        keys.iter().find(quoted).or(keys.iter().find(|key| key.iter().any(|part| part.contains('\0'))));
    let shown = match (culprit, keys) {
        (Some(key), _) | (None, [key]) => shown(key),
        _ => format!("one of {} keys", keys.len()),
    };
    let cause = shorten(&error.message, keys.iter().copied().flatten());
    Error {
        kind: Kind::Key,
        message: format!("{shown} cannot be a key of {}: {cause}", table_sql.table),
        ..error
    }
}

pub(crate) fn explain_list_error(error: Error, table_sql: &TableSql, list: &List) -> Error {
    let (table, cause) = (&table_sql.table, shorten(&error.message, list.values()));
    if error.is_in_class(BAD_VALUE) {
        let message = format!("a value in a list of {table} does not fit its column: {cause}");
        Error { kind: Kind::Key, message, ..error }
    } else if error.has_code(NO_OPERATOR) {
        let message =
            format!("a list of {table} uses a column whose type cannot be compared ({cause}): leave it out");
        Error { kind: Kind::Table, message, ..error }
    } else {
        advise_grant(error)
    }
}

/// Cuts the long `values` that a message quotes, and the message itself if it quotes one in another form.
fn shorten<'a>(message: &str, values: impl Iterator<Item = &'a String>) -> String {
    let long = values.filter(|value| value.len() > 100);
    let cut = long.fold(message.to_owned(), |message, value| message.replace(value, &excerpt(value)));
    if cut.len() > 1000 { excerpt(&cut) } else { cut }
}

/// An extension's `=` can only be named through its schema.
fn advise_grant(error: Error) -> Error {
    match error
        .message
        .split_once("permission denied for schema ")
        .map(|(_, name)| crate::protocol::name::quote(name))
    {
        Some(schema) => error.reword(|cause| format!("{cause}: GRANT USAGE ON SCHEMA {schema} to this role")),
        None => error,
    }
}
