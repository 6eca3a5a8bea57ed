//! Lets concurrent misses on one key share a load.
//!
//! A load runs as a task of its own, so a caller who gives up abandons neither a lease nor those who joined.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tracing::Instrument;

use super::miss::Loaded;
use super::read::{Reader, Request};
use crate::fault::{Fault, Kind, Result};
use crate::key::Parts;
use crate::lock;

/// A caller whom the first load does not suit joins the next, which began after it did. Then it goes alone.
const SHARED_ROUNDS: usize = 2;

type Question = (Option<String>, Parts);
type Outcome = Option<Result<Vec<Loaded>>>;

/// A place in a load that is under way.
#[derive(Clone)]
struct Seat {
    outcome: watch::Receiver<Outcome>,
    number: usize,
}

#[derive(Default)]
pub(super) struct Flights(Mutex<HashMap<Question, Seat>>);

/// What a caller needs of an answer that was loaded for somebody else.
struct Need {
    began: Instant,
    has_token: bool,
    max_staleness: Duration,
}

impl Need {
    fn is_met_by(&self, loaded: &Loaded) -> bool {
        match (loaded.from_cache, self.has_token) {
            (true, true) => false,
            // The cache's answer has used the bound up already.
            (true, false) | (false, true) => loaded.asked_at >= self.began,
            (false, false) => loaded.asked_at + self.max_staleness >= self.began,
        }
    }
}

impl Reader {
    pub(super) async fn load_together(
        self: &Arc<Self>,
        request: Request<'_>,
        keys: &[&Parts],
        began: Instant,
        may_fill: bool,
    ) -> Result<Vec<Loaded>> {
        // A table that is not cached has no bound, and its readers expect their own writes.
        let bound = self
            .source
            .cached_table
            .load()
            .as_ref()
            .map(|cached_table| cached_table.settings.max_staleness());
        let need =
            Need { began, has_token: request.token.is_some(), max_staleness: bound.unwrap_or_default() };
        let mut loaded = vec![None; keys.len()];
        let mut waiting: Vec<_> = (0..keys.len()).collect();
        let mut round = 0;
        while !waiting.is_empty() {
            let wanted = waiting.iter().map(|&position| keys[position]);
            let seats = self.board(request, wanted, may_fill, round < SHARED_ROUNDS);
            for (&position, (mut seat, is_own)) in waiting.iter().zip(seats) {
                let outcome = seat.outcome.wait_for(Option::is_some).await;
                loaded[position] = match outcome.as_deref() {
                    Ok(Some(Ok(all))) => {
                        all.get(seat.number).filter(|one| is_own || need.is_met_by(one)).cloned()
                    }
                    // Somebody else's bad key is not our error.
                    Ok(Some(Err(fault))) if is_own || fault.kind != Kind::Key => return Err(fault.clone()),
                    _ => None,
                };
                if is_own && loaded[position].is_none() {
                    return Err(Fault::postgres(
                        "the read was cut short because the runtime is shutting down",
                    ));
                }
            }
            waiting.retain(|&position| loaded[position].is_none());
            round += 1;
        }
        Ok(loaded.into_iter().flatten().collect())
    }

    /// Gives each key a seat, and says whether it is in the load that this call starts.
    fn board<'k>(
        self: &Arc<Self>,
        request: Request<'_>,
        keys: impl Iterator<Item = &'k Parts>,
        may_fill: bool,
        share: bool,
    ) -> Vec<(Seat, bool)> {
        let (sender, outcome) = watch::channel(None);
        let mut flight = Flight {
            reader: self.clone(),
            lookup: request.lookup.map(str::to_owned),
            keys: Vec::new(),
            share,
        };
        let mut unshared = HashMap::new();
        let mut shared = lock(&self.flights.0);
        let under_way = if share { &mut *shared } else { &mut unshared };
        let seats = keys
            .map(|key| match under_way.entry((flight.lookup.clone(), key.clone())) {
                Entry::Occupied(seat) => (seat.get().clone(), seat.get().outcome.same_channel(&outcome)),
                Entry::Vacant(place) => {
                    flight.keys.push(key.clone());
                    (
                        place
                            .insert(Seat { outcome: outcome.clone(), number: flight.keys.len() - 1 })
                            .clone(),
                        true,
                    )
                }
            })
            .collect();
        drop(shared);
        if !flight.keys.is_empty() {
            let token = request.token.cloned();
            let flying = async move {
                let request = Request { lookup: flight.lookup.as_deref(), token: token.as_ref() };
                let loaded =
                    flight.reader.load(request, &flight.keys.iter().collect::<Vec<_>>(), may_fill).await;
                drop(flight);
                sender.send_replace(Some(loaded));
            };
            tokio::spawn(flying.in_current_span());
        }
        seats
    }
}

/// Takes its seats off the list when it ends, however it ends.
struct Flight {
    reader: Arc<Reader>,
    lookup: Option<String>,
    keys: Vec<Parts>,
    share: bool,
}

impl Drop for Flight {
    fn drop(&mut self) {
        if self.share {
            let mut under_way = lock(&self.reader.flights.0);
            for key in self.keys.drain(..) {
                under_way.remove(&(self.lookup.clone(), key));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_answer_is_never_older_than_the_token_or_the_bound_allows() {
        let origin = Instant::now();
        let met = |asked_second, from_cache, has_token| {
            let need = Need {
                began: origin + Duration::from_secs(10),
                has_token,
                max_staleness: Duration::from_secs(2),
            };
            need.is_met_by(&Loaded {
                json: None,
                from_cache,
                asked_at: origin + Duration::from_secs(asked_second),
            })
        };
        assert!(met(8, false, false) && !met(7, false, false));
        assert!(met(10, false, true) && !met(9, false, true));
        assert!(met(10, true, false) && !met(9, true, false));
        assert!(!met(11, true, true));
    }
}
