//! Makes the plans that readers want, and keeps count of what came of them. No failure here ends the stream.

pub(crate) mod inbox;
pub(crate) mod purge;
mod registry;
pub(crate) mod top;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use self::registry::{LIFETIME, PlanNote};
use super::context::Context;
use super::freshness::probe::Probe;
use super::observe::wants::Outcome;
use crate::admin::{self, store::json};
use crate::error::Result;
use crate::postgres::session::Session;
use crate::protocol::key::Bucket;
use crate::protocol::plan::{Decision, Plan};
use crate::protocol::want::PlanWant;
use crate::redis::connect::Redis;
use crate::{lock, planner};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// With more wants waiting than this, planning takes only half of the time, to spare Postgres and the stream.
const FLOOD: usize = 500;
const FAILURE_PAUSE: Duration = Duration::from_millis(100);

struct Plans {
    context: Arc<Context>,
    redis: Redis,
    /// Opened for the first want, since many installations have none.
    session: Option<Session>,
    /// The catalog epoch that the tracked columns are for.
    catalog: String,
}

pub(crate) async fn run(context: Arc<Context>, redis: Redis, probes: watch::Receiver<Probe>) -> Result<()> {
    let mut plans = Plans { context: context.clone(), redis, session: None, catalog: String::new() };
    context.plans.has_counts.store(true, Relaxed);
    let mut reports = interval(REPORT_INTERVAL);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let want = tokio::select! {
            want = context.plans.next() => Some(want),
            _ = reports.tick() => None,
        };
        // Before the catalog is read, so that a plan is never older than its epoch.
        let (probe, began) = (probes.borrow().clone(), Instant::now());
        if let Err(error) = plans.evict(&probe, want.is_none()).await {
            context.log_dropped("deleting unused plans", &error);
        }
        let Some((key, want, waiting)) = want else {
            if context.plans.has_counts.swap(false, Relaxed)
                && let Err(error) = top::publish(&context, &plans.redis, &probe.manifest).await
            {
                context.log_dropped("writing the counts for `top`", &error);
            }
            continue;
        };
        match plans.plan(&key, &want, &probe).await {
            Ok(outcome) => context.metrics.wants.count(outcome, 1),
            Err(error) => {
                context.metrics.wants.count(Outcome::Failed, 1);
                context.log_dropped("planning a statement", &error);
                sleep(FAILURE_PAUSE).await;
            }
        }
        if waiting > FLOOD {
            sleep(began.elapsed()).await;
        }
    }
}

impl Plans {
    async fn plan(&mut self, key: &str, want: &PlanWant, probe: &Probe) -> Result<Outcome> {
        let session = match self.session.take().filter(|session| !session.connection.client.is_closed()) {
            Some(session) => session,
            None => admin::connect_to_plan(&self.context.config.postgres).await?,
        };
        let tracked = self.context.tracked.borrow().clone();
        let may_track = |table: &str, column: &str| tracked.has_room_for(table, column);
        let planned =
            planner::plan(&session, &probe.manifest, &want.statement, &want.schemas, &may_track).await?;
        self.session = Some(session);

        self.context.tracked.send_if_modified(|tracked| {
            let added =
                planned.tracked.iter().filter(|(table, column)| Arc::make_mut(tracked).add(table, column));
            added.count() > 0
        });
        let plan = Plan::new(&probe.catalog_epoch.name, planned.decision);
        let value = json(&plan);
        let note = PlanNote {
            catalog: plan.catalog,
            tracked: planned.tracked,
            refusal: if let Decision::Refused(refusal) = plan.decision { Some(refusal) } else { None },
            unmanaged: planned.unmanaged.iter().map(ToString::to_string).collect(),
            bytes: value.len(),
        };
        lock(&self.context.plans.registry).planned(key, want, note, Instant::now());
        Ok(Outcome::answered_if(set_at_home(&self.redis, key, &value, LIFETIME).await?))
    }

    /// Drops plans if there are too many or it `is_due`, and the columns that no current plan needs.
    async fn evict(&mut self, probe: &Probe, is_due: bool) -> Result<()> {
        let evicted = {
            let mut registry = lock(&self.context.plans.registry);
            let evicted =
                if is_due || registry.is_full() { registry.evict(Instant::now()) } else { Vec::new() };
            if !evicted.is_empty() || self.catalog != probe.catalog_epoch.name {
                self.catalog.clone_from(&probe.catalog_epoch.name);
                let tracked = registry.tracked(&self.catalog, &self.context.tracked.borrow());
                self.context.tracked.send_replace(Arc::new(tracked));
            }
            self.context.metrics.statements.plans.set(registry.records().len() as i64);
            evicted
        };
        let home = Bucket::home(self.redis.has_tags());
        self.redis.delete(&evicted.into_iter().map(|key| home.key(key)).collect::<Vec<_>>()).await
    }
}

/// False if Redis is full.
async fn set_at_home(redis: &Redis, key: &str, value: &str, lifetime: Duration) -> Result<bool> {
    let (home, mut set) = (Bucket::home(redis.has_tags()), redis::cmd("SET"));
    set.arg(home.tagged(key)).arg(value).arg("PX").arg(lifetime.as_millis() as u64);
    match redis.node(home).query::<()>(&set).await {
        Err(error) if error.has_code("OOM") => Ok(false),
        answer => answer.map(|()| true),
    }
}
