use std::fmt;
use std::str::FromStr;

use super::error::Error;
use super::route::Route;
use crate::error::{self as internal, Result};
use crate::postgres::session::Query;
use crate::postgres::source::Database;
use crate::protocol::fresh_value::FreshValue;
use crate::protocol::lsn::Lsn;
use crate::protocol::name::quote;

const LONGEST_MARKER: usize = 64;

/// Stands for the commits that had finished when it was taken. See [`Table::after`](crate::Table::after).
///
/// Its text is short, holds no secret and is safe in a cookie or a URL. It is needless once
/// `max_staleness` has passed. A forged or foreign one can only send reads to Postgres.
///
/// ```
/// let token: walcache::Token = "1-9f2c.62f1a.5-16b3748".parse()?;
/// assert_eq!(token.to_string(), "1-9f2c.62f1a.5-16b3748");
/// # Ok::<(), walcache::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    marker: String,
    position: Lsn,
    origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Given,
    /// An exact read took it for itself, so the daemon is about to reach it.
    Exact,
    /// An exact read got none.
    Missing,
}

impl Token {
    pub(crate) async fn take(database: &Database) -> Result<Self> {
        let unmarked = Self::uncovered();
        let Some(schema) = &database.schema else { return Ok(unmarked) };
        match database.pool.value::<String>(&format!("SELECT {}.token()", quote(schema)), &[]).await {
            Ok(text) => text.parse().map_err(|_| {
                internal::Error::postgres("Postgres gave a token of a later format: upgrade walcache")
            }),
            Err(error) if error.has_code("3F000") || error.has_code("42883") => Ok(unmarked),
            Err(error) => Err(error),
        }
    }

    /// No fresh key has this marker, so every read goes to Postgres.
    fn uncovered() -> Self {
        Self { marker: "0".to_owned(), position: Lsn(0), origin: Origin::Given }
    }

    pub(super) fn exact(marker: &str, position: Lsn) -> Self {
        Self { marker: marker.to_owned(), position, origin: Origin::Exact }
    }

    pub(super) fn missing() -> Self {
        Self { origin: Origin::Missing, ..Self::uncovered() }
    }

    pub(super) fn marker(&self) -> &str {
        &self.marker
    }

    pub(super) fn is_worth_a_wait(&self, fresh: &FreshValue<'_>) -> bool {
        self.origin == Origin::Exact && self.marker == fresh.marker
    }

    /// How to count a read whose token is not covered.
    pub(super) fn shortfall(&self) -> Route {
        if self.origin == Origin::Missing { Route::NoToken } else { Route::Token }
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        other.is_covered_at(&self.marker, self.position)
    }

    /// Stands for the commits of both.
    pub(super) fn and(self, other: Self) -> Self {
        match self.marker == other.marker {
            true => Self { position: self.position.max(other.position), ..self },
            false => Self::uncovered(),
        }
    }

    pub(super) fn combine(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).reduce(Self::and)
    }

    pub(crate) fn is_covered_by(&self, fresh: &FreshValue<'_>) -> bool {
        self.is_covered_at(fresh.marker, fresh.position)
    }

    pub(crate) fn is_covered_at(&self, marker: &str, position: Lsn) -> bool {
        marker == self.marker && position >= self.position
    }
}

/// Lets [`Table::after`](crate::Table::after) borrow a token.
impl From<&Token> for Option<Token> {
    fn from(token: &Token) -> Self {
        Some(token.clone())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1-{}-{}", self.marker, self.position)
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (marker, position) =
            text.strip_prefix("1-").and_then(|rest| rest.split_once('-')).ok_or(Error::Token)?;
        let plain = marker.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'.');
        if !plain || !(1..=LONGEST_MARKER).contains(&marker.len()) {
            return Err(Error::Token);
        }
        let position = position.parse().map_err(|_| Error::Token)?;
        Ok(Self { marker: marker.to_owned(), position, origin: Origin::Given })
    }
}
