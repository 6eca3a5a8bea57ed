//! Postgres's messages as bytes. Nothing here does I/O.

pub(super) mod message;
pub(super) mod pipe;
