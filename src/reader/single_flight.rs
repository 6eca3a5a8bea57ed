//! Lets concurrent misses on one key, list or query share a load.
//!
//! A load runs as a task of its own, so a caller who gives up abandons neither a lease nor those who joined.
//! A caller takes another's answer only if the server was asked late enough for its own token and bound.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tracing::Instrument;

use super::route::Route;
use crate::error::{Error, Kind, Result};
use crate::lock;

/// A caller whom the first load does not suit joins the next, which began after it did. Then it loads alone.
const SHARED_ROUNDS: usize = 2;

#[derive(Clone)]
pub(super) struct Loaded {
    /// `None` for a row that does not exist.
    pub json: Option<Vec<u8>>,
    /// `Hit` if Redis had it after all, and a fallback if the load found that it cannot be cached.
    pub route: Route,
    /// When the server that answered was asked.
    pub asked_at: Instant,
}

impl Loaded {
    /// How to count a read that came to the load for `reason`.
    pub fn route_after(&self, reason: Route) -> Route {
        if self.route == Route::Miss { reason } else { self.route }
    }
}

/// What a caller needs of an answer that was loaded for somebody else.
pub(super) struct Need {
    pub began: Instant,
    pub has_token: bool,
    pub max_staleness: Duration,
}

impl Need {
    fn is_met_by(&self, loaded: &Loaded) -> bool {
        match (loaded.route.is_hit(), self.has_token) {
            // The fresh key was checked against the token of whoever began the load, not against ours.
            (true, true) => false,
            // Redis may be a whole `max_staleness` behind when it answers, which leaves no room for an
            // answer from before this read began. Nor does a token, which may be from just before it.
            (true, false) | (false, true) => loaded.asked_at >= self.began,
            (false, false) => loaded.asked_at + self.max_staleness >= self.began,
        }
    }
}

/// One question's part in a load that is under way.
#[derive(Clone)]
struct Share {
    outcome: watch::Receiver<Option<Result<Vec<Loaded>>>>,
    position: usize,
}

type UnderWay<Q> = Arc<Mutex<HashMap<Q, Share>>>;

pub(super) struct SingleFlight<Q>(UnderWay<Q>);

impl<Q> Default for SingleFlight<Q> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<Q: Clone + Eq + Hash + Send + 'static> SingleFlight<Q> {
    /// One answer for each question. `load` is given those that nobody is loading, and answers them in order.
    pub async fn load<F>(
        &self,
        questions: &[Q],
        need: Need,
        load: impl Fn(Vec<Q>) -> F,
    ) -> Result<Vec<Loaded>>
    where
        F: Future<Output = Result<Vec<Loaded>>> + Send + 'static,
    {
        let mut loaded = vec![None; questions.len()];
        let mut waiting: Vec<_> = (0..questions.len()).collect();
        let mut round = 0;
        while !waiting.is_empty() {
            let under_way = if round < SHARED_ROUNDS { self.0.clone() } else { UnderWay::default() };
            let shares = join(under_way, waiting.iter().map(|&position| &questions[position]), &load);
            for (&position, (mut share, is_own)) in waiting.iter().zip(shares) {
                let outcome = share.outcome.wait_for(Option::is_some).await;
                loaded[position] = match outcome.as_deref() {
                    Ok(Some(Ok(all))) => {
                        all.get(share.position).filter(|one| is_own || need.is_met_by(one)).cloned()
                    }
                    // Somebody else's bad key is not our error.
                    Ok(Some(Err(error))) if is_own || error.kind != Kind::Key => return Err(error.clone()),
                    _ => None,
                };
                if is_own && loaded[position].is_none() {
                    return Err(cut_short());
                }
            }
            waiting.retain(|&position| loaded[position].is_none());
            round += 1;
        }
        Ok(loaded.into_iter().flatten().collect())
    }

    pub async fn load_one<F>(&self, question: Q, need: Need, load: impl Fn() -> F) -> Result<Loaded>
    where
        F: Future<Output = Result<Loaded>> + Send + 'static,
    {
        let load = |_| futures_util::TryFutureExt::map_ok(load(), |loaded| vec![loaded]);
        self.load(&[question], need, load).await?.pop().ok_or_else(cut_short)
    }
}

pub(super) fn cut_short() -> Error {
    Error::postgres("the read was cut short because the runtime is shutting down")
}

/// Gives each question a share, and says whether that is in the load which this call starts.
fn join<'q, Q, F>(
    under_way: UnderWay<Q>,
    questions: impl Iterator<Item = &'q Q>,
    load: &impl Fn(Vec<Q>) -> F,
) -> Vec<(Share, bool)>
where
    Q: Clone + Eq + Hash + Send + 'static,
    F: Future<Output = Result<Vec<Loaded>>> + Send + 'static,
{
    let (sender, outcome) = watch::channel(None);
    let mut own = Vec::new();
    let mut listed = lock(&under_way);
    let shares = questions
        .map(|question| match listed.entry(question.clone()) {
            Entry::Occupied(share) => (share.get().clone(), share.get().outcome.same_channel(&outcome)),
            Entry::Vacant(place) => {
                own.push(question.clone());
                (place.insert(Share { outcome: outcome.clone(), position: own.len() - 1 }).clone(), true)
            }
        })
        .collect();
    drop(listed);
    if !own.is_empty() {
        let (loading, registration) = (load(own.clone()), Registration { under_way, questions: own });
        let task = async move {
            let loaded = loading.await;
            drop(registration);
            sender.send_replace(Some(loaded));
        };
        tokio::spawn(task.in_current_span());
    }
    shares
}

/// Takes a load's questions off the list when it ends, however it ends.
struct Registration<Q: Eq + Hash> {
    under_way: UnderWay<Q>,
    questions: Vec<Q>,
}

impl<Q: Eq + Hash> Drop for Registration<Q> {
    fn drop(&mut self) {
        let mut under_way = lock(&self.under_way);
        for question in &self.questions {
            under_way.remove(question);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_answer_is_never_older_than_the_token_or_the_bound_allows() {
        let origin = Instant::now();
        let at = |second| origin + Duration::from_secs(second);
        let met = |asked_second, route, has_token| {
            let need = Need { began: at(10), has_token, max_staleness: Duration::from_secs(2) };
            need.is_met_by(&Loaded { json: None, route, asked_at: at(asked_second) })
        };
        assert!(met(8, Route::Miss, false) && !met(7, Route::Miss, false));
        assert!(met(10, Route::Miss, true) && !met(9, Route::Miss, true));
        assert!(met(10, Route::Hit, false) && !met(9, Route::Hit, false));
        assert!(!met(11, Route::Hit, true));
    }
}
