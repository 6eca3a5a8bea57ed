//! Gathers what it takes to judge an entry: a token, young fresh keys, and the change sets' word.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::cache::Shared;
use super::change_sets::Change;
use super::entry::Entry;
use super::lookup::{Freshness, Hit, Lookup, Read};
use super::outbox::Letter;
use super::plans::{Body, KnownPlan};
use super::statement::StatementState;
use super::store::EntryName;
use super::verdict::{Demand, Verdict};
use crate::lock;
use crate::protocol::fresh_value::YOUNG;
use crate::protocol::lsn::Lsn;
use crate::protocol::want::Report;
use crate::reader::exact::{Taken, Wait};
use crate::reader::route::Route;

const BETWEEN_PROBE_WANTS: Duration = Duration::from_millis(200);

/// A read whose statement and session may be cached.
pub(super) struct Planned<'a> {
    pub shared: &'a Arc<Shared>,
    pub read: &'a Read<'a>,
    pub state: &'a Arc<StatementState>,
    pub known: &'a Arc<KnownPlan>,
    pub body: &'a Body,
    pub name: EntryName<'a>,
}

/// An entry that is no longer right.
#[derive(Clone, Copy)]
pub(super) struct Stale {
    pub entry_id: u64,
    /// The place of the table whose rows have changed, if that is why.
    pub table: Option<usize>,
}

