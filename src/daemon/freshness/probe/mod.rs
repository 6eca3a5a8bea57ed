//! Looks at both servers a few times a second: Redis's clocks, then Postgres's position, and then, in later
//! statements, everything that could make the cached rows wrong with no word from the stream.

mod catalog_epoch;
mod catalog_watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_postgres::types::Type;

use self::catalog_watch::{CatalogWatch, Vitals};
use crate::admin::prerequisites::not_synchronous;
use crate::admin::slot::open_writers;
use crate::daemon::context::Context;
use crate::daemon::freshness::renewal::{Clocks, Group, ProbePoint};
use crate::daemon::observe::reason::RETAINED_WAL;
use crate::error::{Error, Result};
use crate::postgres::in_schema;
use crate::postgres::session::{Query, Session};
use crate::postgres::snapshot::Snapshot;
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::Manifest;
use crate::redis::connect::Redis;
use crate::redis::state::CatalogEpoch;

const USUAL_PAUSE: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const BUSY_CLOCK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Probe {
    /// Of the last look at all tables, as the rest is.
    pub point: ProbePoint,
    /// Of the last look at the tables with a bound of their own, if there are any.
    pub own_bound_point: Option<ProbePoint>,
    pub snapshot: Snapshot,
    /// In line with the catalog. The same allocation for as long as it has not changed.
    pub manifest: Arc<Manifest>,
    pub catalog_epoch: CatalogEpoch,
}

#[derive(Default)]
pub(crate) struct Signals {
    /// Asks for the next probe soon.
    pub hurry: Notify,
    /// The same from a reader. Anyone who may publish can ask, so such probes take a fifth of the time at most.
    pub wanted: Notify,
    /// A reader waits for a probe that begins after this position.
    pub awaited: AtomicU64,
    /// Says that a table must be put into the publication, or taken out.
    pub repair: Notify,
}

pub(crate) struct Prober {
    context: Arc<Context>,
    session: Session,
    redis: Redis,
    signals: Arc<Signals>,
    marker: String,
    count: u64,
    watch: CatalogWatch,
    /// For each group.
    clocks: [Option<Clocks>; 2],
    /// Whether the last probe found a new position.
    is_busy: bool,
    last_position: Lsn,
    nudged_to: Lsn,
}

impl Prober {
    pub fn new(
        context: Arc<Context>,
        session: Session,
        redis: Redis,
        signals: Arc<Signals>,
        marker: String,
        manifest: Manifest,
        catalog_epoch: Option<CatalogEpoch>,
    ) -> Self {
        Self {
            watch: CatalogWatch::new(&context.config.schema, manifest, catalog_epoch),
            context,
            session,
            redis,
            signals,
            marker,
            count: 0,
            clocks: [None, None],
            is_busy: false,
            last_position: Lsn(0),
            nudged_to: Lsn(0),
        }
    }

    /// Probes until something is wrong. A probe that is not taken up in time is replaced by the next.
    pub async fn run(mut self, probes: watch::Sender<Probe>) -> Result<()> {
        let (mut ended, mut took, mut own_took) = (Instant::now(), Duration::ZERO, Duration::ZERO);
        loop {
            let due = ended + pause(took, Group::General.bound(&self.watch.manifest));
            let own_due = Instant::now() + pause(own_took, Group::OwnBound.bound(&self.watch.manifest));
            let own_due = Some(own_due).filter(|own_due| *own_due < due && self.has_own_bounds());
            let after = async |pause: Duration, signal: &Notify| {
                sleep_until(ended + pause.max(SHORTEST_PAUSE)).await;
                signal.notified().await;
            };
            let hurry = async {
                tokio::select! {
                    () = after(took, &self.signals.hurry) => {}
                    () = after(4 * took, &self.signals.wanted) => {}
                }
            };
            if timeout_at(own_due.unwrap_or(due), hurry).await.is_err()
                && own_due.is_some()
                && let Some(point) = self.probe_own_bounds().await?
            {
                own_took = point.began.elapsed();
                probes.send_modify(|probe| probe.own_bound_point = Some(point));
                continue;
            }
            let probe = self.probe().await?;
            (ended, took) = (Instant::now(), probe.point.began.elapsed());
            probes.send_replace(probe);
        }
    }

    pub async fn probe(&mut self) -> Result<Probe> {
        let began = Instant::now();
        let clocks = self.clocks(Group::General, began).await?;
        let own_clocks = match self.has_own_bounds() {
            true => self.clocks(Group::OwnBound, began).await?,
            false => clocks.clone(),
        };
        let position = self.position().await?;
        let vitals = self.vitals().await?;
        let catalog_epoch = self.watch.look(&self.session, &self.marker, &vitals).await?;
        if self.watch.needs_repair {
            self.signals.repair.notify_one();
        }
        self.count += 1;
        let point = ProbePoint { number: self.count, began, clocks, position };
        Ok(Probe {
            own_bound_point: self
                .has_own_bounds()
                .then(|| ProbePoint { clocks: own_clocks, ..point.clone() }),
            point,
            snapshot: vitals.snapshot,
            manifest: self.watch.manifest.clone(),
            catalog_epoch,
        })
    }

