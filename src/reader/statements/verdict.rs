//! Decides whether an entry may be served, given what Redis was last seen to hold.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::entry::TableStamp;
use super::session::Epoch;
use crate::protocol::fresh_value::YOUNG;
use crate::protocol::lsn::Lsn;
use crate::reader::token::Token;

/// A covered token shows that no row has changed. Only `flush`, `pause` and a new epoch are left to notice.
const YOUNG_FOR_EXACT: Duration = Duration::from_millis(100);

/// A table's fresh key, as one `MGET` found it.
pub(super) struct Observation {
    pub sent_at: Instant,
    /// When the key was to expire.
    pub expires: Instant,
    pub fresh: Option<Fresh>,
}

#[derive(Clone)]
pub(super) struct Fresh {
    pub epoch: Arc<Epoch>,
    /// As an entry records it.
    pub identity: Arc<str>,
    /// The table's own epoch, which names the span of its change set.
    pub table_epoch: Arc<str>,
    pub stamp: Lsn,
    pub probed: Lsn,
    /// The stamp reflects every commit up to here.
    pub applied: Lsn,
}

/// What one read needs.
#[derive(Clone, Copy)]
pub(super) struct Demand<'a> {
    /// Of its plan and its session's answer.
    pub epoch: &'a Arc<Epoch>,
    pub arrived: Instant,
    pub given: Option<&'a Token>,
    pub exact: Option<&'a Token>,
    pub own_ddl: Option<Lsn>,
}

/// Of several tables' verdicts, the last in this order counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Hit,
    /// A hit if the change set agrees.
    Changed,
    /// The daemon has not reached the read's exact token.
    Behind,
    /// Nor the token that the read was given.
    Uncovered,
    /// No probe has seen this process's own DDL.
    Unprobed,
    /// The keys must be read again.
    Unseen,
    /// The table has another version, revision or epoch.
    Superseded,
    /// A row has changed.
    Outdated,
    NotFresh,
}

impl Observation {
    /// Whether it may stand for the present, for a read that arrived then.
    pub fn is_young(&self, arrived: Instant, limit: Duration) -> bool {
        arrived <= self.sent_at || arrived < self.expires.min(self.sent_at + limit)
    }

    /// `stamp` is the table's, and must have been loaded before this was, since other reads may move it up.
    pub fn judge(&self, table: &TableStamp, stamp: Lsn, demand: &Demand<'_>) -> Verdict {
        // What an earlier look lacks, a new one may have.
        let unless_old = |verdict| if demand.arrived <= self.sent_at { verdict } else { Verdict::Unseen };
        let Some(fresh) = &self.fresh else {
            return if self.is_young(demand.arrived, YOUNG) { Verdict::NotFresh } else { Verdict::Unseen };
        };
        let lacks = |token: Option<&Token>| {
            token.is_some_and(|it| !it.is_covered_at(&fresh.epoch.marker, fresh.applied))
        };
        if fresh.epoch != *demand.epoch || demand.exact.is_some_and(|it| it.marker() != fresh.epoch.marker) {
            unless_old(Verdict::NotFresh)
        } else if fresh.identity != table.identity || fresh.stamp < stamp {
            unless_old(Verdict::Superseded)
        } else if fresh.stamp > stamp && table.marks.is_none() {
            Verdict::Outdated
        } else if !self.is_young(demand.arrived, if demand.exact.is_some() { YOUNG_FOR_EXACT } else { YOUNG })
        {
            Verdict::Unseen
        } else if demand.own_ddl.is_some_and(|ddl| fresh.probed <= ddl) {
            unless_old(Verdict::Unprobed)
        } else if lacks(demand.given) {
            unless_old(Verdict::Uncovered)
        } else if lacks(demand.exact) {
            unless_old(Verdict::Behind)
        } else if fresh.stamp > stamp {
            Verdict::Changed
        } else {
            Verdict::Hit
        }
    }
}

/// Whether no change after `stamp` and up to `present` has left one of the marks. `scores` are those of the change
/// set's `to:` member and then of each mark, read after `present` was.
pub(super) fn is_untouched(marks: &[String], stamp: Lsn, present: Lsn, scores: &[Option<Lsn>]) -> bool {
    let [Some(to), scores @ ..] = scores else { return false };
    let allows = |(mark, score): (&String, &Option<Lsn>)| match score {
        Some(score) => *score <= stamp,
        None => !mark.starts_with("from:"),
    };
    *to >= present && marks.len() == scores.len() && marks.iter().zip(scores).all(allows)
}

/// Whether a read may take the result of another's miss as it comes. Otherwise it must be judged as any entry.
pub(super) fn may_share(miss_began: Instant, arrived: Instant) -> bool {
    miss_began > arrived
}
