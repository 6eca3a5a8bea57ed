//! Gets a statement's plan from Redis, and asks the daemon for one that is not there.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::cache::Shared;
use super::fresh_keys::Tables;
use super::outbox::Letter;
use super::session::Epoch;
use super::statement::StatementState;
use crate::lock;
use crate::protocol::plan::{Cacheable, Decision, Plan};
use crate::protocol::want;
use crate::reader::route::Route;

const REFUSAL_HOLDS: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
/// For this long after the first want, reads of the same values wait for the plan, and can then share one miss.
const PLAN_IS_DUE: Duration = Duration::from_millis(50);
const BETWEEN_LOOKS: Duration = Duration::from_millis(3);

pub(super) struct KnownPlan {
    pub epoch: Arc<Epoch>,
    read_at: Instant,
    /// The error is a refusal.
    pub body: Result<Body, (Route, String)>,
}

pub(super) struct Body {
    pub plan: Cacheable,
    pub tables: Tables,
    /// The first argument of `walcache.read_set`.
    pub scans: Arc<str>,
}

impl KnownPlan {
    pub fn holds(&self, epoch: &Arc<Epoch>, now: Instant) -> bool {
        self.epoch == *epoch && (self.body.is_ok() || now < self.read_at + REFUSAL_HOLDS)
    }
}

/// A want that has not been answered yet.
pub(super) struct Wanted {
    epoch: Arc<Epoch>,
    first_sent: Instant,
    values_hash: u64,
    pause: Duration,
    next: Instant,
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Send,
    SendAgain,
    Wait,
    Pass,
}

fn step(wanted: &mut Option<Wanted>, epoch: &Arc<Epoch>, values_hash: u64, now: Instant) -> Step {
    match wanted.as_mut().filter(|wanted| wanted.epoch == *epoch) {
        None => {
            let (epoch, pause) = (epoch.clone(), FIRST_PAUSE);
            *wanted = Some(Wanted { epoch, first_sent: now, values_hash, pause, next: now + pause });
            Step::Send
        }
        Some(wanted) if now >= wanted.next => {
            wanted.pause = (wanted.pause * 2).min(LONGEST_PAUSE);
            wanted.next = now + wanted.pause;
            Step::SendAgain
        }
        Some(wanted) if wanted.values_hash == values_hash && now < wanted.first_sent + PLAN_IS_DUE => {
            Step::Wait
        }
        Some(_) => Step::Pass,
    }
}

impl Shared {
    pub(super) async fn fetch_plan(
        &self,
        state: &StatementState,
        values_hash: u64,
        arrived: Instant,
    ) -> Result<Arc<KnownPlan>, Route> {
        loop {
            let epoch = self.fresh_keys.live_epoch(arrived).await?;
            if let Some(known) = state.plan.load_full().filter(|known| known.holds(&epoch, arrived)) {
                return Ok(known);
            }
            if let Some(known) = self.read_plan(state, &epoch).await? {
                state.plan.store(Some(known.clone()));
                *lock(&state.wanted) = None;
                return Ok(known);
            }
            let next = step(&mut lock(&state.wanted), &epoch, values_hash, Instant::now());
            match next {
                Step::Wait => sleep(BETWEEN_LOOKS).await,
                Step::Pass => return Err(Route::NoPlan),
                Step::Send | Step::SendAgain => {
                    if next == Step::SendAgain {
                        self.keyspace.doubt();
                    }
                    let json =
                        serde_json::to_vec(&state.want).ok().filter(|json| json.len() <= want::LARGEST);
                    self.outbox.post(Letter::Want(json.ok_or(Route::TooLarge)?));
                    return Err(Route::NoPlan);
                }
            }
        }
    }

    async fn read_plan(
        &self,
        state: &StatementState,
        epoch: &Arc<Epoch>,
    ) -> Result<Option<Arc<KnownPlan>>, Route> {
        let reached = self.keyspace.for_reads()?;
        let (installation, want) = (&reached.installation, &state.want);
        let key =
            reached.home.tagged(installation.keys.plan(&installation.salt, &want.statement, &want.schemas));
        let plan = reached.get(&key, reached.home).await?.and_then(|json| Plan::parse(&json));
        let Some(plan) = plan.filter(|plan| plan.catalog == epoch.catalog) else { return Ok(None) };
        let body = match plan.decision {
            Decision::Refused(refusal) => Err((Route::from(refusal.reason), refusal.detail)),
            Decision::Cacheable(mut plan) => Ok(Body {
                tables: plan.tables.iter().map(|label| self.fresh_keys.table(label)).collect(),
                scans: plan
                    .read_set
                    .as_mut()
                    .map(|it| it.scans.take().to_string())
                    .unwrap_or_default()
                    .into(),
                plan,
            }),
        };
        Ok(Some(Arc::new(KnownPlan { epoch: epoch.clone(), read_at: Instant::now(), body })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_want_that_is_not_answered_is_sent_ever_less_often() {
        let epoch = |catalog: &str| Arc::new(Epoch { marker: "m".to_owned(), catalog: catalog.to_owned() });
        let (mut wanted, origin) = (None, Instant::now());
        let mut at = |ms, catalog, values| {
            step(&mut wanted, &epoch(catalog), values, origin + Duration::from_millis(ms))
        };
        assert_eq!([at(0, "1", 7), at(49, "1", 7), at(49, "1", 8)], [Step::Send, Step::Wait, Step::Pass]);
        let again: Vec<_> = (1..=200).filter(|second| at(second * 1000, "1", 7) != Step::Pass).collect();
        assert_eq!(again, [1, 3, 7, 15, 31, 63, 127, 191]);
        assert_eq!(at(200_000, "2", 7), Step::Send);
    }
}
