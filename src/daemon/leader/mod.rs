//! The loop of the daemon that holds the slot: take in what has happened, then write what is due.
//!
//! It is the only writer of the state, and does one thing at a time. While it writes, the stream piles up in
//! the socket, so batches grow with the load and need no timer. Any failure ends the whole term, and the next
//! one starts from what Redis says.

mod apply;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::chores::{Chores, Report};
use super::takeover::Takeover;
use crate::daemon::context::Context;
use crate::daemon::stream::changes::Changes;
use crate::daemon::stream::confirm::Confirmations;
use crate::daemon::stream::replication::{Event, Stream, postgres_micros};
use crate::daemon::stream::visibility::Snapshot;
use crate::daemon::stream::writer::{Bulletin, Writer};
use crate::daemon::trust::freshness::Freshness;
use crate::daemon::trust::probe::{Probe, Signals};
use crate::daemon::trust::tables::Tables;
use crate::fault::{Fault, Result};
use crate::key::{Bookkeeping, Placed};
use crate::manifest::Manifest;
use crate::postgres::session::Session;
use crate::redis::connect::Redis;

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// Postgres sends each row by itself. While it works through a backlog, which is when it sends a commit
/// this long after the fact, a short pause between small reads saves both sides a wake-up for each.
const BACKLOG_MICROS: i64 = 50_000;
const BACKLOG_PAUSE: Duration = Duration::from_millis(10);
const SMALL_READ: usize = 256 << 10;

pub(crate) const SILENT: &str = "silent";

pub(crate) struct Leader {
    context: Arc<Context>,
    /// For snapshots, apart from the prober's so that a slow look at the catalog adds no lag.
    session: Session,
    stream: Stream,
    changes: Changes,
    tables: Tables,
    writer: Writer,
    chores: Chores,
    signals: Arc<Signals>,
    freshness: Freshness,
    confirmations: Confirmations,
    manifest: Arc<Manifest>,
    marker: String,
    snapshot: Snapshot,
    /// For the next write.
    bulletin: Bulletin,
    swept_keys: Vec<Placed>,
    last_heard: Instant,
    last_status: Instant,
    reply_is_due: bool,
    has_torn_tables: bool,
    in_backlog: bool,
    /// A Unix socket holds only a few hundred messages, so there a pause would hold Postgres up.
    may_pause: bool,
}

/// Leads until told to stop, which is the only success. The stream counts as dead after `patience`.
/// Calls `claimed` once Redis has taken the first write.
pub(crate) async fn lead(
    context: Arc<Context>,
    takeover: Takeover,
    session: Session,
    redis: Redis,
    patience: Duration,
    claimed: impl FnOnce(),
) -> Result<()> {
    let may_pause = takeover.is_over_tcp;
    let Takeover { stream, confirmed, marker, ledgers, tables, claim, prober, signals, first_probe, .. } =
        takeover;
    let (probe_sender, mut probes) = watch::channel(first_probe.clone());
    probes.mark_changed();
    let (mut chores, reports, mut failures) = Chores::start(&context, &redis, &signals, &probes);
    chores.spawn(prober.run(probe_sender));
    chores.retire(&first_probe.manifest);
    let now = Instant::now();
    let mut leader = Leader {
        session,
        stream,
        changes: Changes::new(confirmed, ledgers.iter().map(|ledger| ledger.applied).collect()),
        tables,
        writer: Writer::new(redis, Bookkeeping::new(&first_probe.manifest.settings.prefix), ledgers),
        chores,
        signals,
        freshness: Freshness::default(),
        confirmations: Confirmations::new(confirmed),
        manifest: first_probe.manifest,
        marker,
        snapshot: first_probe.snapshot,
        bulletin: claim,
        swept_keys: Vec::new(),
        last_heard: now,
        last_status: now,
        reply_is_due: false,
        has_torn_tables: false,
        in_backlog: false,
        may_pause,
        context,
    };
    leader.apply().await?;
    claimed();
    // A chore's failure ends the term even while the loop waits for a commit to become visible.
    tokio::select! {
        ended = leader.run(probes, reports, patience) => ended,
        Some(fault) = failures.recv() => Err(fault),
    }
}

