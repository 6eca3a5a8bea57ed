//! One write to Redis: the rows that are ready, and what has changed about the tables.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Leader, STATUS_INTERVAL};
use crate::daemon::stream::batch::{Action, Batch, Write};
use crate::daemon::stream::visibility::Snapshot;
use crate::daemon::stream::writer::{Bulletin, RowWrite};
use crate::daemon::trust::tables::Tables;
use crate::fault::Result;
use crate::fresh_value::FreshValue;
use crate::manifest::Mode;
use crate::postgres::session::Query;

/// A commit is usually visible within microseconds, so the first looks are not spaced out.
const EAGER_LOOKS: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(5);

impl Leader {
    pub(crate) async fn apply(&mut self) -> Result<()> {
        self.await_visibility().await?;
        // Taken out for the moment, so that the writes can borrow it while the rest of us changes.
        let mut batch = std::mem::take(&mut self.changes.batch);
        self.write(&batch).await?;
        batch.clear_ready();
        self.changes.batch = batch;
        Ok(())
    }

    /// Has no deadline, because there is nothing safe to do at one. Meanwhile the fresh keys run out.
    async fn await_visibility(&mut self) -> Result<()> {
        let (mut looks, mut began) = (0, None);
        while !self
            .changes
            .batch
            .ready_transactions()
            .iter()
            .all(|transaction| self.snapshot.sees(transaction.xid))
        {
            if looks >= EAGER_LOOKS {
                let waited = began.get_or_insert_with(Instant::now).elapsed();
                let pause = (waited / 4).min(LONGEST_PAUSE);
                sleep(pause).await;
                if waited < SUSPICIOUS_WAIT && began.is_some_and(|began| began.elapsed() >= SUSPICIOUS_WAIT) {
                    tracing::warn!(
                        "waiting for a commit to become visible; a synchronous standby may be away"
                    );
                }
                if self.last_status.elapsed() >= STATUS_INTERVAL {
                    self.send_status().await?;
                }
                self.last_heard = Instant::now();
            }
            looks += 1;
            self.snapshot = Snapshot::parse(
                &self.session.value::<String>("SELECT pg_current_snapshot()::text", &[]).await?,
            )?;
        }
        Ok(())
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        let writes = batch.ready_writes();
        if batch.is_piece() {
            self.has_torn_tables = true;
            writes.iter().for_each(|write| self.tables.mark_torn(write.table));
        } else if std::mem::take(&mut self.has_torn_tables) {
            self.tables.mark_whole();
        }
        // Before any table resumes: what was gathered up to now may be from before its trouble.
        let swept = std::mem::take(&mut self.swept_keys);
        let deletions =
            swept.iter().map(|placed| RowWrite { bucket: placed.bucket, key: &placed.key, value: None });
        let rows: Vec<_> =
            deletions.chain(writes.iter().map(|write| row_write(write, batch, &self.tables))).collect();

        let mut bulletin = std::mem::take(&mut self.bulletin);
        let reviewed = self.review_tables(batch, &mut bulletin);
        if (!rows.is_empty() || !bulletin.is_empty())
            && self.writer.write(rows, &bulletin, batch.checkpoint()).await?
        {
            self.context.metrics.note_full_redis();
        }

        let finished =
            batch.ready_transactions().iter().filter(|&&transaction| Some(transaction) != batch.open());
        self.observe_lag(finished.map(|transaction| transaction.commit_micros));
        for write in writes {
            if let Action::Reload(key) = &write.action {
                let table = &self.tables[write.table];
                let queued = self.context.reloads.push(&table.cached_table.label, key);
                (if queued { &table.meters.reloads_queued } else { &table.meters.reloads_dropped }).inc();
            }
        }
        if reviewed {
            if let Some(passed) = &self.freshness.passed {
                self.context.health.vouch(
                    passed.began,
                    self.manifest.settings.max_staleness(),
                    self.tables.are_all_served(),
                );
            }
            self.chores.dispatch(&self.tables);
        }
        Ok(())
    }

    /// Gives whether there was anything to review.
    fn review_tables(&mut self, batch: &Batch, bulletin: &mut Bulletin) -> bool {
        let has_passed = self.freshness.advance(batch.checkpoint());
        if !has_passed && !self.tables.changed {
            return false;
        }
        let bound = self.manifest.settings.max_staleness();
        let renew =
            has_passed && self.freshness.renew(self.manifest.tables.len() * self.writer.buckets(), bound);
        // Even with no table to vouch for, a write is how a flushed Redis is noticed.
        bulletin.forced |= renew;
        let passed = self.freshness.passed.as_ref();
        bulletin.expiries = passed
            .iter()
            .flat_map(|mark| &mark.clocks)
            .map(|now| now.saturating_add(bound.as_millis() as u64))
            .collect();
        let stamped = passed
            .map(|mark| (mark, FreshValue { marker: &self.marker, position: mark.position, stamps: None }));
        self.tables.review(stamped, batch.checkpoint(), renew, bulletin);
        true
    }
}

fn row_write<'a>(write: &Write, batch: &'a Batch, tables: &Tables) -> RowWrite<'a> {
    let table = &tables[write.table];
    let options = &table.definition().options;
    let value = match &write.action {
        Action::Set(row) if table.standing.is_trusted() => Some((
            &batch.bytes[row.clone()],
            (options.mode == Mode::WriteThrough).then(|| options.jittered_ttl_ms()),
        )),
        _ => None,
    };
    RowWrite { bucket: write.bucket, key: &batch.bytes[write.key.clone()], value }
}
