//! Drops the slot from a former primary. That may come back as a standby long after the switchover.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::admin::{self, stray_slots::StraySlot};
use crate::daemon::context::Context;
use crate::error::Result;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(crate) async fn run(context: Arc<Context>) -> Result<()> {
    let mut pause = FIRST_PAUSE;
    loop {
        if context.config.postgres.has_several_hosts()
            && let Err(error) = drop_all(&context).await
        {
            context.log_retry("dropping a former primary's slot", &error);
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// A host that is down is no fault of ours, so it is passed over.
async fn drop_all(context: &Context) -> Result<()> {
    let config = &context.config;
    let primary = admin::connect(&config.postgres).await?;
    for stray in
        StraySlot::find(&config.postgres, &primary, &config.settings.slot).await.into_iter().flatten()
    {
        stray.drop().await?;
        tracing::info!(host = %stray.host(), "dropped the slot that a former primary still had");
    }
    Ok(())
}
