//! Decides whether one table is served, and under which stamps. Events go in and actions come out.
//!
//! A table is suspended whenever its cached rows may be wrong. No row enters Redis meanwhile, so one sweep
//! is enough however much else goes wrong. What remains is to be sure that the stream has nothing more from
//! before the trouble. For that, one probe must find the table in order, and the stream must then pass the
//! position of a later probe, which was read after all that the first one saw had committed.

#[cfg(test)]
mod tests;

use tokio::time::Instant;

use super::renewal::ProbePoint;
use crate::admin::manifest_diff::cause;
use crate::daemon::observe::condition::Facts;
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::Entry;
use crate::redis::state::TableRecord;

/// The cause that `status` shows.
const DEFERRED: &str = "a large transaction";

/// When some trouble was noticed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Detection {
    pub at: Instant,
    /// A checkpoint past every change that had been received by then.
    pub frontier: Lsn,
}

/// Tells one sweep, or one warming, from the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Round(u64);

/// What a new leader finds of the table in Redis.
#[derive(Clone, Copy)]
pub(crate) enum FoundInRedis<'a> {
    /// Nothing there can be trusted.
    Reset,
    Unrecorded,
    /// The buckets disagree, or the record is damaged.
    Unclear,
    Recorded(&'a TableRecord),
}

