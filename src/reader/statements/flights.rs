//! The misses that are under way, so that concurrent reads of one entry cost one query.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::entry::Entry;
use super::session::Epoch;
use crate::lock;

/// The proxy's client may be slow to read the result that it asked for.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// By the entry's key in Redis.
#[derive(Clone, Default)]
pub(super) struct Flights(Arc<Mutex<HashMap<Vec<u8>, Flight>>>);

#[derive(Clone)]
pub(super) struct Flight {
    /// Before its statement was sent.
    pub began: Instant,
    pub epoch: Arc<Epoch>,
    entry: watch::Receiver<Option<Arc<Entry>>>,
}

/// Held by the read that asks Postgres. Dropping it lets the others go.
pub(super) struct Lead {
    flights: Flights,
    key: Vec<u8>,
    entry: watch::Sender<Option<Arc<Entry>>>,
}

impl Flights {
    /// Gives the miss that is under way, unless that has ended with an entry for which `is_refused` holds.
    pub fn lead(
        &self,
        key: &[u8],
        epoch: &Arc<Epoch>,
        is_refused: impl Fn(&Entry) -> bool,
    ) -> Result<Lead, Flight> {
        let mut all = lock(&self.0);
        if let Some(flight) = all.get(key).filter(|it| !it.entry.borrow().as_deref().is_some_and(&is_refused))
        {
            return Err(flight.clone());
        }
        let (sender, entry) = watch::channel(None);
        all.insert(key.to_vec(), Flight { began: Instant::now(), epoch: epoch.clone(), entry });
        Ok(Lead { flights: self.clone(), key: key.to_vec(), entry: sender })
    }
}

impl Flight {
    pub fn has_ended(&self) -> bool {
        self.entry.borrow().is_some()
    }

    /// `None` if the miss has failed, or takes too long.
    pub async fn entry(&mut self) -> Option<Arc<Entry>> {
        timeout(LONGEST_WAIT, self.entry.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }
}

impl Lead {
    pub fn share(&self, entry: Arc<Entry>) {
        self.entry.send_replace(Some(entry));
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let mut all = lock(&self.flights.0);
        if all.get(&self.key).is_some_and(|flight| flight.entry.same_channel(&self.entry.subscribe())) {
            all.remove(&self.key);
        }
    }
}
