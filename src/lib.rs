//! Reads Postgres rows through a Redis cache that the `walcache` daemon keeps current.
//!
//! A read is answered by Redis while the daemon keeps the table fresh, and otherwise by Postgres.
//! Either way it reflects every commit that finished more than `max_staleness` before it began.
//!
//! ```no_run
//! #[derive(serde::Deserialize)]
//! struct Customer {
//!     id: i64,
//!     email: String,
//! }
//!
//! # async fn example() -> Result<(), walcache::Error> {
//! let cache = walcache::Cache::connect("postgres://app@db/shop", "redis://cache").await?;
//! let customers = cache.table::<Customer>("customers")?;
//!
//! let one = customers.get(42).await?;
//! let many = customers.get_many([1, 2, 3]).await?;
//! let by_email = customers.get_by("email", "someone@example.com").await?;
//!
//! let gold = customers.list().eq("tier", "gold").desc("id").limit(20).await?;
//! let sql = "select id, email from customers where name like $1";
//! let found: Vec<Customer> = cache.query(sql, ("A%",)).await?;
//!
//! // After your own commit, to read it back:
//! let token = cache.token().await?;
//! let mine = customers.after(token).get(42).await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! - `daemon` (default) builds the `walcache` binary. An application turns it off.
//! - `prometheus` adds `Cache::collector`.

// A feature gates whole modules, so the shared ones are the same in every build, with items that only the
// daemon calls. The default build still finds what is dead.
#![cfg_attr(not(feature = "daemon"), allow(dead_code, unused_imports))]

#[cfg(feature = "daemon")]
mod admin;
#[cfg(feature = "daemon")]
mod audit;
#[cfg(feature = "daemon")]
mod cli;
#[cfg(feature = "daemon")]
mod config;
#[cfg(feature = "daemon")]
mod daemon;
mod error;
mod fill;
#[cfg(feature = "daemon")]
mod init;
mod net;
#[cfg(feature = "daemon")]
mod planner;
mod postgres;
mod protocol;
#[cfg(feature = "daemon")]
mod proxy;
mod reader;
mod redis;
#[cfg(feature = "daemon")]
mod sandbox;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The entry point of the `walcache` binary. It is no part of the library's interface.
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub use cli::main as __main;
pub use reader::{
    Builder, Cache, Cause, Error, Fallbacks, Key, Latency, List, Outcome, Query, Stats, Table, TableStats,
    Token, types,
};

/// None of our critical sections can be left half done, so poisoning says nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0x77a1);
    proptest::test_runner::Config { rng_seed, cases: 2000, failure_persistence: None, ..Default::default() }
}
