//! What a statement's text gives away. Words are looked for everywhere, even in strings and comments,
//! since a false alarm only sends the statement to Postgres.

use crate::reader::route::Route;

/// Postgres reads these as a moment that depends on when it is asked.
const RELATIVE_TIMES: [&str; 4] = ["now", "today", "tomorrow", "yesterday"];
const VOLATILE_KEYWORDS: [&str; 8] = [
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "session_user",
    "system_user",
    "tablesample",
];
/// The starts of the names of functions that give more than their arguments and tables decide.
const VOLATILE_FUNCTIONS: [&str; 31] = [
    "array_sample",
    "array_shuffle",
    "clock_timestamp",
    "col_description",
    "current_",
    "currval",
    "dblink",
    "enum_",
    "gen_random_",
    "gen_salt",
    "has_",
    "inet_client_",
    "inet_server_",
    "lastval",
    "lo_",
    "mxid_age",
    "normal_rand",
    "obj_description",
    "pg_",
    "pgp_",
    "random",
    "row_security_active",
    "set_config",
    "setseed",
    "statement_timestamp",
    "timeofday",
    "to_reg",
    "transaction_timestamp",
    "txid_",
    "uuid_generate_",
    "uuidv",
];
const VOLATILE_WHOLE_NAMES: [&str; 2] = ["age", "version"];

/// Why the statement can never be cached, if its text shows that.
pub(super) fn uncacheable_reason(sql: &str) -> Option<Route> {
    let sql = sql.to_ascii_lowercase();
    let locks = words(&sql).zip(words(&sql).skip(1)).any(|((first, _), (second, _))| {
        first == "for" && ["update", "share", "no", "key"].contains(&second)
    });
    let is_volatile = |(word, rest): (&str, &str)| {
        let rest = rest.trim_start_matches('"').trim_start();
        let is_called = ["(", "/*", "--"].iter().any(|start| rest.starts_with(start));
        let is_listed = || {
            VOLATILE_WHOLE_NAMES.contains(&word)
                || VOLATILE_FUNCTIONS.iter().any(|start| word.starts_with(start))
        };
        RELATIVE_TIMES.contains(&word) || VOLATILE_KEYWORDS.contains(&word) || is_called && is_listed()
    };
    if locks { Some(Route::Locking) } else { words(&sql).any(is_volatile).then_some(Route::Volatile) }
}

/// Whether a parameter could mean a moment such as `now`, on its own or in a range or an array.
pub(super) fn names_relative_time(parameter: &str) -> bool {
    let mut words = parameter.split(|character: char| !character.is_ascii_alphabetic());
    words.any(|word| RELATIVE_TIMES.iter().any(|time| time.eq_ignore_ascii_case(word)))
}

/// Each word, with the text that follows it.
fn words(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    let in_word = |character: char| character.is_alphanumeric() || character == '_';
    std::iter::from_fn(move || {
        let from_word = &text[text.find(in_word)?..];
        let (word, rest) =
            from_word.split_at(from_word.find(|next| !in_word(next)).unwrap_or(from_word.len()));
        text = rest;
        Some((word, rest))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_and_its_like_are_found_however_they_are_written() {
        for expression in [
            "NOW()",
            "pg_catalog.\"random\" ()",
            "Current_Date",
            "'today'::date",
            "$$yesterday$$",
            "age(born)",
            "current_setting('app.tenant')",
            "random/**/()",
            "pg_backend_pid()",
        ] {
            assert_eq!(
                uncacheable_reason(&format!("select {expression} from t")),
                Some(Route::Volatile),
                "{expression}"
            );
        }
    }

    #[test]
    fn columns_with_such_names_are_not() {
        let sql =
            "select age, version, random_seed, known, has_paid, pg_catalog.count(*), ž from t where key = $1";
        assert_eq!(uncacheable_reason(sql), None);
    }

    #[test]
    fn every_locking_clause_is_found() {
        for clause in ["for update", "FOR\nSHARE", "for no key update", "for key share of t nowait"] {
            assert_eq!(
                uncacheable_reason(&format!("select now() from t {clause}")),
                Some(Route::Locking),
                "{clause}"
            );
        }
        assert_eq!(uncacheable_reason("select substring(v from 1 for 2) from t"), None);
    }

    #[test]
    fn a_parameter_can_name_the_clock() {
        assert!(["now", " Today 10:00", "[yesterday,)", "{\"now\"}"].into_iter().all(names_relative_time));
        assert!(!["snow", "2026-01-01", ""].into_iter().any(names_relative_time));
    }
}