    fn has_own_bounds(&self) -> bool {
        Group::OwnBound.tables(&self.watch.manifest).next().is_some()
    }

    /// `None` if something about those tables may have changed, which takes a look at all.
    async fn probe_own_bounds(&mut self) -> Result<Option<ProbePoint>> {
        let began = Instant::now();
        let clocks = self.clocks(Group::OwnBound, began).await?;
        let position = self.position().await?;
        let vitals = self.vitals().await?;
        if !self.watch.own_bounds_stand(&self.session, vitals).await? {
            return Ok(None);
        }
        self.count += 1;
        Ok(Some(ProbePoint { number: self.count, began, clocks, position }))
    }

    /// Each new reading renews the group's fresh keys, and some providers charge by the command.
    async fn clocks(&mut self, group: Group, now: Instant) -> Result<Clocks> {
        let idle = group.bound(&self.watch.manifest) / 8;
        let interval = if self.is_busy { idle.min(BUSY_CLOCK_INTERVAL) } else { idle };
        let last = &mut self.clocks[group as usize];
        if let Some(clocks) = last.as_ref().filter(|clocks| now < clocks.read_at + interval) {
            return Ok(clocks.clone());
        }
        let time = redis::cmd("TIME");
        let times =
            try_join_all(self.redis.nodes().iter().map(|node| node.query::<(u64, u64)>(&time))).await?;
        let millis =
            times.iter().map(|(seconds, micros)| seconds.saturating_mul(1000).saturating_add(micros / 1000));
        Ok(last.insert(Clocks { read_at: now, millis: millis.collect() }).clone())
    }

    async fn position(&mut self) -> Result<Lsn> {
        // On an idle database every probe begins at the same position, which would tell the reader nothing.
        if Lsn(self.signals.awaited.swap(0, Relaxed)) >= self.last_position.max(Lsn(1)) {
            // With a commit, which is flushed at once and so lets the stream pass.
            self.session.execute("SELECT pg_logical_emit_message(true, 'walcache', '')").await?;
        }
        let sql = "SELECT {schema}.wal_position(), (pg_current_wal_flush_lsn() - '0/0')::bigint";
        let row = self.session.row(&in_schema(sql, &self.context.config.schema), &[]).await?;
        let (position, flushed): (Lsn, Lsn) = (row.try_get(0)?, row.try_get(1)?);
        // The stream cannot reach WAL that nobody flushes. A nudge must not be the cause of the next one.
        if self.last_position > flushed.max(self.nudged_to) {
            self.nudge().await?;
        }
        (self.is_busy, self.last_position) = (position != self.last_position, position);
        Ok(position)
    }

    async fn nudge(&mut self) -> Result<()> {
        let sql = "SELECT (pg_logical_emit_message(false, 'walcache', '') - '0/0')::bigint";
        self.nudged_to = self.session.value(sql, &[]).await?;
        Ok(())
    }

    async fn vitals(&self) -> Result<Vitals> {
        let (config, settings) = (&self.context.config, &self.watch.manifest.settings);
        // Postgres 14 would write its statistics to a file for each look.
        let sql = "SELECT pg_current_snapshot()::text, (SELECT marker FROM {schema}.marker), \
            current_setting('synchronous_standby_names'), \
            (SELECT (pg_current_wal_insert_lsn() - restart_lsn)::bigint FROM pg_replication_slots WHERE slot_name = $1), \
            pg_conf_load_time(), CASE WHEN current_setting('server_version_num')::integer < 150000 THEN 0 ELSE \
            pg_stat_get_tuples_updated('pg_authid'::regclass) + pg_stat_get_tuples_deleted('pg_auth_members'::regclass) END";
        let row = self.session.row(&in_schema(sql, &config.schema), &[(&settings.slot, Type::TEXT)]).await?;
        if row.try_get::<_, Option<&str>>(1)? != Some(&self.marker) {
            return Err(Error::postgres("the boot marker has changed"));
        }
        not_synchronous(row.try_get(2)?, config.postgres.application_name())?;
        let retained = row.try_get::<_, Option<i64>>(3)?.unwrap_or(0).max(0) as u64;
        self.context.metrics.show_limits(settings, retained);
        if retained > settings.max_retained_wal {
            let writers = open_writers(&self.session).await?;
            return Err(Error::postgres(format!(
                "the slot retains more than max_retained_wal; open transactions: {writers}"
            ))
            .with_code(RETAINED_WAL));
        }
        let snapshot = Snapshot::parse(row.try_get(0)?)?;
        Ok(Vitals { snapshot, reloaded_at: row.try_get(4)?, role_changes: row.try_get(5)? })
    }
}

/// Probes take a hundredth of the time, or a thirtieth where that would leave DDL unseen for more than a second.
fn pause(took: Duration, bound: Duration) -> Duration {
    (took * 100).clamp(USUAL_PAUSE, Duration::from_secs(1)).max(took * 30).min(bound / 5)
}