impl Planned<'_> {
    /// The error says why the read must leave the cache out.
    pub async fn find(self) -> Result<Lookup, Route> {
        let mut stale = None;
        if let Some(entry) = self.shared.store.get(self.name) {
            if entry.is_new.load(Relaxed) && entry.is_new.swap(false, Relaxed) {
                self.state.reuse.note_second_read();
            }
            stale = self.judge(&entry).await?;
            if stale.is_none() {
                return Ok(Lookup::Hit(Hit { result: entry.result.clone(), route: Route::Local }));
            }
            self.shared.store.forget(self.name, &entry);
        }
        // Boxed, so that a hit does not carry the state of a miss around.
        Box::pin(self.find_elsewhere(stale)).await
    }

    /// `None` for a hit.
    pub async fn judge(&self, entry: &Arc<Entry>) -> Result<Option<Stale>, Route> {
        let stale = |table| Ok(Some(Stale { entry_id: entry.id, table }));
        if entry.tables.len() != self.body.tables.len() {
            return stale(None);
        }
        let (Freshness::Bounded { token: given } | Freshness::Exact { token: given, .. }) =
            self.read.freshness;
        let (epoch, arrived) = (&self.known.epoch, self.read.arrived);
        let mut demand = Demand { epoch, arrived, given, exact: None, own_ddl: None };
        let taken = match self.read.freshness {
            Freshness::Exact { asked_after, .. } => match self.token_at_hand(asked_after) {
                Some(taken) => Some(taken),
                // A miss needs no token.
                None => match self.verdict(entry, &demand, None) {
                    (Verdict::Outdated, index) => return stale(Some(index)),
                    (Verdict::Superseded, _) => return stale(None),
                    (Verdict::NotFresh, _) => return Err(Route::NotFresh),
                    _ => Some(self.take_token(asked_after).await?),
                },
            },
            Freshness::Bounded { .. } => None,
        };
        if let Some(taken) = &taken {
            (demand.exact, demand.own_ddl) = (Some(&taken.token), taken.own_ddl);
        }
        let mut wait = Wait::new(entry.took);
        loop {
            let mut changes = Vec::new();
            let (verdict, index) = self.verdict(entry, &demand, Some(&mut changes));
            match verdict {
                Verdict::Hit => return Ok(None),
                Verdict::Changed => {
                    return self
                        .shared
                        .change_sets
                        .check(changes)
                        .await?
                        .map_or(Ok(None), |it| stale(Some(it)));
                }
                Verdict::Behind => {
                    let ((applied, read_at), lag) = (self.applied(index), &self.shared.keyspace.servers.lag);
                    let token = demand.exact.ok_or(Route::Token)?;
                    if !wait.again(lag, token, applied, read_at).await {
                        return Err(Route::Token);
                    }
                }
                Verdict::Uncovered => return Err(Route::Token),
                Verdict::Unprobed => {
                    self.want_probe(demand.own_ddl.unwrap_or_default());
                    return Err(Route::Token);
                }
                Verdict::Unseen => {}
                Verdict::Superseded => return stale(None),
                Verdict::Outdated => return stale(Some(index)),
                Verdict::NotFresh => return Err(Route::NotFresh),
            }
            self.shared.fresh_keys.read(self.body.tables.clone()).await?;
        }
    }

    /// The worst of the tables' verdicts, and the place of its table.
    fn verdict(
        &self,
        entry: &Arc<Entry>,
        demand: &Demand<'_>,
        mut changes: Option<&mut Vec<Change>>,
    ) -> (Verdict, usize) {
        let mut worst = (Verdict::Hit, 0);
        for (index, (kept, table)) in entry.tables.iter().zip(self.body.tables.iter()).enumerate() {
            let (stamp, seen) = (kept.stamp(), table.last.load());
            let verdict = seen.judge(kept, stamp, demand);
            if let (Verdict::Changed, Some(fresh), Some(changes)) = (verdict, &seen.fresh, &mut changes) {
                changes.push(Change {
                    entry: entry.clone(),
                    index,
                    table: table.clone(),
                    fresh: fresh.clone(),
                });
            }
            worst = worst.max((verdict, index));
        }
        worst
    }

    /// How far the daemon had got when a table's keys were last read, and when that was.
    fn applied(&self, index: usize) -> (Lsn, Instant) {
        let seen = self.body.tables[index].last.load();
        (seen.fresh.as_ref().map(|fresh| fresh.applied).unwrap_or_default(), seen.sent_at)
    }

    fn token_at_hand(&self, asked_after: Instant) -> Option<Arc<Taken>> {
        self.shared.keyspace.servers.positions.as_ref()?.at_hand(asked_after)
    }

    async fn take_token(&self, asked_after: Instant) -> Result<Arc<Taken>, Route> {
        let servers = &self.shared.keyspace.servers;
        // While the daemon is behind, a new token would only add to the cost of each read.
        if let Some(since) = servers.lag.since() {
            if self.applied(0).1.elapsed() >= YOUNG.min(since.elapsed() / 4) {
                self.shared.fresh_keys.read(self.body.tables.clone()).await?;
            }
            if servers.lag.persists(&self.known.epoch.marker, self.applied(0).0) {
                return Err(Route::Token);
            }
        }
        servers.positions.as_ref().ok_or(Route::NoToken)?.take(asked_after).await.ok_or(Route::NoToken)
    }

    /// Until the daemon has seen this process's own DDL, the plan may not be true of a result.
    pub async fn check_own_ddl_is_probed(&self) -> Result<(), Route> {
        let Some(positions) = &self.shared.keyspace.servers.positions else { return Ok(()) };
        let Some(ddl) = positions.own_ddl().await? else { return Ok(()) };
        let mut seen = self.body.tables.iter().map(|table| table.last.load());
        if seen.any(|seen| seen.fresh.as_ref().is_some_and(|fresh| fresh.probed <= ddl)) {
            self.want_probe(ddl);
            return Err(Route::Token);
        }
        Ok(())
    }

    fn want_probe(&self, after: Lsn) {
        let mut wanted = lock(&self.shared.probe_wanted);
        if wanted.is_none_or(|(last, at)| last < after || at.elapsed() >= BETWEEN_PROBE_WANTS)
            && let Ok(json) = serde_json::to_vec(&Report::Probe(after.to_string()))
        {
            *wanted = Some((after, Instant::now()));
            self.shared.outbox.post(Letter::Want(json));
        }
    }
}