#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// The manifest has changed, and this is the table's entry in it, if it still has one.
    Listed(Option<&'a Entry>, Detection),
    /// The stream has shown that its cached rows may be wrong.
    Trouble(&'static str, Detection),
    /// Every transaction below `xmin` had ended when the probe ran.
    Probed {
        point: &'a ProbePoint,
        xmin: u64,
    },
    Swept(Round),
    Warmed(Round),
    /// Changes are about to be written, from transactions that committed before this position.
    Changed(Lsn),
    CatalogChanged,
    /// Whether Redis is about to hold only part of a transaction on the table.
    Torn(bool),
    /// Whether the checkpoint is about to be past a transaction whose rows of the table are still to be written.
    Deferred(bool),
    /// A write is about to record `checkpoint`. `passed` is the newest probe that it has reached.
    Writing {
        checkpoint: Lsn,
        passed: Option<&'a ProbePoint>,
        renew: bool,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Log and count a suspension with this cause.
    Announce(&'static str),
    Resumed,
    ProbeSoon,
    /// Put this in the state key, or take the table out of it.
    Record(Option<TableRecord>),
    RevokeFreshKey,
    GrantFreshKey,
}

pub(crate) struct TableState {
    /// `None` once the table has left the manifest.
    entry: Option<Entry>,
    suspension: Option<Suspension>,
    round: Round,
    is_cold: bool,
    /// A row in Redis may be a version that the transaction goes on to replace, and that nobody ever saw.
    is_torn: bool,
    is_deferred: bool,
    epoch: u64,
    /// Random, so that no other leader's epochs are the same as ours.
    next_epoch: u64,
    stamp: Lsn,
    /// What we last put in the state key.
    recorded: Option<TableRecord>,
    fresh_key: FreshKey,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FreshKey {
    /// An earlier leader's may be there, and stays good until it expires.
    Unknown,
    Revoked,
    Granted,
    /// Granted under a revision or an epoch that has changed since.
    Outdated,
}

struct Suspension {
    cause: &'static str,
    /// Of the latest trouble.
    seen: Detection,
    is_swept: bool,
    /// The number of the probe.
    found_in_order_by: Option<u64>,
}

impl TableState {
    /// `stamp` must be past every change of the table that Redis has, and `seed` must be random.
    pub fn new(
        entry: &Entry,
        found: FoundInRedis<'_>,
        stamp: Lsn,
        seed: u64,
        seen: Detection,
    ) -> (Self, Vec<Action>) {
        let (record, trouble) = match found {
            FoundInRedis::Reset => (None, Some(cause::RESET)),
            FoundInRedis::Unclear => (None, Some(cause::INTERRUPTED)),
            FoundInRedis::Recorded(record) if record.version == entry.version => {
                let problem = entry.definition.problem.as_ref().map(|_| cause::UNSERVABLE);
                (Some(record), problem.or(record.suspended.as_ref().map(|_| cause::INTERRUPTED)))
            }
            FoundInRedis::Recorded(_) | FoundInRedis::Unrecorded => (None, Some(cause::known(&entry.cause))),
        };
        let mut state = Self {
            entry: Some(entry.clone()),
            suspension: None,
            round: Round::default(),
            is_cold: entry.definition.options.warm
                && record.is_some_and(|record| record.cold || !record.warm),
            is_torn: false,
            is_deferred: false,
            epoch: record.and_then(|record| record.epoch).unwrap_or(seed),
            next_epoch: seed.wrapping_add(1),
            stamp,
            recorded: None,
            fresh_key: FreshKey::Unknown,
        };
        let actions = trouble.map(|cause| state.suspend(cause, seen)).unwrap_or_default();
        (state, actions)
    }

    /// It counts on the actions being carried out: if a write fails, this state must be dropped.
    pub fn handle(&mut self, event: Event<'_>) -> Vec<Action> {
        match event {
            Event::Listed(entry, seen) => return self.follow(entry, seen),
            Event::Trouble(cause, seen) => return self.suspend(cause, seen),
            Event::Probed { point, xmin } => return self.probed(point, xmin),
            Event::Writing { checkpoint, passed, renew } => return self.review(checkpoint, passed, renew),
            Event::Swept(round) => {
                if let Some(suspension) = &mut self.suspension {
                    suspension.is_swept |= round == self.round;
                }
            }
            Event::Warmed(round) => self.is_cold &= round != self.round,
            Event::Changed(position) => self.stamp = self.stamp.max(position),
            Event::CatalogChanged => self.outdate_fresh_key(),
            Event::Torn(is_torn) => self.is_torn = is_torn,
            Event::Deferred(is_deferred) => {
                // Such a transaction moves no stamp and leaves no marks.
                self.begin_epoch();
                self.is_deferred = is_deferred && self.is_trusted();
            }
        }
        Vec::new()
    }

    fn follow(&mut self, entry: Option<&Entry>, seen: Detection) -> Vec<Action> {
        let old = std::mem::replace(&mut self.entry, entry.cloned());
        let Some(entry) = entry else {
            self.suspend(cause::CONFIGURATION, seen);
            return Vec::new();
        };
        if let Some(old) = old.as_ref().filter(|old| old.version == entry.version) {
            if old.revision != entry.revision {
                self.outdate_fresh_key();
            }
            self.is_cold = entry.definition.options.warm && (self.is_cold || !old.definition.options.warm);
            // A later walcache can make an entry require more of us without raising its version.
            if entry.definition.problem.is_some() && old.definition.problem.is_none() {
                return self.suspend(cause::UNSERVABLE, seen);
            }
            return Vec::new();
        }
        let (cause, problem) = (cause::known(&entry.cause), &entry.definition.problem);
        let mut actions = self.suspend(cause, seen);
        if actions.is_empty() && problem.is_some() && old.is_none_or(|old| old.definition.problem != *problem)
        {
            actions.push(Action::Announce(cause));
        }
        // A new version's keys may have other names, which a sweep that is under way does not look for.
        if let Some(suspension) = &mut self.suspension {
            (suspension.cause, suspension.is_swept) = (cause, false);
        }
        self.round.0 += 1;
        actions
    }

    fn suspend(&mut self, cause: &'static str, seen: Detection) -> Vec<Action> {
        self.is_cold = self.entry.as_ref().is_some_and(|entry| entry.definition.options.warm);
        self.is_deferred = false;
        if let Some(suspension) = &mut self.suspension {
            suspension.seen = Detection { at: suspension.seen.at.max(seen.at), ..seen };
            suspension.found_in_order_by = None;
            return Vec::new();
        }
        self.round.0 += 1;
        self.suspension = Some(Suspension { cause, seen, is_swept: false, found_in_order_by: None });
        vec![Action::Announce(cause), Action::ProbeSoon]
    }

    fn probed(&mut self, point: &ProbePoint, xmin: u64) -> Vec<Action> {
        // A transaction up to the horizon may have made changes that the stream will never send.
        let is_in_order =
            |entry: &Entry| entry.definition.problem.is_none() && xmin > entry.definition.horizon;
        match &mut self.suspension {
            Some(Suspension { found_in_order_by: found @ None, seen, .. })
                if point.began >= seen.at && self.entry.as_ref().is_some_and(is_in_order) =>
            {
                *found = Some(point.number);
                vec![Action::ProbeSoon]
            }
            _ => Vec::new(),
        }
    }

    fn review(&mut self, checkpoint: Lsn, passed: Option<&ProbePoint>, renew: bool) -> Vec<Action> {
        let mut actions = Vec::new();
        let is_over = |suspension: &mut Suspension| {
            suspension.is_swept
                && checkpoint >= suspension.seen.frontier
                && suspension
                    .found_in_order_by
                    .zip(passed)
                    .is_some_and(|(found, passed)| passed.number > found)
        };
        if self.suspension.take_if(is_over).is_some() {
            self.begin_epoch();
            // Has its fresh keys written or deleted again, even if it is paused. On Cluster that write
            // fails if a bucket has moved to another node, where the sweep may have missed its keys.
            self.fresh_key = FreshKey::Unknown;
            actions.push(Action::Resumed);
        }
        let record = self.record();
        if record != self.recorded {
            self.recorded.clone_from(&record);
            actions.push(Action::Record(record));
        }
        if !self.is_trusted() || self.is_torn || self.is_deferred || self.facts().is_paused {
            if std::mem::replace(&mut self.fresh_key, FreshKey::Revoked) != FreshKey::Revoked {
                actions.push(Action::RevokeFreshKey);
            }
        } else if passed.is_some() && (renew || self.fresh_key != FreshKey::Granted) {
            self.fresh_key = FreshKey::Granted;
            actions.push(Action::GrantFreshKey);
        }
        actions
    }

    fn begin_epoch(&mut self) {
        (self.epoch, self.next_epoch) = (self.next_epoch, self.next_epoch.wrapping_add(1));
        self.outdate_fresh_key();
    }

    fn outdate_fresh_key(&mut self) {
        if self.fresh_key == FreshKey::Granted {
            self.fresh_key = FreshKey::Outdated;
        }
    }

    fn record(&self) -> Option<TableRecord> {
        let cause = self.suspension.as_ref().map(|suspension| suspension.cause);
        self.entry.as_ref().map(|entry| TableRecord {
            version: entry.version,
            suspended: cause.or(self.is_deferred.then_some(DEFERRED)).map(str::to_owned),
            paused: entry.paused,
            cold: self.is_cold,
            warm: entry.definition.options.warm,
            epoch: Some(self.epoch),
        })
    }

    pub fn facts(&self) -> Facts {
        Facts {
            is_unservable: self.entry.as_ref().is_some_and(|entry| entry.definition.problem.is_some()),
            is_paused: self.entry.as_ref().is_some_and(|entry| entry.paused),
            is_suspended: !self.is_trusted(),
        }
    }

    pub fn is_listed(&self) -> bool {
        self.entry.is_some()
    }

    /// Whether the stream may write its rows.
    pub fn is_trusted(&self) -> bool {
        self.suspension.is_none()
    }

    pub fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    /// Whether we have given it a fresh key, and not taken that back.
    pub fn is_served(&self) -> bool {
        matches!(self.fresh_key, FreshKey::Granted | FreshKey::Outdated)
    }

    pub fn due_sweep(&self) -> Option<Round> {
        self.suspension.as_ref().filter(|suspension| !suspension.is_swept).map(|_| self.round)
    }

    pub fn due_warming(&self) -> Option<Round> {
        (self.is_cold && self.is_served()).then_some(self.round)
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn stamp(&self) -> Lsn {
        self.stamp
    }
}
