//! Puts tables back into the publication, on a connection of its own, because that waits for their locks.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::admin::store::Store;
use crate::admin::{self, repair::repair_publication};
use crate::daemon::context::Context;
use crate::daemon::trust::probe::Signals;
use crate::fault::Result;

const RETRY: Duration = Duration::from_secs(5);

pub(crate) async fn run(context: Arc<Context>, signals: Arc<Signals>) -> Result<()> {
    loop {
        signals.repair.notified().await;
        let session = admin::connect(&context.config.postgres).await?;
        let mended = repair_publication(&Store { session: &session, schema: &context.config.schema }).await;
        drop(session);
        match mended {
            Ok(()) => signals.hurry.notify_one(),
            Err(fault) => {
                context.complain("mending the publication", &fault);
                sleep(RETRY).await;
            }
        }
    }
}
