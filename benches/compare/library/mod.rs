//! The read library against what one would write by hand.

mod entries;
mod race;
mod reader;
mod speed;
mod stale;

pub use self::entries::{GROUP_SIZE, GROUPS, QUERY, entries, grouped_rig};
pub use self::race::{Race, Read, demand};
pub use self::reader::{Row, connect};
pub use self::speed::{hits, local_hits, misses};
pub use self::stale::stale;
