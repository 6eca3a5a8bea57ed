//! The loop of the daemon that holds the slot: take in what has happened, then write what is due.
//!
//! It is the only writer of the state, and does one thing at a time. While it writes, the stream piles up,
//! so batches grow with the load and need no timer. Any failure ends the whole term, and the next one starts
//! from what Redis says.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::background::{Background, Report};
use super::context::Context;
use super::freshness::probe::{Probe, Signals};
use super::freshness::tables::Tables;
use super::stream::batch::{Action, Batch, Write};
use super::stream::change_set::ChangeSetWrite;
use super::stream::changes::Changes;
use super::stream::deferred::Deferred;
use super::stream::receiver::{Receiver, STATUS_INTERVAL};
use super::stream::replication::postgres_micros;
use super::stream::visibility::Visibility;
use super::stream::writer::{KeyWrite, Writer};
use super::takeover::Takeover;
use crate::error::{Error, Result};
use crate::postgres::session::Session;
use crate::protocol::key::{InternalKeys, TaggedKey};
use crate::redis::connect::Redis;

pub(crate) const SILENT: &str = "silent";

struct Leader {
    context: Arc<Context>,
    receiver: Receiver,
    changes: Changes,
    deferred: Option<Deferred>,
    visibility: Visibility,
    tables: Tables,
    writer: Writer,
    background: Background,
    signals: Arc<Signals>,
    /// What a sweep has found, for the next write to delete.
    swept_keys: Vec<TaggedKey>,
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
    let Takeover { stream, confirmed, bucket_states, tables, prober, signals, first_probe, .. } = takeover;
    let (probe_sender, mut probes) = watch::channel(first_probe.clone());
    probes.mark_changed();
    let (mut background, reports, mut failures) = Background::start(&context, &redis, &signals, &probes);
    background.spawn(prober.run(probe_sender));
    background.retire(&first_probe.manifest);
    let settings = &first_probe.manifest.settings;
    let mut leader = Leader {
        receiver: Receiver::new(stream, confirmed, settings.max_retained_wal),
        changes: Changes::new(
            confirmed,
            bucket_states.iter().map(|bucket_state| bucket_state.applied).collect(),
        ),
        deferred: None,
        visibility: Visibility::new(session, first_probe.snapshot.clone()),
        tables,
        writer: Writer::new(redis, InternalKeys::new(&settings.prefix), bucket_states),
        background,
        signals,
        swept_keys: Vec::new(),
        context,
    };
    leader.apply().await?;
    claimed();
    // A task's failure ends the term even while the loop waits for a commit to become visible.
    tokio::select! {
        ended = leader.run(probes, reports, patience) => ended,
        Some(error) = failures.recv() => Err(error),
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
        let mut tracked = context.tracked.subscribe();
        self.changes.follow(&self.tables, tracked.borrow_and_update().clone());
        let mut ticks = interval(STATUS_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            // Postgres cannot shut down until all that it sent is confirmed.
            let must_reply = self.receiver.take_reply_request();
            if must_reply {
                self.tables.force_write();
            }
            self.apply().await?;
            if must_reply {
                self.receiver.confirm_all(self.writer.applied()).await?;
            }
            if std::mem::take(&mut self.tables.wants_probe) {
                self.signals.hurry.notify_one();
            }
            let renewal = self.tables.renewal_due();
            tokio::select! {
                Ok(()) = tracked.changed() => self.changes.follow(&self.tables, tracked.borrow_and_update().clone()),
                ready = self.receiver.ready() => {
                    ready?;
                    self.receiver.feed(&mut self.changes, &mut self.deferred, &mut self.tables, &self.visibility).await?;
                }
                Some(deferred) = async { self.deferred.as_mut() } => {
                    deferred.read(&mut self.tables, &self.visibility, self.changes.batch.frontier()).await?;
                }
                Ok(()) = probes.changed() => {
                    let probe = probes.borrow_and_update().clone();
                    self.take_probe(probe);
                }
                Some(report) = reports.recv() => self.background.take(report, &mut self.tables, &mut self.swept_keys),
                () = sleep_until(renewal.unwrap_or_else(Instant::now)), if renewal.is_some() => {}
                _ = ticks.tick() => self.tick(patience).await?,
                () = &mut stopped => return self.hand_over().await,
            }
        }
    }

