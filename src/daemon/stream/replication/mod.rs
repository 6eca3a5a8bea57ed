//! The replication connection.

mod handshake;
mod login;
mod relay;
mod stream;

pub(crate) use login::open;
pub(crate) use stream::{Event, Stream, postgres_micros};
