//! The crate's internal error: whose fault it is, and a message with the cause and the fix.

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Decides what is retried, and a command's exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Wrong usage or configuration.
    Usage,
    /// A table is missing or cannot be read by key.
    Table,
    /// A key cannot be a value of its column.
    Key,
    /// An application's own statement, or a parameter of it, is at fault.
    Query,
    /// Too many queries are waiting for Postgres.
    Overloaded,
    Postgres,
    Redis,
    /// This machine: a file, a port, a terminal.
    Local,
}

/// The message never holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    pub kind: Kind,
    /// Postgres's SQLSTATE, the first word of Redis's error reply, or a tag of our own.
    pub code: Option<String>,
    /// Trying again will not help until a person acts.
    pub definite: bool,
    /// Postgres sent it in place of the next replication message.
    pub in_stream: bool,
    pub message: String,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            code: None,
            definite: matches!(kind, Kind::Usage | Kind::Table | Kind::Key | Kind::Local),
            in_stream: false,
            message: message.into(),
        }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message)
    }

    pub fn postgres(message: impl Into<String>) -> Self {
        Self::new(Kind::Postgres, message)
    }

    pub fn redis(message: impl Into<String>) -> Self {
        Self::new(Kind::Redis, message)
    }

    pub fn definite(mut self) -> Self {
        self.definite = true;
        self
    }

    pub fn with_code(mut self, code: impl Into<String>) -> Self {
        self.code = Some(code.into());
        self
    }

    /// The message, unless it may quote a key.
    pub fn loggable(&self) -> &str {
        if self.kind == Kind::Key { "a key no longer fits its column" } else { &self.message }
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// Whether the SQLSTATE starts with these two characters.
    pub fn is_in_class(&self, class: &str) -> bool {
        self.code.as_ref().is_some_and(|code| code.starts_with(class))
    }

    /// Rewrites the message and keeps the rest.
    pub fn reword(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        self.message = reword(&self.message);
        self
    }
}

/// The start of a text that may be long, for a message to quote.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// An error with its sources, which the client crates leave out of their own text.
pub(crate) fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            // The detail is left out because it can quote a row.
            Some(db) => Self::postgres(format!("Postgres: {}", db.message())).with_code(db.code().code()),
            None => Self::postgres(format!("Postgres: {}", chain(&error))),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(Kind::Local, error.to_string())
    }
}
