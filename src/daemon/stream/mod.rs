//! From WAL to Redis: the replication connection, decoding, rendering, batching and the fenced write.

pub(crate) mod batch;
pub(crate) mod change_set;
pub(crate) mod changes;
mod confirm;
pub(crate) mod deferred;
mod marks;
mod outline;
mod pgoutput;
mod postponed;
pub(crate) mod reassembly;
pub(crate) mod receiver;
mod render;
pub(crate) mod replication;
mod row_encoder;
mod row_writes;
mod spool;
pub(crate) mod visibility;
pub(crate) mod writer;
