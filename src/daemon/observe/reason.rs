//! Why the cache was reset or the slot dropped, as logs and metrics name it.

pub(crate) const STATE_MISSING: &str = "state_missing";
pub(crate) const SLOT_GAP: &str = "slot_gap";
pub(crate) const BOOT_MARKER: &str = "boot_marker";
pub(super) const OF_RESETS: [&str; 3] = [STATE_MISSING, SLOT_GAP, BOOT_MARKER];

pub(crate) const RETAINED_WAL: &str = "retained_wal";
pub(crate) const INVALIDATED: &str = "invalidated";
pub(crate) const PUBLICATION: &str = "publication";
pub(crate) const UNDECODABLE: &str = "undecodable";
pub(crate) const TWO_PHASE: &str = "two_phase";
pub(super) const OF_DROPS: [&str; 5] = [RETAINED_WAL, INVALIDATED, PUBLICATION, UNDECODABLE, TWO_PHASE];
