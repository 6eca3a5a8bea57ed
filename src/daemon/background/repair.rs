//! Keeps the publication and the manifest in order, on connections of its own, because that waits for locks.
//! A failure here is logged and tried again. It never ends the stream, which the other tables depend on.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::admin::store::Store;
use crate::admin::{
    self,
    repair::{repair_when_safe, unpublish_unwritable},
};
use crate::daemon::context::Context;
use crate::daemon::freshness::probe::Signals;
use crate::error::Result;
use crate::protocol::key::Pattern;

const RETRY: Duration = Duration::from_secs(2);

/// Mends the publication whenever a probe finds that it needs it.
pub(crate) async fn run(context: Arc<Context>, signals: Arc<Signals>) -> Result<()> {
    loop {
        signals.repair.notified().await;
        until_done(&context, "repairing the publication", Job::Publish).await;
        signals.hurry.notify_one();
    }
}

/// Takes retired patterns off the manifest, once their keys are swept.
pub(crate) async fn forget_patterns(context: Arc<Context>, patterns: Vec<Pattern>) -> Result<()> {
    until_done(&context, "forgetting swept keys", Job::Forget(&patterns)).await;
    Ok(())
}

#[derive(Clone, Copy)]
enum Job<'a> {
    Publish,
    Forget(&'a [Pattern]),
}

async fn until_done(context: &Context, activity: &str, job: Job<'_>) {
    while let Err(error) = attempt(context, job).await {
        context.log_retry(activity, &error);
        sleep(RETRY).await;
    }
}

async fn attempt(context: &Context, job: Job<'_>) -> Result<()> {
    let session = admin::connect(&context.config.postgres).await?;
    let store = Store { session: &session, schema: &context.config.schema };
    match job {
        Job::Publish => {
            let (statements, errors): (Vec<_>, Vec<_>) =
                unpublish_unwritable(&store).await?.into_iter().unzip();
            context.metrics.show_unwritable(&statements);
            let repaired = repair_when_safe(&store).await;
            errors.into_iter().next().map_or(repaired, Err)
        }
        Job::Forget(patterns) => store.forget(patterns).await,
    }
}
