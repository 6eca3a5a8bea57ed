//! The replication connection.

mod handshake;
mod login;
mod relay;
mod stream;

pub(crate) use login::{enable_failover, open};
pub(crate) use stream::{Event, Stream, postgres_micros};
