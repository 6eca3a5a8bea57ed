//! The read library against what one would write by hand.

mod entries;
mod hit_rate;
mod race;
mod reader;
mod speed;
mod stale;

pub use self::entries::entries;
pub use self::hit_rate::hit_rate;
pub use self::speed::{hits, local_hits, misses};
pub use self::stale::stale;
