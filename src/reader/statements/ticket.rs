//! Leave to store one miss's result. It holds the stamps, so it must exist before Postgres is asked anything.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::cache::Shared;
use super::entry::{Entry, TableStamp};
use super::flights::Lead;
use super::outbox::Letter;
use super::plans::{Body, KnownPlan};
use super::statement::StatementState;
use super::store::OwnedName;
use crate::protocol::key::TaggedKey;
use crate::protocol::lsn::Lsn;
use crate::reader::route::Route;

/// A table with more is read whole.
const MOST_MARKS: usize = 10_000;

pub(super) type MarksByTable = HashMap<String, Vec<String>>;

/// Dropping it stores nothing, and lets go of the reads that waited for it.
pub(crate) struct Ticket(Box<Pending>);

pub(super) struct Pending {
    pub shared: Arc<Shared>,
    pub state: Arc<StatementState>,
    pub known: Arc<KnownPlan>,
    /// Those that needed no query.
    pub marks: MarksByTable,
    pub read_set: Option<ReadSetCall>,
    pub name: Option<OwnedName>,
    pub key: TaggedKey,
    pub stamps: Vec<(Arc<str>, Lsn)>,
    pub lead: Option<Lead>,
    pub route: Route,
    pub outdated_by: Option<usize>,
}

/// A query with three parameters of type `text`, which gives one text.
pub(crate) struct ReadSetCall {
    pub sql: Arc<str>,
    pub scans: Arc<str>,
    pub inputs: String,
    /// As JSON: the tables that need marks.
    pub tables: String,
}

impl Ticket {
    pub(super) fn new(pending: Pending) -> Self {
        Self(Box::new(pending))
    }

    /// `Miss` or `Outdated`.
    pub fn route(&self) -> Route {
        self.0.route
    }

    /// The table whose change has outdated the entry that there was.
    pub fn outdated_by(&self) -> Option<&str> {
        Some(&self.body()?.tables.get(self.0.outdated_by?)?.label)
    }

    /// Run it in the statement's session, before the statement.
    pub fn read_set(&self) -> Option<&ReadSetCall> {
        self.0.read_set.as_ref()
    }

    pub fn max_size(&self) -> usize {
        self.body().map_or(0, |body| body.plan.max_size.try_into().unwrap_or(usize::MAX))
    }

    /// `marks` is the answer to [`Self::read_set`]. A result that is too large goes only to the reads that waited.
    pub fn store(mut self, result: &[u8], marks: Option<&str>, took: Duration) {
        let (known, shared) = (self.0.known.clone(), self.0.shared.clone());
        let Ok(body) = &known.body else { return };
        let mut marks: MarksByTable =
            marks.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        marks.extend(self.0.marks.drain());
        let tables = self.0.stamps.drain(..).zip(body.tables.iter()).map(|((identity, stamp), table)| {
            TableStamp::new(identity, stamp, marks.remove(&table.label).filter(|all| all.len() <= MOST_MARKS))
        });
        let (id, tables, result) = (fastrand::u64(..), tables.collect(), Bytes::copy_from_slice(result));
        let is_new = self.0.route == Route::Miss;
        if is_new {
            self.0.state.reuse.note_new_entry();
        }
        let entry = Arc::new(Entry { id, tables, took, result, is_new: is_new.into() });
        let fits = entry.result.len() <= self.max_size();
        if let Some(name) = self.0.name.take().filter(|_| fits) {
            shared.store.keep(name, entry.clone());
        }
        self.0.lead.iter().for_each(|lead| lead.share(entry.clone()));
        if fits && body.plan.shared {
            let (key, ttl_ms) = (self.0.key.clone(), body.plan.ttl_ms);
            let value = entry.encode(&key.key);
            shared.outbox.post(Letter::Entry { key, value, ttl_ms, _lead: self.0.lead.take() });
        }
        if fits { self.finish(took) } else { self.too_large(took) }
    }

    pub fn too_large(mut self, took: Duration) {
        self.0.route = Route::TooLarge;
        self.finish(took);
    }

    fn finish(self, took: Duration) {
        self.0.state.backoff.stored();
        self.0.shared.note_postgres(&self.0.state, took);
    }

    fn body(&self) -> Option<&Body> {
        self.0.known.body.as_ref().ok()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.shared.count(&self.0.state, self.0.route);
    }
}
