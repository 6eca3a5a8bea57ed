//! Rows kept in the process.
//!
//! An answer is kept with the stamps of its tables, from the `MGET` that gave it. A later `MGET` that finds
//! the same stamps shows that no row has changed, so Redis would have given the same answer then. That fresh key
//! covers it until the key expires, and we never rely on it for longer: so the bound holds as for any hit.
//! Relying on it for [`YOUNG`] at most only keeps the usual lag short.

use std::borrow::{Borrow, Cow};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::token::Token;
use crate::lock;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::fresh_value::{FreshValue, YOUNG};
use crate::protocol::key::Bucket;
use crate::protocol::lsn::Lsn;

/// About what the allocator and the cache's own tables take for an answer, and for each text in it.
const OVERHEAD_PER_ANSWER: usize = 320;
const OVERHEAD_PER_TEXT: usize = 48;
const TYPICAL_ANSWER: usize = 1024;

/// What a read asks. It borrows, so that looking for it allocates nothing. `table` is a `TableSource`'s number.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Question<'a> {
    pub table: usize,
    pub lookup: Option<Cow<'a, str>>,
    pub key: Cow<'a, [String]>,
}

/// One table's stamps in one bucket, as they were when an answer was read.
#[derive(Clone)]
pub(super) struct Dependency {
    stamps: Arc<str>,
    newest: Arc<ArcSwap<Observation>>,
    /// The table's `ttl` applies here too.
    expires: Instant,
}

/// A fresh key as one `MGET` found it.
struct Observation {
    sent_at: Instant,
    young_until: Instant,
    stamps: Arc<str>,
    marker: String,
    position: Lsn,
}

struct Kept {
    json: Box<[u8]>,
    dependencies: Vec<Dependency>,
}

pub(super) struct Local {
    answers: Cache<Owned, Arc<Kept>, Bytes>,
    /// By fresh key, with its tag. A hit reaches these through its dependencies, with no lock.
    newest: Mutex<HashMap<Vec<u8>, Arc<ArcSwap<Observation>>>>,
}

impl Local {
    pub fn new(bytes: usize) -> Self {
        let answers = Cache::with_weighter(bytes / TYPICAL_ANSWER + 1, bytes as u64, Bytes);
        Self { answers, newest: Mutex::default() }
    }

    /// Each caller decodes a value of its own, so none can change what another is given.
    pub fn get<T>(
        &self,
        question: &Question<'_>,
        token: Option<&Token>,
        now: Instant,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Option<T> {
        let kept = self.answers.get(question)?;
        kept.dependencies.iter().all(|dependency| dependency.holds(token, now)).then(|| decode(&kept.json))?
    }

    pub fn keep(&self, question: &Question<'_>, json: Vec<u8>, dependencies: Vec<Dependency>) {
        self.answers.insert(Owned::from(question), Arc::new(Kept { json: json.into(), dependencies }));
    }

    /// Notes what an `MGET` that was sent at `sent_at` found in a fresh key, which had `left_ms` to live.
    /// Gives a dependency for the values that came with it, if they may be kept.
    pub fn observe(
        &self,
        table: &CachedTable,
        bucket: Bucket,
        fresh: Option<FreshValue<'_>>,
        sent_at: Instant,
        left_ms: u64,
    ) -> Option<Dependency> {
        let stamps =
            fresh.and_then(|fresh| Some(Arc::<str>::from(table.stamps(&fresh)? + " " + fresh.catalog)));
        let observation = Arc::new(Observation {
            sent_at,
            young_until: sent_at + YOUNG.min(Duration::from_millis(left_ms)),
            stamps: stamps.clone().unwrap_or_default(),
            marker: fresh.map(|fresh| fresh.marker.to_owned()).unwrap_or_default(),
            position: fresh.map_or(Lsn(0), |fresh| fresh.position),
        });
        let mut all = lock(&self.newest);
        let newest = all
            .entry(bucket.tagged(table.fresh_key.as_str()))
            .or_insert_with(|| Arc::new(ArcSwap::new(observation.clone())));
        if newest.load().sent_at <= sent_at {
            newest.store(observation);
        }
        let expires = sent_at.checked_add(Duration::from_millis(table.entry.definition.options.ttl_ms))?;
        Some(Dependency { stamps: stamps?, newest: newest.clone(), expires })
    }
}

impl PartialEq for Dependency {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.newest, &other.newest) && self.stamps == other.stamps
    }
}

impl Dependency {
    fn holds(&self, token: Option<&Token>, now: Instant) -> bool {
        let newest = self.newest.load();
        now < newest.young_until.min(self.expires)
            && newest.stamps == self.stamps
            && token.is_none_or(|token| token.is_covered_at(&newest.marker, newest.position))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Owned(Question<'static>);

impl<'a> Borrow<Question<'a>> for Owned {
    fn borrow(&self) -> &Question<'a> {
        &self.0
    }
}

impl From<&Question<'_>> for Owned {
    fn from(question: &Question<'_>) -> Self {
        let lookup = question.lookup.as_deref().map(|name| Cow::Owned(name.to_owned()));
        Self(Question { table: question.table, lookup, key: question.key.to_vec().into() })
    }
}

#[derive(Clone)]
struct Bytes;

impl Weighter<Owned, Arc<Kept>> for Bytes {
    fn weight(&self, question: &Owned, kept: &Arc<Kept>) -> u64 {
        let size = |text: &str| text.len() + OVERHEAD_PER_TEXT;
        let Question { lookup, key, .. } = &question.0;
        let asked: usize = key.iter().map(String::as_str).chain(lookup.as_deref()).map(size).sum();
        let dependencies: usize = kept.dependencies.iter().map(|dependency| size(&dependency.stamps)).sum();
        (OVERHEAD_PER_ANSWER + asked + kept.json.len() + dependencies) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fill::vectors;

    #[test]
    fn an_answer_is_served_only_under_its_stamps_and_a_young_fresh_key() {
        let (local, origin) = (Local::new(1 << 20), Instant::now());
        let table = vectors::table("t");
        let at = |ms| origin + Duration::from_millis(ms);
        let observe = |bucket, stamp: &str, sent_ms, left_ms| {
            let value = format!("1 7 a.b 10 731 e {stamp} c");
            local.observe(
                &table,
                Bucket::all(true)[bucket],
                table.parse_fresh(value.as_bytes()),
                at(sent_ms),
                left_ms,
            )
        };
        let question = Question { table: 0, lookup: None, key: Cow::Borrowed(&[]) };
        let is_served = |ms| local.get(&question, None, at(ms), |_| Some(())).is_some();

        local.keep(&question, Vec::new(), vec![observe(0, "1", 0, 1000).unwrap()]);
        assert!(is_served(9) && !is_served(10));
        observe(1, "1", 20, 1000);
        assert!(!is_served(20), "another bucket's fresh key says nothing");
        observe(0, "1", 20, 3);
        assert!(is_served(22) && !is_served(23));
        observe(0, "2", 21, 1000);
        observe(0, "1", 20, 1000);
        assert!(!is_served(21), "an answer that arrives late does not undo a newer one");
        assert!(observe(0, "", 30, 1000).is_none() && !is_served(30));
        observe(0, "1", 299_999, 1000);
        assert!(is_served(299_999) && !is_served(300_000), "the table's ttl ends it");
    }
}
