//! The read library. Imports point down this list:
//!
//! - `builder`, `cache`, `table`, `list`, `query`: what an application calls.
//! - `rows`, `queries`: the course of each kind of read, from the cache or else from Postgres.
//! - `statements`: the cache of statements, which the proxy uses too.
//! - `table_source`, `safe_read`, `single_flight`: what those have in common.
//! - `servers`, with its `breaker`, `boot_marker`, `local` rows and the tokens of `exact` reads.

mod batcher;
mod boot_marker;
mod breaker;
mod builder;
mod cache;
#[cfg(feature = "prometheus")]
mod collector;
mod consistency;
mod decode;
mod error;
mod exact;
mod key;
mod list;
mod local;
mod outcome;
mod queries;
mod query;
mod route;
mod rows;
mod safe_read;
mod servers;
mod single_flight;
pub(crate) mod statements;
mod stats;
mod table;
mod table_source;
mod token;
pub mod types;
#[cfg(test)]
mod vectors;

pub use builder::Builder;
pub use cache::Cache;
pub(crate) use consistency::Consistency;
pub use error::{Cause, Error};
pub use key::Key;
pub use list::List;
pub use outcome::Outcome;
pub(crate) use queries::Parameters;
pub use query::Query;
pub(crate) use rows::Request;
pub use stats::{Fallbacks, Latency, Stats, TableStats};
pub use table::Table;
pub use token::Token;
