//! Postgres's messages as bytes. Nothing here does I/O.

pub(crate) mod message;
pub(crate) mod pipe;
