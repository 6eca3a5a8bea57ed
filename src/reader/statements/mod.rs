//! The cache of statements, for `Cache::query`, lists and the proxy alike. It knows nothing of how a statement is
//! sent or what its result means: a caller looks a read up, and is told what to do next.
//!
//! An entry holds a result, and the stamps that its tables had before Postgres was asked. A commit that was applied
//! before those were read is in the result, because the daemon applies one only once queries can see it. A commit
//! applied later raises a stamp. So an entry is right while its stamps are the current ones, or while no later change
//! has left a mark that is in its read set.
//!
//! - `cache`, `plans`, `hit`, `miss`: the course of a lookup.
//! - `fresh_keys`, `change_sets`, `outbox`, `installation`: its I/O.
//! - `verdict`, `entry`, `session`, `backoff`, `values`, `key_marks`: its decisions, with no I/O.

mod backoff;
mod cache;
mod change_sets;
mod counts;
mod entry;
mod flights;
mod fresh_keys;
mod hit;
mod installation;
mod key_marks;
mod lookup;
mod miss;
#[cfg(test)]
mod model;
mod outbox;
mod plans;
mod reuse;
mod session;
mod statement;
mod store;
mod ticket;
mod values;
mod verdict;

pub(crate) use crate::reader::route::Route;
pub(crate) use cache::StatementCache;
pub(crate) use lookup::{Freshness, Lookup, Pass, Read};
pub(crate) use session::{Epoch, Session, SessionQuestion};
pub(crate) use statement::Statement;
pub(crate) use ticket::Ticket;
pub(crate) use values::{Parameter, Parameters, Value};
