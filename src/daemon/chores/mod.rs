//! The leader's background tasks. They end with its term, and none of them holds the stream up.

mod reload;
mod repair;
mod sample;
mod sweep;
mod wants;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::admin::{self, store::Store};
use crate::audit::pace::Pace;
use crate::audit::warm::warm;
use crate::daemon::context::Context;
use crate::daemon::trust::probe::{Probe, Signals};
use crate::daemon::trust::table_state::{Event, Round};
use crate::daemon::trust::tables::Tables;
use crate::fault::{Fault, Kind, Result};
use crate::key::{Pattern, Placed};
use crate::manifest::Manifest;
use crate::redis::connect::Redis;

const SENTINEL_INTERVAL: Duration = Duration::from_secs(1);
const WARM_RETRY: Duration = Duration::from_secs(5);

/// A table's number, and its round when the chore began.
type Assignment = (usize, Round);

pub(crate) enum Report {
    /// Row keys to delete, with their guards.
    Found(Vec<Placed>),
    Swept {
        tables: Vec<Assignment>,
        retired: Vec<Pattern>,
    },
    Warmed {
        table: Assignment,
        succeeded: bool,
    },
}

pub(crate) struct Chores {
    context: Arc<Context>,
    redis: Redis,
    tasks: JoinSet<()>,
    reports: mpsc::Sender<Report>,
    failures: mpsc::Sender<Fault>,
    /// The patterns that are still to be swept, and those that have been but are not struck off yet.
    retired: Vec<Pattern>,
    finished: Vec<Pattern>,
    is_sweeping: bool,
    is_warming: bool,
    /// A table that cannot be warmed must not keep the others waiting.
    last_warmed: usize,
}

impl Chores {
    pub fn start(
        context: &Arc<Context>,
        redis: &Redis,
        signals: &Arc<Signals>,
        probes: &watch::Receiver<Probe>,
    ) -> (Self, mpsc::Receiver<Report>, mpsc::Receiver<Fault>) {
        let ((reports, report_receiver), (failures, failure_receiver)) = (mpsc::channel(2), mpsc::channel(1));
        let mut chores = Self {
            context: context.clone(),
            redis: redis.clone(),
            tasks: JoinSet::new(),
            reports,
            failures,
            retired: Vec::new(),
            finished: Vec::new(),
            is_sweeping: false,
            is_warming: false,
            last_warmed: 0,
        };
        context.reloads.serve([]);
        chores.spawn(reload::run(context.clone(), redis.clone()));
        chores.spawn(wants::run(context.clone(), redis.clone(), probes.clone()));
        chores.spawn(repair::run(context.clone(), signals.clone()));
        chores.spawn(sample::run(context.clone(), redis.clone(), probes.clone()));
        chores.spawn(follow_sentinel(redis.clone()));
        (chores, report_receiver, failure_receiver)
    }

    /// A task whose failure ends the term.
    pub fn spawn(&mut self, task: impl Future<Output = Result<()>> + Send + 'static) {
        let failures = self.failures.clone();
        self.tasks.spawn(async move {
            if let Err(fault) = task.await {
                let _ = failures.try_send(fault);
            }
        });
    }

    pub fn reap(&mut self) -> Result<()> {
        while let Some(ended) = self.tasks.try_join_next() {
            ended.map_err(|error| Fault::new(Kind::Local, format!("a background task failed: {error}")))?;
        }
        Ok(())
    }

    pub fn retire(&mut self, manifest: &Manifest) {
        self.retired.clone_from(&manifest.retired);
        self.context.reloads.retain(manifest);
    }

    pub fn take(&mut self, report: Report, tables: &mut Tables, swept_keys: &mut Vec<Placed>) {
        match report {
            Report::Found(keys) => swept_keys.extend(keys),
            Report::Swept { tables: swept, retired } => {
                swept.into_iter().for_each(|(number, round)| tables.tell(number, Event::Swept(round)));
                self.retired.retain(|pattern| !retired.contains(pattern));
                self.finished.extend(retired);
                self.is_sweeping = false;
                tables.review_soon();
            }
            Report::Warmed { table: (number, round), succeeded } => {
                if succeeded {
                    tables.tell(number, Event::Warmed(round));
                }
                self.is_warming = false;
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
            let (context, patterns) = (self.context.clone(), std::mem::take(&mut self.finished));
            self.spawn(async move {
                let session = admin::connect(&context.config.postgres).await?;
                Store { session: &session, schema: &context.config.schema }.forget(&patterns).await
            });
        }
        if !self.is_sweeping {
            self.start_sweep(tables);
        }
        if !self.is_warming {
            self.start_warming(tables);
        }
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
        self.is_sweeping = true;
        let done = Report::Swept { tables: assignments, retired: self.retired.clone() };
        let (context, redis, reports) = (self.context.clone(), self.redis.clone(), self.reports.clone());
        self.spawn(async move {
            sweep::run(&redis, &context.config.settings.prefix, &patterns, &reports).await?;
            let _ = reports.send(done).await;
            Ok(())
        });
    }

    fn start_warming(&mut self, tables: &Tables) {
        let cold =
            tables.iter().filter_map(|(number, table)| Some((number, table, table.state.due_warming()?)));
        let Some((number, table, round)) = cold.min_by_key(|(number, ..)| *number <= self.last_warmed) else {
            return;
        };
        (self.is_warming, self.last_warmed) = (true, number);
        let (cached_table, assignment) = (table.cached.clone(), (number, round));
        let (context, redis, reports) = (self.context.clone(), self.redis.clone(), self.reports.clone());
        self.spawn(async move {
            let warmed = warm(&context.source(&cached_table), &redis, Pace::new(None), |_| {}).await;
            match &warmed {
                Ok(tally) => {
                    tracing::info!(table = %cached_table.label, rows = tally.rows, loaded = tally.loaded, "warmed")
                }
                Err(fault) => {
                    context.complain(&format!("warming {}", cached_table.label), fault);
                    sleep(WARM_RETRY).await;
                }
            }
            let _ = reports.send(Report::Warmed { table: assignment, succeeded: warmed.is_ok() }).await;
            Ok(())
        });
    }
}

/// A deposed primary goes on taking writes for a while.
async fn follow_sentinel(redis: Redis) -> Result<()> {
    while redis.still_current().await {
        sleep(SENTINEL_INTERVAL).await;
    }
    Err(Fault::redis("Sentinel names another primary"))
}
