//! Single reads that arrive together share one `MGET`, which costs both sides far less than one each.
//!
//! A batch is sent after its last read has joined, so no read gets an answer from before it began.

use std::sync::{Arc, Mutex, Weak};

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::hit::{CachedRows, Found};
use crate::lock;
use crate::protocol::key::Parts;
use crate::reader::route::Route;
use crate::reader::table_source::TableSource;

/// With no more reads than this under way, batching would cost more than it saves.
const FEW_READS: usize = 8;
const MOST_KEYS: usize = 64;

type Batch = Mutex<Vec<(Parts, oneshot::Sender<Found>)>>;

pub(super) struct MgetBatcher {
    source: Arc<TableSource>,
    /// Each read under way holds a clone, so that one which is cancelled stops counting too.
    under_way: Arc<()>,
    /// Only the task that will send it owns it, so no read can join a batch whose runtime has ended.
    open: Arc<Mutex<Weak<Batch>>>,
}

impl MgetBatcher {
    pub fn new(source: Arc<TableSource>) -> Self {
        Self { source, under_way: Arc::default(), open: Arc::default() }
    }

    /// For a primary key on one Redis, with no token.
    pub async fn find(&self, rows: &CachedRows<'_>, key: &Parts) -> Vec<Found> {
        let counted = self.under_way.clone();
        // A key with the wrong number of parts would send the whole batch to Postgres.
        if Arc::strong_count(&counted) > FEW_READS && rows.table.fits(key) {
            match timeout(rows.connected.breaker.timeout, self.join(key)).await {
                Ok(Ok(found)) => return vec![found],
                Err(_late) => return vec![Err(Route::RedisDown)],
                Ok(Err(_never_sent)) => {}
            }
        }
        rows.by_primary_key(&[key]).await
    }

    fn join(&self, key: &Parts) -> oneshot::Receiver<Found> {
        let (sender, answer) = oneshot::channel();
        let mut open = lock(&self.open);
        match open.upgrade().filter(|batch| lock(batch).len() < MOST_KEYS) {
            Some(batch) => lock(&batch).push((key.clone(), sender)),
            None => {
                let batch = Arc::new(Mutex::new(vec![(key.clone(), sender)]));
                *open = Arc::downgrade(&batch);
                drop(open);
                tokio::spawn(send(self.source.clone(), self.open.clone(), batch));
            }
        }
        answer
    }
}

async fn send(source: Arc<TableSource>, open: Arc<Mutex<Weak<Batch>>>, batch: Arc<Batch>) {
    // Lets the tasks that are ready to run join first.
    tokio::task::yield_now().await;
    let (keys, senders): (Vec<_>, Vec<_>) = {
        // Under this lock, no read can join between the emptying and the drop, and be left out of the `MGET`.
        let _open = lock(&open);
        let taken = lock(&batch).drain(..).unzip();
        drop(batch);
        taken
    };
    let Ok(rows) = CachedRows::of(&source, None) else { return };
    let keys: Vec<_> = keys.iter().collect();
    for (sender, found) in senders.into_iter().zip(rows.by_primary_key(&keys).await) {
        let _ = sender.send(found);
    }
}
