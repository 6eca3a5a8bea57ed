use std::ops::Deref;

use crate::error::{self as internal, Kind};

/// Why a call failed. Trouble with Redis is never one of these: the read goes to Postgres instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL or a setting cannot be used.
    #[error("{0}")]
    Config(String),
    /// The table, lookup or list's column does not exist, or the table cannot be read by key.
    #[error("{0}")]
    Table(String),
    /// The key has the wrong number of parts, or a part or a list's value does not fit its column.
    #[error("{0}")]
    Key(String),
    /// The statement is not one `SELECT` that Postgres accepts, or it writes, or a parameter does not fit.
    #[error("{0}")]
    Query(Cause),
    /// The text is not a token. Read without one, or take a new one.
    #[error("this is not a walcache token: take one with Cache::token or SELECT walcache.token()")]
    Token,
    /// The row, as Postgres has it now, does not fit your type.
    #[error("a row of {table} does not fit the type it is read into, at column {column:?}: {message}")]
    #[non_exhaustive]
    Decode {
        /// The table, as keys spell it, or `a query`.
        table: String,
        /// The column, or nothing if the row as a whole does not fit.
        column: String,
        /// What your type expected there.
        message: String,
    },
    /// The read waited too long for its turn at Postgres, and made no query.
    #[error("too many reads are waiting for Postgres: shed load, or raise pool_size or queue_timeout")]
    Overloaded,
    /// Postgres could not be reached, or refused the query.
    #[error("{0}")]
    Postgres(Cause),
}

impl Error {
    /// The five characters with which Postgres refused, such as `42501`, if the refusal was its own.
    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Self::Query(cause) | Self::Postgres(cause) => cause.sqlstate.as_deref(),
            _ => None,
        }
    }
}

/// The message of an error that may have an [`Error::sqlstate`]. It dereferences to its text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Cause {
    message: String,
    sqlstate: Option<String>,
}

impl Deref for Cause {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

impl From<String> for Cause {
    fn from(message: String) -> Self {
        Self { message, sqlstate: None }
    }
}

impl From<internal::Error> for Error {
    fn from(error: internal::Error) -> Self {
        match error.kind {
            Kind::Usage | Kind::Local | Kind::Redis => Self::Config(error.message),
            Kind::Table => Self::Table(error.message),
            Kind::Key => Self::Key(error.message),
            Kind::Query => Self::Query(Cause { message: error.message, sqlstate: error.code }),
            Kind::Overloaded => Self::Overloaded,
            Kind::Postgres => Self::Postgres(Cause { message: error.message, sqlstate: error.code }),
        }
    }
}
