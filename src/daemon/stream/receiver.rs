//! The leader's end of the stream: hands on its messages in the order of their commits, and answers Postgres.

use std::time::Duration;

use tokio::time::Instant;

use super::changes::Changes;
use super::confirm::Confirmations;
use super::deferred::Deferred;
use super::reassembly::Reassembly;
use super::replication::{Event, Stream};
use super::visibility::Visibility;
use crate::daemon::freshness::tables::Tables;
use crate::error::Result;
use crate::protocol::lsn::Lsn;

pub(crate) const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// Postgres is working through a backlog if it sends a commit this long after the fact.
const BACKLOG_MICROS: i64 = 50_000;

pub(crate) struct Receiver {
    stream: Stream,
    reassembly: Reassembly,
    confirmations: Confirmations,
    last_heard: Instant,
    last_status: Instant,
    reply_is_requested: bool,
}

impl Receiver {
    /// Transactions that have not committed yet may take `most_spooled` bytes of disk.
    pub fn new(stream: Stream, confirmed: Lsn, most_spooled: u64) -> Self {
        let now = Instant::now();
        Self {
            stream,
            reassembly: Reassembly::new(most_spooled),
            confirmations: Confirmations::new(confirmed),
            last_heard: now,
            last_status: now,
            reply_is_requested: false,
        }
    }

    /// Waits until there may be something to feed. Safe to cancel.
    pub async fn ready(&mut self) -> Result<()> {
        if self.reassembly.is_replaying() { Ok(()) } else { self.stream.receive().await }
    }

    /// Hands on what has arrived, until the batch is full.
    pub async fn feed(
        &mut self,
        changes: &mut Changes,
        deferred: &mut Option<Deferred>,
        tables: &mut Tables,
        visibility: &Visibility,
    ) -> Result<()> {
        self.last_heard = Instant::now();
        while !changes.batch.is_full() && !deferred.as_ref().is_some_and(Deferred::holds_the_stream) {
            if self.reassembly.is_large() && changes.may_defer() {
                // One at a time. Its commit must be the last in the next write, which tells earlier from later.
                if deferred.is_none()
                    && let Some(committed) = self.reassembly.take_committed()
                {
                    *deferred = Some(changes.defer(committed, tables)?);
                }
                return Ok(());
            }
            if self.reassembly.is_replaying() {
                self.reassembly
                    .replay(
                        async |xids| visibility.aborted(xids).await,
                        |message| changes.take(message, tables),
                    )
                    .await?;
                // Rows of tables that are not cached fill no batch, and must not keep the leader from its other work.
                return Ok(());
            }
            match self.stream.event()? {
                None => break,
                Some(Event::Data { message, sent_micros }) => {
                    if let Some(message) = self.reassembly.take(&message).await? {
                        changes.take(message, tables)?;
                    }
                    if let Some(open) = changes.batch.open() {
                        self.stream
                            .set_backlog(sent_micros.saturating_sub(open.commit_micros) > BACKLOG_MICROS);
                    } else if self.reassembly.is_spooling() {
                        self.stream.set_backlog(true);
                    }
                }
                Some(Event::KeepAlive { position, wants_reply }) => {
                    changes.batch.advance(position);
                    self.reply_is_requested |= wants_reply;
                    self.stream.set_backlog(false);
                }
            }
        }
        Ok(())
    }

    pub fn last_heard(&self) -> Instant {
        self.last_heard
    }

    pub fn take_reply_request(&mut self) -> bool {
        std::mem::take(&mut self.reply_is_requested)
    }

    /// Confirms what Redis has had for a while. With `ping`, Postgres answers even while it has nothing for us.
    pub async fn send_status(&mut self, applied: Lsn, ping: bool) -> Result<()> {
        self.last_status = Instant::now();
        self.stream.confirm(self.confirmations.trailing(applied, self.last_status), ping).await
    }

    /// While the leader reads nothing, keeps either side from taking the other for dead.
    pub async fn keep_open(&mut self, applied: Lsn) -> Result<()> {
        self.last_heard = Instant::now();
        if self.last_status.elapsed() > STATUS_INTERVAL {
            self.send_status(applied, false).await
        } else {
            Ok(())
        }
    }

    pub async fn confirm_all(&mut self, applied: Lsn) -> Result<()> {
        self.stream.confirm(self.confirmations.at_once(applied), false).await
    }

    pub async fn close(self) -> Result<()> {
        self.stream.close().await
    }
}
