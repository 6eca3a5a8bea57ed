//! Real servers and the built binary, for tests. Whatever goes wrong here panics, and every wait has a deadline.
//!
//! ```ignore
//! let rig = Rig::new().await;               // a Postgres with `t (id int primary key, v text)`, and a Redis
//! let _daemon = rig.start(["t"]).await;     // killed when dropped
//! rig.pg.sql("insert into t values (1, 'a')").await;
//! rig.settle().await;
//! assert_eq!(rig.raw("t:1").await, rig.pg.oracle("t", "id = 1").await);
//! ```

mod cli;
mod cluster;
mod config;
mod daemon;
mod data_directory;
mod held_commit;
mod memory;
mod postgres;
mod proxy;
mod redis;
mod replica;
mod rig;
mod self_test;
mod sentinel;
mod session;
mod slot;
mod token;
mod wait;
mod wire_proxy;

pub use nix::sys::signal::Signal;
pub use serde_json::{Value, json};

pub use self::cli::{Output, Reader, Source, assert_mentions, run, walcache};
pub use self::cluster::Cluster;
pub use self::config::{Config, MAX_STALENESS};
pub use self::daemon::Daemon;
pub use self::data_directory::Backup;
pub use self::held_commit::ABSENT_STANDBY;
pub use self::memory::EVICTION_POLICIES;
pub use self::postgres::Postgres;
pub use self::proxy::{Counter, Hold, Proxy};
pub use self::redis::{Redis, Store};
pub use self::rig::Rig;
pub use self::sentinel::Sentinel;
pub use self::session::{Session, literal};
pub use self::token::until_with_token;
pub use self::wait::{PATIENCE, blocking, in_time, stays, until, until_eq, until_some, within};
pub use self::wire_proxy::WireProxy;
pub(crate) use crate::sandbox::{Port, Process};
