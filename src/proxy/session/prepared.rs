//! The client's prepared statements. Forgetting one is always safe: it is then passed on, as anything unknown is.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::command::Command;
use crate::proxy::wire::message::Fields;
use crate::reader::statements::Statement;

/// Postgres tells statements and portals apart by this much of their names.
const LONGEST_NAME: usize = 63;
/// For one connection. Past it, all are forgotten.
const MOST_BYTES: usize = 2 << 20;
const OVERHEAD: usize = 400;

pub(super) fn name(bytes: &[u8]) -> &[u8] {
    bytes.get(..LONGEST_NAME).unwrap_or(bytes)
}

/// What the meaning of a statement depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Context {
    /// Of the role, the schemas and the settings.
    pub digest: Rc<str>,
    /// Changes with the catalog epoch.
    pub epoch: u64,
}

pub(crate) struct Prepared {
    pub command: Command,
    /// The Parse message after its name: the text and the declared types. Empty for a simple query.
    pub source: Box<[u8]>,
    pub declared: Vec<u32>,
    /// As Postgres has resolved them, once it has been asked.
    pub types: OnceCell<Vec<u32>>,
    parsed_in: Option<Context>,
    /// The last context in which it was known to mean what a new Parse would.
    verified_in: RefCell<Option<Context>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Current,
    /// Its parameters or columns may no longer be those of a new Parse. Postgres can say.
    Unverified,
    /// Its constants were read under other settings.
    Outdated,
}

impl Prepared {
    pub(super) fn simple(body: &[u8]) -> Self {
        let mut fields = Fields(body);
        let command = fields.text().filter(|_| fields.0.is_empty()).map_or(Command::Other, Command::of);
        Self::new(command, &[], Vec::new(), None)
    }

    pub(super) fn parse(source: &[u8], context: Option<&Context>) -> Self {
        let mut fields = Fields(source);
        match (fields.text().map(Command::of), fields.types()) {
            (Some(command @ Command::Read(_)), Some(types)) if fields.0.is_empty() => {
                Self::new(command, source, types, context)
            }
            (Some(command), Some(types)) if command.is_quick() && types.is_empty() => {
                Self::new(command, &[], types, None)
            }
            _ => Self::new(Command::Other, &[], Vec::new(), None),
        }
    }

    fn new(command: Command, source: &[u8], declared: Vec<u32>, context: Option<&Context>) -> Self {
        let (parsed_in, verified_in) = (context.cloned(), RefCell::new(context.cloned()));
        Self { command, source: source.into(), declared, types: OnceCell::new(), parsed_in, verified_in }
    }

    pub fn statement(&self) -> Option<&Statement> {
        match &self.command {
            Command::Read(statement) => Some(statement),
            _ => None,
        }
    }

    /// Postgres reads a string under the settings of the moment, and `= NULL` under `transform_null_equals`.
    /// It does so at Parse, and again whenever it likes.
    pub fn has_settled_constants(&self) -> bool {
        let text = self.statement().map_or(&[][..], |statement| statement.text().as_bytes());
        text.contains(&b'\'') || text.windows(4).any(|word| word.eq_ignore_ascii_case(b"null"))
    }

    pub fn standing(&self, context: &Context) -> Standing {
        if self.verified_in.borrow().as_ref() == Some(context) {
            Standing::Current
        } else if self.has_settled_constants()
            && self.parsed_in.as_ref().is_some_and(|then| then.digest != context.digest)
        {
            Standing::Outdated
        } else {
            Standing::Unverified
        }
    }

    pub fn verify(&self, context: &Context, types: Vec<u32>) {
        self.verified_in.replace(Some(context.clone()));
        let _ = self.types.set(types);
    }

    /// The lexer's copy of the text is about as long as the source.
    fn weight(&self) -> usize {
        OVERHEAD + 2 * self.source.len()
    }
}

/// Holds what Postgres will hold once it has accepted all that it has been sent.
#[derive(Default)]
pub(super) struct PreparedStatements {
    unnamed: Option<Rc<Prepared>>,
    named: HashMap<Vec<u8>, Rc<Prepared>>,
    bytes: usize,
}

impl PreparedStatements {
    pub fn get(&self, name: &[u8]) -> Option<&Rc<Prepared>> {
        if name.is_empty() { self.unnamed.as_ref() } else { self.named.get(name) }
    }

    pub fn insert(&mut self, name: &[u8], prepared: Rc<Prepared>) {
        self.remove(name);
        if name.is_empty() {
            self.unnamed = Some(prepared);
        } else if name.is_ascii() && !matches!(prepared.command, Command::Other) {
            if self.bytes + prepared.weight() > MOST_BYTES {
                self.forget_named();
            }
            self.bytes += prepared.weight();
            self.named.insert(name.to_vec(), prepared);
        }
    }

    pub fn remove(&mut self, name: &[u8]) {
        if name.is_empty() {
            self.unnamed = None;
        } else if !name.is_ascii() {
            // Postgres converts a name from the client's encoding, so this one could mean any other.
            self.forget_named();
        } else if let Some(removed) = self.named.remove(name) {
            self.bytes -= removed.weight();
        }
    }

    /// For when the way that strings are read has changed.
    pub fn forget_settled(&mut self) {
        self.unnamed.take_if(|prepared| prepared.has_settled_constants());
        self.named.retain(|_, prepared| !prepared.has_settled_constants());
        self.bytes = self.named.values().map(|prepared| prepared.weight()).sum();
    }

    pub fn has_named(&self) -> bool {
        !self.named.is_empty()
    }

    pub fn forget_named(&mut self) {
        (self.named, self.bytes) = (HashMap::new(), 0);
    }
}
