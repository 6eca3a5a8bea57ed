//! Recognises the messages that make up one whole read, which the cache could answer.

use std::ops::Range;
use std::rc::Rc;

use super::prepared::{self, Context, Prepared, PreparedStatements};
use crate::proxy::wire::message::{Fields, HEADER, Header};

/// Anything longer is passed on unread.
pub(crate) const LONGEST_READ: usize = 64 * 1024;

/// A simple query, or `[Parse [Describe]] Bind [Describe] Execute [Close] [Flush] Sync` with the unnamed portal.
pub(crate) struct Read {
    pub prepared: Rc<Prepared>,
    pub origin: Origin,
    /// All that shapes the reply, but for the statement and the session.
    pub key: Vec<u8>,
    /// Where `key` has the Bind message after its names: formats and values.
    arguments: Range<usize>,
    pub(super) size: usize,
    pub(super) has_row_limit: bool,
    pub(super) closes_portal: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Simple,
    /// The read begins with a Parse of the unnamed statement.
    Parsed,
    /// It binds a statement of this name, parsed earlier.
    Earlier(Vec<u8>),
}

pub(super) enum Found {
    Read(Read),
    /// The start of one.
    Incomplete,
    /// With the first message's statement, if it has been looked at.
    Other(Option<Rc<Prepared>>),
}

impl Read {
    pub fn arguments(&self) -> &[u8] {
        &self.key[self.arguments.clone()]
    }

    pub(super) fn find(input: &[u8], statements: &PreparedStatements, context: Option<&Context>) -> Found {
        let mut messages = Messages { input, at: 0, is_cut: false, first: None };
        match messages.read(statements, context) {
            Some(read) if !messages.is_cut => Found::Read(read),
            _ if messages.is_cut => Found::Incomplete,
            _ => Found::Other(messages.first),
        }
    }
}

struct Messages<'a> {
    input: &'a [u8],
    at: usize,
    /// A message that was looked for may yet come.
    is_cut: bool,
    first: Option<Rc<Prepared>>,
}

impl<'a> Messages<'a> {
    fn read(&mut self, statements: &PreparedStatements, context: Option<&Context>) -> Option<Read> {
        if let Some(body) = self.take(b'Q', b"") {
            let prepared = self.first.insert(Rc::new(Prepared::simple(body))).clone();
            prepared.statement()?;
            let (origin, key, size) = (Origin::Simple, Vec::new(), self.at);
            return Some(Read {
                prepared,
                origin,
                key,
                arguments: 0..0,
                size,
                has_row_limit: false,
                closes_portal: false,
            });
        }
        if let Some(source) = self.take(b'P', b"\0") {
            self.first.insert(Rc::new(Prepared::parse(source, context))).statement()?;
        }
        let describes_statement = self.first.is_some() && self.take_exactly(b'D', b"S\0");
        let mut bind = Fields(self.take(b'B', b"\0")?);
        let (prepared, origin) = match (&self.first, prepared::name(bind.text()?)) {
            (Some(parsed), b"") => (parsed.clone(), Origin::Parsed),
            (Some(_), _) => return None,
            (None, name) => (statements.get(name)?.clone(), Origin::Earlier(name.to_vec())),
        };
        prepared.statement()?;
        let describes_portal = self.take_exactly(b'D', b"P\0");
        let row_limit: [u8; 4] = self.take(b'E', b"\0")?.try_into().ok()?;
        let closes_portal = self.take_exactly(b'C', b"P\0");
        self.take_exactly(b'H', b"");
        self.take_exactly(b'S', b"").then_some(())?;

        let mut key = Vec::with_capacity(9 + 4 * prepared.declared.len() + bind.0.len());
        key.extend([describes_statement, describes_portal, closes_portal].map(u8::from));
        key.extend(row_limit);
        key.extend((prepared.declared.len() as u16).to_be_bytes());
        key.extend(prepared.declared.iter().flat_map(|oid| oid.to_be_bytes()));
        let arguments = key.len()..key.len() + bind.0.len();
        key.extend_from_slice(bind.0);
        Some(Read {
            prepared,
            origin,
            key,
            arguments,
            size: self.at,
            has_row_limit: row_limit != [0; 4],
            closes_portal,
        })
    }

    /// The rest of the next message's body, if it has this type and start.
    fn take(&mut self, kind: u8, start: &[u8]) -> Option<&'a [u8]> {
        let rest = &self.input[self.at..];
        let Some(header) = Header::of(rest) else {
            self.is_cut = true;
            return None;
        };
        if header.kind != kind || self.at + header.size > LONGEST_READ {
            return None;
        }
        self.is_cut |= rest.len() < header.size;
        let body = rest.get(HEADER..header.size)?.strip_prefix(start)?;
        self.at += header.size;
        Some(body)
    }

    fn take_exactly(&mut self, kind: u8, body: &[u8]) -> bool {
        Header::of(&self.input[self.at..]).is_none_or(|header| header.size == HEADER + body.len())
            && self.take(kind, body).is_some()
    }
}
