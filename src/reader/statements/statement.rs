//! A statement as its caller holds it, and what the process remembers of its text.

use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use arc_swap::ArcSwapOption;
use quick_cache::sync::Cache;
use quick_cache::{Equivalent, Weighter};

use super::backoff::Backoff;
use super::counts::Tally;
use super::plans::{KnownPlan, Wanted};
use super::reuse::Reuse;
use super::session::Schemas;
use crate::protocol::key::binary_digest;
use crate::protocol::lexer::{Lexed, lex};
use crate::protocol::want::PlanWant;

const MOST_BYTES: u64 = 48 << 20;
/// The counts, the values that the back-off remembers, and a plan of a usual size.
const OVERHEAD: usize = 6 << 10;
const TYPICAL_COUNT: usize = 1000;

/// It belongs to the one cache that it is first looked up in.
pub(crate) struct Statement {
    pub(super) lexed: Lexed,
    /// Under the first schemas that it was read in. It spares a statement that is kept the hashing of its text.
    state: OnceLock<Arc<StatementState>>,
}

impl Statement {
    /// `None` for one that is no read, or that the lexer is unsure of.
    pub fn new(sql: &str) -> Option<Self> {
        Some(Self { lexed: lex(sql)?, state: OnceLock::new() })
    }

    /// With no comment and no constant.
    pub fn text(&self) -> &str {
        &self.lexed.text
    }
}

/// For one text in one list of schemas.
pub(super) struct StatementState {
    pub want: PlanWant,
    schemas_id: u128,
    /// A digest of the text, which stands for it in the keys of entries.
    pub text_id: u128,
    pub plan: ArcSwapOption<KnownPlan>,
    pub wanted: Mutex<Option<Wanted>>,
    /// A read set costs a query, so one is taken only once a stamp has outdated an entry.
    pub takes_read_sets: AtomicBool,
    pub reuse: Reuse,
    pub backoff: Backoff,
    pub tally: Tally,
}

pub(super) struct States(Cache<Key, Arc<StatementState>, Size>);

impl Default for States {
    fn default() -> Self {
        Self(Cache::with_weighter(TYPICAL_COUNT, MOST_BYTES, Size))
    }
}

impl States {
    pub fn of(&self, statement: &Statement, schemas: &Schemas) -> Arc<StatementState> {
        if let Some(state) = statement.state.get().filter(|state| state.schemas_id == schemas.id) {
            return state.clone();
        }
        let text = statement.text();
        let state = self.0.get(&Sought(text, schemas.id)).unwrap_or_else(|| {
            let state = Arc::new(StatementState {
                want: PlanWant { statement: text.to_owned(), schemas: schemas.names.to_vec() },
                schemas_id: schemas.id,
                text_id: binary_digest([Some(text)]),
                plan: ArcSwapOption::empty(),
                wanted: Mutex::default(),
                takes_read_sets: AtomicBool::new(false),
                reuse: Reuse::default(),
                backoff: Backoff::default(),
                tally: Tally::default(),
            });
            // Another thread may have met the text at the same moment.
            self.0.get_or_insert_with(&Key(state.clone()), || Ok::<_, ()>(state.clone())).unwrap_or(state)
        });
        statement.state.get_or_init(|| state.clone());
        state
    }
}

#[derive(Hash, PartialEq)]
struct Sought<'a>(&'a str, u128);

#[derive(Clone)]
struct Key(Arc<StatementState>);

impl Key {
    fn parts(&self) -> Sought<'_> {
        Sought(&self.0.want.statement, self.0.schemas_id)
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.parts().hash(hasher);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Key {}

impl Equivalent<Key> for Sought<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        *self == key.parts()
    }
}

#[derive(Clone)]
struct Size;

impl Weighter<Key, Arc<StatementState>> for Size {
    fn weight(&self, _: &Key, state: &Arc<StatementState>) -> u64 {
        // A longer text has a longer plan.
        (2 * state.want.statement.len() + OVERHEAD) as u64
    }
}
