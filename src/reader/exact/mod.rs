//! Exact reads. Such a read asks Postgres for its WAL position, and is a hit only once the daemon has applied that.
//! It then reflects every commit that finished before it began, whoever made it.

mod lag;
mod positions;
mod rule;

pub(super) use lag::{Lag, Wait};
pub(super) use positions::{Positions, Taken};
#[cfg(test)]
pub(super) use rule::{Position, TokenRule};
