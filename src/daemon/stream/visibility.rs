//! Holds commits back until queries can see them.
//!
//! Postgres streams a commit once it is flushed, which is before other sessions see it, and long before
//! if a synchronous standby is away. Applied that early, a delete could be undone by a fill that still
//! reads the old row, and an entry could be stored under a stamp that is newer than its contents.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;

use super::batch::Transaction;
use crate::error::Result;
use crate::postgres::session::{Query, Session};
use crate::postgres::snapshot::Snapshot;

/// A commit is usually visible within microseconds, so the first looks are not spaced out.
const EAGER_LOOKS: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Visibility {
    /// Apart from the prober's, so that a slow look at the catalog adds no lag.
    session: Session,
    snapshot: Snapshot,
    /// When the present wait began, and how often it has asked.
    wait: Option<(Instant, u32)>,
}

impl Visibility {
    pub fn new(session: Session, snapshot: Snapshot) -> Self {
        Self { session, snapshot, wait: None }
    }

    /// Keeps the snapshot too young for transaction IDs to have wrapped around it.
    pub fn learn(&mut self, snapshot: Snapshot) {
        self.snapshot = snapshot;
    }

    /// Those of the transactions or subtransactions that have aborted.
    pub async fn aborted(&self, xids: Vec<u32>) -> Result<Vec<u32>> {
        self.session.value(include_str!("../../../sql/aborted.sql"), &[(&xids, Type::OID_ARRAY)]).await
    }

    /// Whether they are all visible. If that is not known yet, it takes a new snapshot for the next call.
    pub async fn check(&mut self, transactions: &[Transaction]) -> Result<bool> {
        if transactions.iter().all(|transaction| self.snapshot.sees(transaction.xid)) {
            self.wait = None;
            return Ok(true);
        }
        let (began, looks) = self.wait.get_or_insert_with(|| (Instant::now(), 0));
        *looks = looks.saturating_add(1);
        let waited = began.elapsed();
        if *looks > EAGER_LOOKS {
            sleep((waited / 4).min(LONGEST_PAUSE)).await;
        }
        self.snapshot =
            Snapshot::parse(&self.session.value::<String>("SELECT pg_current_snapshot()::text", &[]).await?)?;
        if waited < SUSPICIOUS_WAIT && began.elapsed() >= SUSPICIOUS_WAIT {
            tracing::warn!("waiting for a commit to become visible; a synchronous standby may be away");
        }
        Ok(false)
    }
}
