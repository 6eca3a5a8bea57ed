//! Reads rows from Redis a few megabytes at a time, however large they turn out to be.

use crate::error::{Error, Result};
use crate::protocol::key::TaggedKey;
use crate::redis::connect::Redis;
use crate::redis::script::Script;

static READ: Script = Script::new(include_str!("read.lua"));

const BYTES_PER_READ: usize = 2 << 20;
const KEYS_PER_CALL: usize = 1000;

/// The values of the first keys, and of at least one. Each run of keys in one bucket takes a round trip.
pub(super) async fn read_some(redis: &Redis, keys: &[TaggedKey]) -> Result<Vec<Option<Vec<u8>>>> {
    let (mut values, mut bytes) = (Vec::new(), 0);
    for run in keys.chunk_by(|a, b| a.bucket == b.bucket).flat_map(|run| run.chunks(KEYS_PER_CALL)) {
        let mut call = READ.call(run.len(), 64 * run.len());
        for placed in run {
            call.arg(placed.key.as_slice());
        }
        let read: Vec<Option<Vec<u8>>> =
            READ.run(redis.node(run[0].bucket), call.arg(BYTES_PER_READ - bytes)).await?;
        bytes += read.iter().flatten().map(Vec::len).sum::<usize>();
        if read.len() > run.len() || read.len() < run.len() && bytes <= BYTES_PER_READ {
            return Err(Error::redis("Redis gave another number of rows than it was asked for"));
        }
        values.extend(read);
        if bytes > BYTES_PER_READ {
            break;
        }
    }
    Ok(values)
}

/// Gives what `keep` makes of each key's position and value, so that the values are never all in memory.
pub(super) async fn read_each<T>(
    redis: &Redis,
    keys: &[TaggedKey],
    keep: impl Fn(usize, Option<Vec<u8>>) -> T,
) -> Result<Vec<T>> {
    let mut kept = Vec::with_capacity(keys.len());
    while kept.len() < keys.len() {
        for value in read_some(redis, &keys[kept.len()..]).await? {
            kept.push(keep(kept.len(), value));
        }
    }
    Ok(kept)
}
