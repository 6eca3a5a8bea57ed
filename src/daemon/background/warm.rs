//! Warms a table that has `warm = true`.

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::audit::compare::NOT_SERVED;
use crate::audit::pace::Pace;
use crate::audit::warm::{Tally, Warming};
use crate::daemon::context::Context;
use crate::protocol::cached_table::CachedTable;
use crate::redis::connect::Redis;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// After a failure, as on a full Redis, it pauses ever longer and goes on where it stopped. It holds the `turn`,
/// which one table has at a time, only while it works. False if it has to begin anew.
pub(super) async fn run(context: &Context, redis: &Redis, turn: &Semaphore, table: &CachedTable) -> bool {
    let (source, mut warming, mut pause) = (context.source(table), Warming::default(), FIRST_PAUSE);
    loop {
        let turn = turn.acquire().await;
        let warmed = warming.run(&source, redis, Pace::new(None), |_| {}).await;
        drop(turn);
        let error = match warmed {
            Ok(Tally { rows, loaded, too_large }) => {
                tracing::info!(table = %table.label, rows, loaded, too_large, "warmed");
                return true;
            }
            Err(error) => error,
        };
        context.log_retry(&format!("warming {}", table.label), &error);
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
        if error.definite || error.has_code(NOT_SERVED) {
            return false;
        }
    }
}
