//! Single reads that arrive together share one `MGET`, which costs both sides far less than one each.
//!
//! A convoy is sent after its last read has joined, so no read gets an answer from before it began.

use std::sync::{Arc, Mutex, Weak};

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::hit::Peeked;
use super::read::{Cached, Reader};
use super::stats::Route;
use crate::key::Parts;
use crate::lock;

/// With fewer reads under way, sharing would cost more than it saves.
const CROWD: usize = 8;
const MOST_SEATS: usize = 64;

type Seats = Mutex<Vec<(Parts, oneshot::Sender<Peeked>)>>;

#[derive(Default)]
pub(super) struct Convoys {
    /// Each read under way holds a clone, so that one which is cancelled stops counting too.
    under_way: Arc<()>,
    /// Only the task that will send it owns it, so none can join a convoy whose runtime has ended.
    boarding: Mutex<Weak<Seats>>,
}

impl Reader {
    /// For a primary key on one Redis, with no token.
    pub(super) async fn peek_one(self: &Arc<Self>, cached: Cached<'_>, key: &Parts) -> Vec<Peeked> {
        let counted = self.convoys.under_way.clone();
        // A key that does not fit would send the whole convoy to Postgres.
        if Arc::strong_count(&counted) > CROWD && cached.cached_table.fits(key) {
            match timeout(cached.link.patience, self.join_convoy(key)).await {
                Ok(Ok(peeked)) => return vec![peeked],
                Err(_late) => return vec![Peeked::Elsewhere(Route::RedisDown)],
                Ok(Err(_abandoned)) => {}
            }
        }
        cached.rows(std::slice::from_ref(key), None).await
    }

    fn join_convoy(self: &Arc<Self>, key: &Parts) -> oneshot::Receiver<Peeked> {
        let (sender, answer) = oneshot::channel();
        let mut boarding = lock(&self.convoys.boarding);
        match boarding.upgrade().filter(|seats| lock(seats).len() < MOST_SEATS) {
            Some(seats) => lock(&seats).push((key.clone(), sender)),
            None => {
                let seats = Arc::new(Mutex::new(vec![(key.clone(), sender)]));
                *boarding = Arc::downgrade(&seats);
                drop(boarding);
                tokio::spawn(self.clone().send_convoy(seats));
            }
        }
        answer
    }

    async fn send_convoy(self: Arc<Self>, seats: Arc<Seats>) {
        // Lets the tasks that are ready to run join first.
        tokio::task::yield_now().await;
        let (keys, senders): (Vec<_>, Vec<_>) = {
            // Both under this lock, so that no read joins between the emptying and the drop.
            let _boarding = lock(&self.convoys.boarding);
            let taken = lock(&seats).drain(..).unzip();
            drop(seats);
            taken
        };
        let Ok(cached) = self.cached() else { return };
        for (sender, peeked) in senders.into_iter().zip(cached.rows(&keys, None).await) {
            let _ = sender.send(peeked);
        }
    }
}
