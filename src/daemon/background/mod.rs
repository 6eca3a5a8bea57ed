//! The leader's background tasks. They end with its term, and none of them holds the stream up.

mod reload;
mod repair;
mod sample;
mod stray_slots;
mod sweep;
mod sweep_pace;
mod wants;
mod warm;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::sweep_pace::SweepPace;
use crate::daemon::context::Context;
use crate::daemon::freshness::probe::{Probe, Signals};
use crate::daemon::freshness::table_state::{Event, Round};
use crate::daemon::freshness::tables::Tables;
use crate::daemon::plans;
use crate::error::{Error, Kind, Result};
use crate::protocol::key::{Pattern, TaggedKey};
use crate::protocol::manifest::Manifest;
use crate::redis::connect::Redis;

const SENTINEL_INTERVAL: Duration = Duration::from_secs(1);

/// A table's number, and its round when the task began.
type Assignment = (usize, Round);

pub(crate) enum Report {
    /// Row keys to delete, with their guards.
    Found(Vec<TaggedKey>),
    Swept {
        tables: Vec<Assignment>,
        retired: Vec<Pattern>,
    },
    Warmed {
        table: Assignment,
        succeeded: bool,
    },
}

pub(crate) struct Background {
    context: Arc<Context>,
    redis: Redis,
    tasks: JoinSet<()>,
    reports: mpsc::Sender<Report>,
    failures: mpsc::Sender<Error>,
    /// The patterns that are still to be swept, and those that have been but are not struck off yet.
    retired: Vec<Pattern>,
    finished: Vec<Pattern>,
    /// The numbers of the tables that are being warmed, and the turn that they share.
    warming: HashSet<usize>,
    warming_turn: Arc<Semaphore>,
    /// When the sweep that is under way began.
    sweeping_since: Option<Instant>,
    sweep_pace: SweepPace,
}

impl Background {
    pub fn start(
        context: &Arc<Context>,
        redis: &Redis,
        signals: &Arc<Signals>,
        probes: &watch::Receiver<Probe>,
    ) -> (Self, mpsc::Receiver<Report>, mpsc::Receiver<Error>) {
        let ((reports, report_receiver), (failures, failure_receiver)) = (mpsc::channel(2), mpsc::channel(1));
        let mut background = Self {
            context: context.clone(),
            redis: redis.clone(),
            tasks: JoinSet::new(),
            reports,
            failures,
            retired: Vec::new(),
            finished: Vec::new(),
            warming: HashSet::new(),
            warming_turn: Arc::new(Semaphore::new(1)),
            sweeping_since: None,
            sweep_pace: SweepPace::default(),
        };
        context.reloads.serve([]);
        background.spawn(reload::run(context.clone(), redis.clone()));
        background.spawn(wants::run(context.clone(), redis.clone(), probes.clone(), signals.clone()));
        background.spawn(plans::run(context.clone(), redis.clone(), probes.clone()));
        background.spawn(plans::purge::run(context.clone(), redis.clone(), probes.clone()));
        background.spawn(repair::run(context.clone(), signals.clone()));
        background.spawn(stray_slots::run(context.clone()));
        background.spawn(sample::run(context.clone(), redis.clone(), probes.clone()));
        background.spawn(follow_sentinel(redis.clone()));
        (background, report_receiver, failure_receiver)
    }

    /// A task whose failure ends the term.
    pub fn spawn(&mut self, task: impl Future<Output = Result<()>> + Send + 'static) {
        let failures = self.failures.clone();
        self.tasks.spawn(async move {
            if let Err(error) = task.await {
                let _ = failures.try_send(error);
            }
        });
    }

    pub fn reap(&mut self) -> Result<()> {
        while let Some(ended) = self.tasks.try_join_next() {
            ended.map_err(|error| Error::new(Kind::Local, format!("a background task failed: {error}")))?;
        }
        Ok(())
    }

    pub fn retire(&mut self, manifest: &Manifest) {
        self.retired.clone_from(&manifest.retired);
        self.context.reloads.retain(manifest);
    }

    pub fn take(&mut self, report: Report, tables: &mut Tables, swept_keys: &mut Vec<TaggedKey>) {
        match report {
            Report::Found(keys) => swept_keys.extend(keys),
            Report::Swept { tables: swept, retired } => {
                swept.into_iter().for_each(|(number, round)| tables.tell(number, Event::Swept(round)));
                self.retired.retain(|pattern| !retired.contains(pattern));
                self.finished.extend(retired);
                if let Some(began) = self.sweeping_since.take() {
                    self.sweep_pace.record(Instant::now(), began.elapsed());
                }
                tables.review_soon();
            }
            Report::Warmed { table: (number, round), succeeded } => {
                if succeeded {
                    tables.tell(number, Event::Warmed(round));
                }
                self.warming.remove(&number);
                tables.review_soon();
            }
        }
    }

    /// Starts what is due. Redis must have been told all that `tables` know, and all that was found deleted.
    pub fn dispatch(&mut self, tables: &Tables) {
        self.context.reloads.serve(
            tables.iter().filter(|(_, table)| table.state.is_served()).map(|(_, table)| &table.cached),
        );
        if !self.finished.is_empty() {
            let patterns = std::mem::take(&mut self.finished);
            self.spawn(repair::forget_patterns(self.context.clone(), patterns));
        }
        if self.sweeping_since.is_none() && self.sweep_pace.allows(Instant::now()) {
            self.start_sweep(tables);
        }
        self.start_warming(tables);
    }

    /// One pass over Redis serves every table that waits.
    fn start_sweep(&mut self, tables: &Tables) {
        let waiting =
            tables.iter().filter_map(|(number, table)| Some(((number, table.state.due_sweep()?), table)));
        let (assignments, mut patterns): (Vec<_>, Vec<_>) =
            waiting.map(|(assignment, table)| (assignment, table.definition().shape.pattern.clone())).unzip();
        patterns.extend(self.retired.iter().cloned());
        if patterns.is_empty() {
            return;
        }
        self.sweeping_since = Some(Instant::now());
        let done = Report::Swept { tables: assignments, retired: self.retired.clone() };
        let (context, redis, reports) = (self.context.clone(), self.redis.clone(), self.reports.clone());
        self.spawn(async move {
            sweep::run(&redis, &context.config.settings.prefix, &patterns, &reports).await?;
            let _ = reports.send(done).await;
            Ok(())
        });
    }

    fn start_warming(&mut self, tables: &Tables) {
        for (number, table) in tables.iter() {
            let Some(round) = table.state.due_warming().filter(|_| self.warming.insert(number)) else {
                continue;
            };
            let (context, redis, reports) = (self.context.clone(), self.redis.clone(), self.reports.clone());
            let (turn, cached_table) = (self.warming_turn.clone(), table.cached.clone());
            self.spawn(async move {
                let succeeded = warm::run(&context, &redis, &turn, &cached_table).await;
                let _ = reports.send(Report::Warmed { table: (number, round), succeeded }).await;
                Ok(())
            });
        }
    }
}

/// A deposed primary goes on taking writes for a while.
async fn follow_sentinel(redis: Redis) -> Result<()> {
    while redis.still_current().await {
        sleep(SENTINEL_INTERVAL).await;
    }
    Err(Error::redis("Sentinel names another primary"))
}
