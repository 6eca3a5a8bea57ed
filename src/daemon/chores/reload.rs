//! Loads from Postgres the rows that the stream could not give whole.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::daemon::context::Context;
use crate::fault::Result;
use crate::fill;
use crate::redis::connect::Redis;

const UNSERVED_PAUSE: Duration = Duration::from_millis(50);

pub(crate) async fn run(context: Arc<Context>, redis: Redis) -> Result<()> {
    let queue = &context.reloads;
    loop {
        let Some((cached_table, mut keys)) = queue.take() else {
            queue.changed().await;
            continue;
        };
        // The primary key may have changed since they were queued.
        keys.retain(|key| cached_table.fits(key));
        let dropped = match fill::load(
            &context.source(&cached_table),
            &redis,
            &keys.iter().collect::<Vec<_>>(),
        )
        .await
        {
            Ok(loaded) if !loaded.unserved => loaded.refused,
            Ok(_) => {
                let refused = keys.iter().filter(|key| !queue.push(&cached_table.label, key)).count();
                sleep(UNSERVED_PAUSE).await;
                refused
            }
            Err(fault) => {
                context.complain(&format!("reloading rows of {}", cached_table.label), &fault);
                keys.len()
            }
        };
        if dropped > 0 {
            context.metrics.table(&cached_table.label).reloads_dropped.inc_by(dropped as u64);
        }
    }
}
