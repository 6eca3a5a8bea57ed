//! The little that the proxy knows of SQL: the statements that drivers send around reads, and command tags.

use crate::reader::statements::Statement;

/// No statement that is recognised by its words is longer.
const LONGEST_CONTROL: usize = 100;

pub(crate) enum Command {
    /// It begins as a read. Only its plan can say whether it is one.
    Read(Statement),
    /// One that leaves the isolation level no stricter than it was.
    Begin,
    End,
    Deallocate(Vec<u8>),
    Empty,
    /// `SET`, `RESET` or `DISCARD`.
    Setting,
    Other,
}

impl Command {
    pub fn of(sql: &[u8]) -> Self {
        let Ok(sql) = str::from_utf8(sql) else { return Self::Other };
        match Statement::new(sql) {
            Some(statement) => Self::Read(statement),
            None if sql.len() > LONGEST_CONTROL => Self::Other,
            None => Self::control(sql.trim_ascii().trim_end_matches(';')),
        }
    }

    fn control(sql: &str) -> Self {
        if sql.starts_with("--") && !sql.contains(['\n', '\r']) {
            return Self::Empty;
        }
        let sql = sql.to_ascii_lowercase();
        let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match sql.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [] => Self::Empty,
            ["begin", "transaction" | "work", ref modes @ ..]
            | ["begin", ref modes @ ..]
            | ["start", "transaction", ref modes @ ..] => {
                match modes.strip_prefix(&["isolation", "level", "read", "committed"]).unwrap_or(modes) {
                    [] | ["read", "only" | "write"] => Self::Begin,
                    _ => Self::Other,
                }
            }
            ["commit" | "rollback" | "end" | "abort"] | ["commit" | "rollback", "transaction" | "work"] => {
                Self::End
            }
            ["deallocate", name] if name != "all" && is_plain(name) => Self::Deallocate(name.into()),
            ["set" | "reset" | "discard", ..] => Self::Setting,
            _ => Self::Other,
        }
    }

    /// It changes neither a row nor anything that the session's digest covers.
    pub fn is_harmless(&self) -> bool {
        matches!(self, Self::Begin | Self::End | Self::Deallocate(_) | Self::Empty)
    }

    /// It is so quick that a read behind it can wait for its reply.
    pub fn is_quick(&self) -> bool {
        self.is_harmless() || matches!(self, Self::Setting)
    }
}

/// What a finished statement may have done, going by its CommandComplete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tag {
    /// A function that it calls may write.
    Read,
    Write,
    Setting,
    /// It has dropped prepared statements.
    Deallocate,
    Commit,
    Harmless,
    /// Anything else may have changed the catalog. That includes `TRUNCATE`, which for a partition is not streamed.
    Definition,
}

/// Whether a statement is one that gives rows, as far as its replies have shown.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Rows {
    Some,
    None,
    #[default]
    Unknown,
}

impl Tag {
    pub fn of(body: &[u8], rows: Rows) -> Self {
        let tag = body.strip_suffix(b"\0").unwrap_or(body);
        match tag.split(|&byte| byte == b' ').next().unwrap_or(tag) {
            _ if tag == b"COMMIT" => Self::Commit,
            _ if tag == b"DISCARD ALL" => Self::Deallocate,
            // `CREATE TABLE AS` and `SELECT INTO` count the rows that they have stored.
            b"SELECT" if rows == Rows::None || (rows == Rows::Unknown && tag != b"SELECT 0") => {
                Self::Definition
            }
            b"SELECT" | b"FETCH" | b"MOVE" | b"COPY" | b"EXPLAIN" | b"DECLARE" => Self::Read,
            b"INSERT" | b"UPDATE" | b"DELETE" | b"MERGE" => Self::Write,
            b"SET" | b"RESET" | b"DISCARD" => Self::Setting,
            b"DEALLOCATE" => Self::Deallocate,
            b"BEGIN" | b"START" | b"ROLLBACK" | b"SAVEPOINT" | b"RELEASE" | b"PREPARE" | b"SHOW"
            | b"CLOSE" | b"LOCK" | b"LISTEN" | b"UNLISTEN" | b"NOTIFY" => Self::Harmless,
            _ => Self::Definition,
        }
    }
}
