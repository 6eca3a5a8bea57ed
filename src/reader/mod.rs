//! The read library.

mod breaker;
mod builder;
mod cache;
#[cfg(feature = "prometheus")]
mod collector;
mod error;
mod hint;
mod hit;
mod key;
mod mget_batcher;
mod miss;
mod read;
mod single_flight;
mod stats;
mod table;
mod token;
pub mod types;

pub use builder::Builder;
pub use cache::Cache;
pub use error::Error;
pub use key::Key;
#[cfg(feature = "daemon")]
pub(crate) use read::{Reader, Request};
pub use stats::{Fallbacks, Latency, Stats, TableStats};
pub use table::Table;
pub use token::Token;