impl Leader {
    async fn run(
        mut self,
        mut probes: watch::Receiver<Probe>,
        mut reports: mpsc::Receiver<Report>,
        patience: Duration,
    ) -> Result<()> {
        let context = self.context.clone();
        let mut stopped = std::pin::pin!(context.stopped());
        let mut ticks = interval(STATUS_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.apply().await?;
            if std::mem::take(&mut self.reply_is_due) {
                self.stream.confirm(self.confirmations.at_once(self.writer.applied()), false).await?;
            }
            if std::mem::take(&mut self.tables.wants_probe) {
                self.signals.hurry.notify_one();
            }
            if std::mem::take(&mut self.in_backlog) && self.may_pause {
                // The whole thread sleeps, because the runtime would wake for every message that arrives.
                std::thread::sleep(BACKLOG_PAUSE);
            }
            tokio::select! {
                read = self.stream.receive() => self.gather(read?)?,
                Ok(()) = probes.changed() => {
                    let probe = probes.borrow_and_update().clone();
                    self.take_probe(probe);
                }
                Some(report) = reports.recv() => self.chores.take(report, &mut self.tables, &mut self.swept_keys),
                _ = ticks.tick() => self.tick(patience).await?,
                () = &mut stopped => return self.hand_over().await,
            }
        }
    }

    fn gather(&mut self, bytes_read: usize) -> Result<()> {
        self.last_heard = Instant::now();
        let mut delay_micros = 0;
        while !self.changes.batch.is_full()
            && let Some(event) = self.stream.event()?
        {
            match event {
                Event::Data { message, sent_micros } => {
                    self.changes.take(&message, &mut self.tables)?;
                    if let Some(open) = self.changes.batch.open() {
                        delay_micros = sent_micros.saturating_sub(open.commit_micros);
                    }
                }
                Event::KeepAlive { position, wants_reply } => {
                    self.changes.batch.advance(position);
                    // Postgres cannot shut down until all that it sent is confirmed.
                    self.reply_is_due |= wants_reply;
                    self.bulletin.forced |= wants_reply;
                    delay_micros = 0;
                }
            }
        }
        self.in_backlog = delay_micros > BACKLOG_MICROS && (1..SMALL_READ).contains(&bytes_read);
        Ok(())
    }

    fn take_probe(&mut self, probe: Probe) {
        if !Arc::ptr_eq(&probe.manifest, &self.manifest) {
            self.tables.follow(&probe.manifest, probe.mark.began, self.changes.batch.frontier());
            self.changes.rebind(&self.tables);
            self.chores.retire(&probe.manifest);
            self.manifest = probe.manifest;
        }
        self.tables.probed(&probe.mark, probe.snapshot.xmin);
        let behind = probe.mark.position.0.saturating_sub(self.changes.batch.checkpoint().0);
        self.context.metrics.lag_bytes.set(behind as i64);
        // Also keeps the snapshot too young for transaction IDs to have wrapped around it.
        self.snapshot = probe.snapshot;
        self.freshness.expect(probe.mark);
    }

    async fn tick(&mut self, patience: Duration) -> Result<()> {
        self.chores.reap()?;
        self.send_status().await?;
        self.bulletin.forced |= self.writer.applied() < self.changes.batch.checkpoint();
        match self.freshness.behind_since() {
            Some(since) if since.max(self.last_heard).elapsed() > patience => {
                let message =
                    format!("the stream is behind and has been silent for {} s", patience.as_secs());
                Err(Fault::postgres(message).with_code(SILENT))
            }
            _ => Ok(()),
        }
    }

    async fn send_status(&mut self) -> Result<()> {
        self.last_status = Instant::now();
        let position = self.confirmations.trailing(self.writer.applied(), self.last_status);
        self.stream.confirm(position, self.freshness.behind_since().is_some()).await
    }

    /// Leaves the fresh keys to their expiry, so that a successor carries on with no gap.
    async fn hand_over(mut self) -> Result<()> {
        self.bulletin.forced = true;
        self.apply().await?;
        self.stream.confirm(self.confirmations.at_once(self.writer.applied()), false).await?;
        self.stream.close().await
    }

    fn observe_lag(&self, commits_micros: impl Iterator<Item = i64>) {
        let now = postgres_micros();
        for committed in commits_micros {
            self.context.metrics.commit_lag.observe(now.saturating_sub(committed).max(0) as f64 / 1e6);
        }
    }
}