    fn take_probe(&mut self, probe: Probe) {
        let behind = probe.point.position.0.saturating_sub(self.changes.batch.checkpoint().0);
        self.context.metrics.lag_bytes.set(behind as i64);
        self.visibility.learn(probe.snapshot.clone());
        if let Some(manifest) = self.tables.probed(probe, self.changes.batch.frontier()) {
            self.changes.follow(&self.tables, self.context.tracked.borrow().clone());
            self.background.retire(&manifest);
        }
    }

    async fn tick(&mut self, patience: Duration) -> Result<()> {
        self.background.reap()?;
        let behind_since = self.tables.behind_since();
        self.receiver.send_status(self.writer.applied(), behind_since.is_some()).await?;
        if self.writer.applied() < self.changes.batch.checkpoint() {
            self.tables.force_write();
        }
        if behind_since.is_some_and(|since| since.max(self.receiver.last_heard()).elapsed() > patience) {
            let message = format!("the stream is behind and has been silent for {} s", patience.as_secs());
            return Err(Error::postgres(message).with_code(SILENT));
        }
        Ok(())
    }

    /// Leaves the fresh keys to their expiry, so that a successor carries on with no gap.
    async fn hand_over(mut self) -> Result<()> {
        self.tables.save_stamps(self.changes.batch.checkpoint());
        self.apply().await?;
        self.receiver.confirm_all(self.writer.applied()).await?;
        self.receiver.close().await
    }

    /// One write to Redis: the changes that are ready, and what is new about the tables.
    async fn apply(&mut self) -> Result<()> {
        // There is no deadline, because nothing would be safe to do at one. Meanwhile the fresh keys run out.
        while !self.visibility.check(self.changes.batch.ready_transactions()).await? {
            self.receiver.keep_open(self.writer.applied()).await?;
        }
        let (changed, marked) = self.changes.announce(&mut self.tables);
        let (batch, swept) = (&self.changes.batch, std::mem::take(&mut self.swept_keys));
        self.deferred.iter_mut().for_each(|deferred| deferred.announce(batch, &mut self.tables));
        // Before the state update can resume a table: what was gathered up to now may be from before its trouble.
        let writes = batch.ready_writes();
        let mut keys = KeyWrite::all_of(&writes, &batch.bytes, &self.tables, batch.is_piece());
        if let Some(deferred) = &self.deferred {
            keys = deferred.interleave(keys, &self.tables);
        }
        keys.splice(..0, swept.iter().map(KeyWrite::deletion));
        self.context.metrics.rows_without_room.inc_by(self.writer.ration(&mut keys).await);
        let (update, is_reviewed) =
            self.tables.take_update(batch.checkpoint(), self.writer.buckets(), &changed);
        let (tables, mut spent) = (&self.tables, 0);
        let change_sets = marked.into_iter().map(|changes| {
            let table = &tables[changes.table];
            ChangeSetWrite::new(changes, table, &mut spent)
        });
        if self.writer.write(keys, &change_sets.collect::<Vec<_>>(), &update, batch.checkpoint()).await? {
            self.context.metrics.note_full_redis();
        }
        if is_reviewed {
            self.tables.show();
            self.background.dispatch(&self.tables);
        }
        self.observe_lag(batch);
        let piece = self.deferred.iter().flat_map(|deferred| deferred.piece_writes(&self.tables));
        self.queue_reloads(writes.into_iter().chain(piece));
        self.changes.batch.clear_ready();
        self.deferred.take_if(Deferred::written);
        Ok(())
    }

    fn observe_lag(&self, batch: &Batch) {
        let now = postgres_micros();
        for finished in batch.ready_transactions().iter().filter(|&&ready| Some(ready) != batch.open()) {
            let lag_micros = now.saturating_sub(finished.commit_micros).max(0);
            self.context.metrics.commit_lag.observe(lag_micros as f64 / 1e6);
        }
    }

    fn queue_reloads<'a>(&self, writes: impl Iterator<Item = &'a Write>) {
        for write in writes {
            if let Action::Reload(key) = &write.action {
                let table = &self.tables[write.table];
                let queued = self.context.reloads.push(&table.cached.label, key);
                (if queued { &table.meters.reloads_queued } else { &table.meters.reloads_dropped }).inc();
            }
        }
    }
}
