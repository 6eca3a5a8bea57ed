//! The read library. Imports point down this list:
//!
//! - `builder`, `cache`, `table`, `list`, `query`: what an application calls.
//! - `rows`, `lists`, `queries`: the course of each kind of read, from Redis or else from Postgres.
//! - `table_source`, `safe_read`, `single_flight`, `backoff`: what those have in common.
//! - `servers`, with its `breaker`, `boot_marker` and `local` cache.

mod backoff;
mod boot_marker;
mod breaker;
mod builder;
mod cache;
#[cfg(feature = "prometheus")]
mod collector;
mod decode;
mod error;
mod key;
mod list;
mod lists;
mod local;
mod queries;
mod query;
mod route;
mod rows;
mod safe_read;
mod servers;
mod single_flight;
mod stats;
mod table;
mod table_source;
mod token;
pub mod types;
#[cfg(test)]
mod vectors;

pub use builder::Builder;
pub use cache::Cache;
pub use error::{Cause, Error};
pub use key::Key;
pub use list::List;
pub(crate) use queries::Parameters;
pub use query::Query;
pub(crate) use rows::Request;
pub use stats::{Fallbacks, Latency, Stats, TableStats};
pub use table::Table;
pub use token::Token;
