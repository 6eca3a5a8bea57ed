//! The entries that the process keeps. Finding one allocates nothing and takes no digest.
//! They have no time to live: each is judged when it is read, and the store's size bounds them.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use quick_cache::sync::Cache;
use quick_cache::{Equivalent, Weighter};

use super::entry::Entry;
use crate::protocol::key::short_digest;
use crate::protocol::lexer::Constants;

/// About what the allocator and the cache's own tables take for an entry.
const OVERHEAD: usize = 448;
const TYPICAL_SIZE: usize = 2048;

/// All that tells one read's entry from another's.
#[derive(Clone, Copy, Hash, PartialEq)]
pub(super) struct EntryName<'a> {
    pub text_id: u128,
    pub session: &'a str,
    pub constants: &'a Constants,
    pub key: &'a [u8],
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct OwnedName {
    text_id: u128,
    session: Box<str>,
    constants: Constants,
    key: Box<[u8]>,
}

impl EntryName<'_> {
    pub fn owned(self) -> OwnedName {
        let Self { text_id, session, constants, key } = self;
        OwnedName { text_id, session: session.into(), constants: constants.clone(), key: key.into() }
    }

    /// What stands for it in Redis. The text says how many constants there are, and of which types.
    pub fn digest(self, salt: &str, kind: &str) -> String {
        let text_id = self.text_id.to_be_bytes();
        let fixed = [salt.as_bytes(), kind.as_bytes(), self.session.as_bytes(), &text_id, self.key];
        let constants = self.constants.iter().map(|constant| constant.value.as_bytes());
        short_digest(fixed.into_iter().chain(constants).map(Some))
    }
}

impl OwnedName {
    fn borrowed(&self) -> EntryName<'_> {
        EntryName {
            text_id: self.text_id,
            session: &self.session,
            constants: &self.constants,
            key: &self.key,
        }
    }
}

impl Hash for OwnedName {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.borrowed().hash(hasher);
    }
}

impl Equivalent<OwnedName> for EntryName<'_> {
    fn equivalent(&self, owned: &OwnedName) -> bool {
        *self == owned.borrowed()
    }
}

pub(super) struct Store {
    entries: Option<Cache<OwnedName, Arc<Entry>, Size>>,
    hasher: RandomState,
}

impl Store {
    pub fn new(bytes: usize) -> Self {
        let entries = (bytes > 0).then(|| Cache::with_weighter(bytes / TYPICAL_SIZE + 1, bytes as u64, Size));
        Self { entries, hasher: RandomState::new() }
    }

    pub fn hash(&self, name: EntryName<'_>) -> u64 {
        self.hasher.hash_one(name)
    }

    pub fn get(&self, name: EntryName<'_>) -> Option<Arc<Entry>> {
        self.entries.as_ref()?.get(&name)
    }

    pub fn keep(&self, name: OwnedName, entry: Arc<Entry>) {
        if let Some(entries) = &self.entries {
            entries.insert(name, entry);
        }
    }

    /// Leaves a newer entry of the same name.
    pub fn forget(&self, name: EntryName<'_>, entry: &Entry) {
        if let Some(entries) = &self.entries {
            entries.remove_if(&name, |kept| kept.id == entry.id);
        }
    }
}

#[derive(Clone)]
struct Size;

impl Weighter<OwnedName, Arc<Entry>> for Size {
    fn weight(&self, name: &OwnedName, entry: &Arc<Entry>) -> u64 {
        (OVERHEAD + name.constants.size() + name.key.len() + entry.size()) as u64
    }
}
