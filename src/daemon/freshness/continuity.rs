//! Decides whether Redis can be carried on from its checkpoints, or all that it holds must be swept.
//!
//! A checkpoint is good if the slot can still send everything after it, and if Postgres has lost nothing from
//! before it. The first is a comparison of positions. For the second, every event in which Postgres can lose a
//! commit that was read also erases the boot marker.

use crate::daemon::observe::reason::{BOOT_MARKER, SLOT_GAP, STATE_MISSING};
use crate::protocol::lsn::Lsn;
use crate::redis::state::State;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Continuity {
    Unbroken,
    /// The cache is kept. The marker must be replaced, so that a cold backup brings back an outdated one.
    CleanRestart,
    Reset(&'static str),
}

/// Postgres as it is once we hold the slot.
pub(crate) struct PostgresState<'a> {
    /// `VALUE.START.DATABASE`, or `None` after a crash, a promotion or a hot restore.
    pub marker: Option<&'a str>,
    /// Where the stream starts. Postgres says nothing if that leaves a gap.
    pub confirmed: Lsn,
    pub position: Lsn,
}

pub(crate) fn judge(states: &[State], present: &PostgresState<'_>) -> Continuity {
    let Some(checkpoints) = states.iter().map(|state| state.checkpoint.as_ref()).collect::<Option<Vec<_>>>()
    else {
        return Continuity::Reset(STATE_MISSING);
    };
    let life = present.marker.and_then(without_start);
    if checkpoints
        .iter()
        .any(|old| life.is_none() || without_start(&old.marker) != life || old.applied > present.position)
    {
        Continuity::Reset(BOOT_MARKER)
    } else if has_gap(states, present.confirmed) {
        Continuity::Reset(SLOT_GAP)
    } else if checkpoints.iter().all(|old| Some(old.marker.as_str()) == present.marker) {
        Continuity::Unbroken
    } else {
        Continuity::CleanRestart
    }
}

/// Whether the slot has moved past a checkpoint, whatever else is wrong.
pub(crate) fn has_gap(states: &[State], confirmed: Lsn) -> bool {
    states.iter().filter_map(|state| state.checkpoint.as_ref()).any(|old| old.applied < confirmed)
}

pub(crate) fn explain(reset_reason: &str) -> &'static str {
    match reset_reason {
        STATE_MISSING => "Redis has no checkpoint: this is the first start, or it was emptied",
        SLOT_GAP => "the slot has moved past Redis's checkpoint",
        _ => "Postgres has crashed, failed over or been restored",
    }
}

fn without_start(marker: &str) -> Option<(&str, &str)> {
    Some((marker.split_once('.')?.0, marker.rsplit_once('.')?.1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redis::state::Checkpoint;

    fn judged(buckets: &[Option<u64>], marker: Option<&str>) -> Continuity {
        let state = |applied: &Option<u64>| State {
            checkpoint: applied.map(|applied| Checkpoint { applied: Lsn(applied), marker: "a.1.5".into() }),
            ..State::default()
        };
        judge(
            &buckets.iter().map(state).collect::<Vec<_>>(),
            &PostgresState { marker, confirmed: Lsn(10), position: Lsn(20) },
        )
    }

    #[test]
    fn every_bucket_must_be_within_the_slots_reach() {
        assert_eq!(judged(&[Some(10), Some(20)], Some("a.1.5")), Continuity::Unbroken);
        assert_eq!(judged(&[Some(10), Some(9)], Some("a.1.5")), Continuity::Reset(SLOT_GAP));
        assert_eq!(judged(&[Some(10), None], Some("a.1.5")), Continuity::Reset(STATE_MISSING));
        assert_eq!(judged(&[Some(21)], Some("a.1.5")), Continuity::Reset(BOOT_MARKER));
    }

    #[test]
    fn only_the_start_time_may_differ() {
        assert_eq!(judged(&[Some(10)], Some("a.2.5")), Continuity::CleanRestart);
        for marker in [None, Some("b.1.5"), Some("a.1.6"), Some("")] {
            assert_eq!(judged(&[Some(10)], marker), Continuity::Reset(BOOT_MARKER), "{marker:?}");
        }
    }
}
