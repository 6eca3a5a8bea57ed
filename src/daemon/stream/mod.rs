//! From WAL to Redis: the replication connection, decoding, rendering, batching and the fenced write.

pub(crate) mod batch;
pub(crate) mod changes;
pub(crate) mod confirm;
pub(crate) mod pgoutput;
mod render;
pub(crate) mod replication;
mod row_encoder;
pub(crate) mod visibility;
pub(crate) mod writer;
