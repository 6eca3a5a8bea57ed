//! The rest of a lookup that the process's own store could not answer: Redis, another read's miss, or a ticket.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::entry::Entry;
use super::flights::Lead;
use super::fresh_keys::WatchedTable;
use super::hit::{Planned, Stale};
use super::key_marks::key_marks;
use super::lookup::{Freshness, Hit, Lookup};
use super::ticket::{MarksByTable, Pending, ReadSetCall, Ticket};
use super::values::Values;
use super::verdict::may_share;
use crate::protocol::key::TaggedKey;
use crate::reader::route::Route;

/// A read that the first miss does not suit joins the next, which began after it did.
const MOST_JOINS: usize = 2;
/// A score is a float, which holds whole numbers up to here.
const HIGHEST_SCORE: u64 = 1 << 53;

impl Planned<'_> {
    /// `stale` is what the process had.
    pub async fn find_elsewhere(&self, stale: Option<Stale>) -> Result<Lookup, Route> {
        let shared = self.shared;
        if self.values().name_relative_time(&self.body.plan.times) {
            return Err(Route::Volatile);
        }
        if !self.state.backoff.admits(shared.store.hash(self.name)) && stale.is_none() {
            return Err(Route::BackedOff);
        }
        let mut refused: Vec<_> = stale.into_iter().collect();
        let (key, stored) = self.read_redis().await?;
        // Among many processes, it is mostly another that reads an entry again.
        if stored.is_some() && stale.is_none() {
            self.state.reuse.note_second_read();
        }
        if let Some(entry) = stored
            && self.accepts(&entry, &mut refused).await?
        {
            shared.store.keep(self.name.owned(), entry.clone());
            return Ok(hit(&entry, Route::Hit));
        }
        self.check_own_ddl_is_probed().await?;
        let mut joins_left = if self.read.may_join { MOST_JOINS } else { 0 };
        let lead = loop {
            // A miss may have ended while Redis was asked.
            if let Some(entry) = shared.store.get(self.name)
                && self.accepts(&entry, &mut refused).await?
            {
                return Ok(hit(&entry, Route::Local));
            }
            let mut flight =
                match shared.flights.lead(&key.key, &self.known.epoch, |it| is_among(it, &refused)) {
                    Ok(lead) => break Some(lead),
                    Err(_) if joins_left == 0 => break None,
                    Err(flight) => flight,
                };
            joins_left -= 1;
            let route = if flight.has_ended() { Route::Local } else { Route::Miss };
            // Those whom a failed miss leaves behind must not queue up to fail in turn.
            let Some(entry) = flight.entry().await else { break None };
            let is_as_own = may_share(flight.began, self.read.arrived) && flight.epoch == self.known.epoch;
            if is_as_own || self.accepts(&entry, &mut refused).await? {
                return Ok(hit(&entry, route));
            }
        };
        self.ticket(key, lead, refused.last().copied()).map(Lookup::Miss)
    }

    fn values(&self) -> Values<'_> {
        Values { lexed: &self.read.statement.lexed, parameters: self.read.parameters }
    }

    /// Reads the tables' fresh keys, and beside them the entry, if Redis may hold it.
    async fn read_redis(&self) -> Result<(TaggedKey, Option<Arc<Entry>>), Route> {
        let was_just_missing = |table: &Arc<WatchedTable>| {
            let seen = table.last.load();
            seen.fresh.is_none() && self.read.arrived < seen.expires
        };
        if self.body.tables.iter().any(was_just_missing) {
            return Err(Route::NotFresh);
        }
        let reached = self.shared.keyspace.for_reads()?;
        let installation = &reached.installation;
        let name = installation.keys.entry_head() + &self.name.digest(&installation.salt, self.shared.kind);
        let key = TaggedKey::new(name, reached.connected.redis.has_tags());
        let get =
            async { if self.body.plan.shared { reached.get(&key.key, key.bucket).await } else { Ok(None) } };
        let stamps = async {
            let is_own = self.body.tables.iter().all(|table| table.last.load().sent_at >= self.read.arrived);
            if is_own { Ok(()) } else { self.shared.fresh_keys.read(self.body.tables.clone()).await }
        };
        let (value, ()) = futures_util::future::try_join(get, stamps).await?;
        let entry = value.and_then(|value| Entry::decode(&key.key, &value));
        Ok((key, entry.map(Arc::new)))
    }

    async fn accepts(&self, entry: &Arc<Entry>, refused: &mut Vec<Stale>) -> Result<bool, Route> {
        if is_among(entry, refused) {
            return Ok(false);
        }
        let stale = self.judge(entry).await?;
        refused.extend(stale);
        Ok(stale.is_none())
    }

    fn key_marks(&self) -> MarksByTable {
        let Ok(reached) = self.shared.keyspace.for_reads() else { return MarksByTable::new() };
        let marks = |keys| key_marks(keys, self.values(), &reached.installation.salt);
        self.body.plan.keys.iter().filter_map(|(table, keys)| Some((table.clone(), marks(keys)?))).collect()
    }

    fn read_set_call(&self, known: &MarksByTable, was_outdated: bool) -> Option<ReadSetCall> {
        let read_set = self.body.plan.read_set.as_ref();
        let read_set = read_set.filter(|it| it.eager || self.state.takes_read_sets.load(Relaxed))?;
        // An explicit list outlives other rows from its first read. A whole application's reads would pay too much.
        let needs_all = read_set.eager && matches!(self.read.freshness, Freshness::Bounded { .. });
        if !needs_all && !was_outdated && !self.state.reuse.is_likely() {
            return None;
        }
        let tables = self.body.tables.iter().filter(|table| needs_all || table.is_written.load(Relaxed));
        let is_wanted = |table: &&String| read_set.tables.contains(table) && !known.contains_key(*table);
        let tables: Vec<_> = tables.map(|table| &table.label).filter(is_wanted).collect();
        (!tables.is_empty()).then(|| ReadSetCall {
            sql: self.shared.read_set_sql.clone(),
            scans: self.body.scans.clone(),
            inputs: self.values().as_inputs(&read_set.inputs),
            tables: serde_json::json!(tables).to_string(),
        })
    }

    fn ticket(&self, key: TaggedKey, lead: Option<Lead>, stale: Option<Stale>) -> Result<Ticket, Route> {
        let (shared, state) = (self.shared, self.state);
        let stamps = self.body.tables.iter().map(|table| {
            let seen = table.last.load();
            let fresh = seen.fresh.as_ref().filter(|fresh| fresh.epoch == self.known.epoch);
            fresh.map(|fresh| (fresh.identity.clone(), fresh.stamp)).ok_or(Route::NotFresh)
        });
        let stamps = stamps.collect::<Result<Vec<_>, _>>()?;
        if let Some(index) = stale.and_then(|stale| stale.table) {
            state.takes_read_sets.store(true, Relaxed);
            self.body.tables[index].is_written.store(true, Relaxed);
            state.tally.outdated_by(&self.body.tables[index].label);
            // Stamps only rise, so their sum changes whenever one does.
            let sum = stamps.iter().fold(0, |sum: u64, (_, stamp)| sum.wrapping_add(stamp.0));
            state.backoff.outdated(sum, Instant::now());
        }
        let is_of_use = !shared.change_sets.is_refused() && stamps.iter().all(|it| it.1.0 < HIGHEST_SCORE);
        let marks = if is_of_use { self.key_marks() } else { MarksByTable::new() };
        Ok(Ticket::new(Pending {
            shared: shared.clone(),
            state: state.clone(),
            known: self.known.clone(),
            read_set: is_of_use.then(|| self.read_set_call(&marks, stale.is_some())).flatten(),
            marks,
            name: Some(self.name.owned()),
            key,
            stamps,
            lead,
            route: if stale.is_some() { Route::Outdated } else { Route::Miss },
            outdated_by: stale.and_then(|stale| stale.table),
        }))
    }
}

fn is_among(entry: &Entry, refused: &[Stale]) -> bool {
    refused.iter().any(|stale| stale.entry_id == entry.id)
}

fn hit(entry: &Entry, route: Route) -> Lookup {
    Lookup::Hit(Hit { result: entry.result.clone(), route })
}
