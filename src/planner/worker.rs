//! The thread on which statements are parsed and walked: away from the stream, and with room to recurse.
//!
//! There is only ever one, because the parser takes a `pthread` key for each thread and never gives it back.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, mpsc};

use tokio::sync::oneshot;

use super::refusal::{Allowed, refuse};
use crate::protocol::plan::Reason;

/// Only the pages that are used take memory.
const STACK_SIZE: usize = 256 << 20;

type Job = Box<dyn FnOnce() + Send>;

static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::channel::<Job>();
    let work = move || jobs.into_iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
    if let Err(error) = std::thread::Builder::new().name("planner".into()).stack_size(STACK_SIZE).spawn(work)
    {
        tracing::error!("no statement will be cached, because the planner's thread did not start: {error}");
    }
    sender
});

/// Each caller waits for its job, so no more are queued than there are callers.
pub(super) async fn run<T: Send + 'static>(job: impl FnOnce() -> Allowed<T> + Send + 'static) -> Allowed<T> {
    let (sender, outcome) = oneshot::channel();
    let _ = JOBS.send(Box::new(move || drop(sender.send(job()))));
    let failed = |_| refuse(Reason::Unsupported, "the planner failed on it: see the daemon's log");
    outcome.await.map_err(failed)?
}
