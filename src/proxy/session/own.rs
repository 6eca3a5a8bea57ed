//! Messages of our own on the client's connection. They use a statement and a portal with a name of ours, and
//! close both, so the client's are as they were. We parse before each use, so a client gains nothing by taking the name.

use super::pending::Request;
use crate::proxy::wire::message::{self, Fields};

const OURS: &[u8] = b"walcache.proxy\0";
const UNNAMED: &[u8] = b"\0";
const TEXT: u32 = 25;

#[derive(Default)]
pub(super) struct Batch {
    pub bytes: Vec<u8>,
    pub requests: Vec<Request>,
}

impl Batch {
    fn add(mut self, request: Request, kind: u8, parts: &[&[u8]]) -> Self {
        message::put(&mut self.bytes, kind, parts);
        self.requests.push(request);
        self
    }

    /// `source` is a Parse message after its name.
    pub fn parse(self, source: &[u8]) -> Self {
        self.close().add(Request::Parse(None), b'P', &[OURS, source])
    }

    pub fn close(self) -> Self {
        self.add(Request::Close, b'C', &[b"S", OURS])
    }

    /// Does nothing. Its reply shows that Postgres has not skipped the message that follows.
    pub fn checkpoint(self) -> Self {
        self.add(Request::Checkpoint, b'C', &[b"S", OURS])
    }

    /// A Bind of our statement to the client's unnamed portal.
    pub fn bind_for_client(self, arguments: &[u8]) -> Self {
        self.add(Request::Bind, b'B', &[UNNAMED, OURS, arguments])
    }

    pub fn execute_unnamed(self) -> Self {
        self.add(Request::Execute { is_harmless: true }, b'E', &[UNNAMED, &[0; 4]])
    }

    pub fn parse_unnamed(self, source: &[u8]) -> Self {
        self.add(Request::Parse(None), b'P', &[UNNAMED, source])
    }

    /// `what` is `S` for the statement, or `P` for the portal.
    pub fn close_unnamed(self, what: u8) -> Self {
        self.add(Request::Close, b'C', &[&[what], UNNAMED])
    }

    pub fn describe(self, name: &[u8]) -> Self {
        self.add(Request::Describe, b'D', &[b"S", name, b"\0"])
    }

    /// Describes a new Parse of `source`, and then the client's statement.
    pub fn compare(self, source: &[u8], name: &[u8]) -> Self {
        let ours = self.parse(source).add(Request::Describe, b'D', &[b"S", OURS]);
        ours.describe(name).close()
    }

    /// Parameters and results are text.
    pub fn run(self, sql: &str, parameters: &[&str]) -> Self {
        self.run_as(Request::Execute { is_harmless: true }, sql, parameters)
    }

    pub fn verify(self, sql: &str) -> Self {
        self.run_as(Request::Verify, sql, &[])
    }

    fn run_as(self, request: Request, sql: &str, parameters: &[&str]) -> Self {
        let count = (parameters.len() as u16).to_be_bytes();
        let types = TEXT.to_be_bytes().repeat(parameters.len());
        let mut values = Vec::new();
        for parameter in parameters {
            values.extend((parameter.len() as u32).to_be_bytes());
            values.extend(parameter.as_bytes());
        }
        self.parse(&[sql.as_bytes(), b"\0", &count, &types].concat())
            .add(Request::Close, b'C', &[b"P", OURS])
            .add(Request::Bind, b'B', &[OURS, OURS, &[0; 2], &count, &values, &[0; 2]])
            .add(request, b'E', &[OURS, &[0; 4]])
            .add(Request::Close, b'C', &[b"P", OURS])
            .close()
    }

    pub fn sync(self) -> Self {
        self.add(Request::Sync, b'S', &[])
    }
}

/// Postgres's replies to a question that succeeded.
pub(crate) struct Answer(pub(super) Vec<u8>);

impl Answer {
    /// The columns of the first row.
    pub fn row(&self) -> Option<Vec<Option<&str>>> {
        let (_, body) = message::split(&self.0).find(|(kind, _)| *kind == b'D')?;
        Some(Fields(body).values()?.into_iter().map(|value| str::from_utf8(value?).ok()).collect())
    }

    /// The parameters' types, if the two statements that were compared have the same parameters and columns.
    pub fn agreed_types(&self) -> Option<Vec<u32>> {
        let descriptions = message::split(&self.0).filter(|(kind, _)| matches!(kind, b't' | b'T' | b'n'));
        match descriptions.collect::<Vec<_>>()[..] {
            [types, columns, their_types, their_columns]
                if (types, columns) == (their_types, their_columns) =>
            {
                Fields(types.1).types()
            }
            _ => None,
        }
    }
}
