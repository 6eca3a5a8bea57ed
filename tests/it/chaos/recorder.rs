//! What writers and readers report to, on one clock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::history::{Commit, History, Moment, Read, Subject, Violation};
use super::shop::{self, Group};
use crate::support::PATIENCE;

/// The daemon's `max_staleness`: the least it allows, so that faults outlast it quickly.
pub const BOUND: Duration = Duration::from_secs(1);

pub struct Recorder {
    began: Instant,
    stamps: AtomicU64,
    records: Mutex<Records>,
}

pub struct Records {
    history: History,
    unjudged: Vec<Read>,
    pub rows_read: u64,
    pub lists_and_queries_read: u64,
    pub commits: u64,
    pub failed_reads: u64,
    /// Reads may fail only if they began before this.
    postgres_back_at: Moment,
}

impl Recorder {
    pub fn new() -> Self {
        let records = Records {
            history: History::new(BOUND),
            unjudged: Vec::new(),
            rows_read: 0,
            lists_and_queries_read: 0,
            commits: 0,
            failed_reads: 0,
            postgres_back_at: Moment::ZERO,
        };
        Self { began: Instant::now(), stamps: AtomicU64::new(1), records: Mutex::new(records) }
    }

    pub fn now(&self) -> Moment {
        self.began.elapsed()
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().unwrap()
    }

    /// Makes a row version unlike any other. A sequence would repeat itself after a restore.
    pub fn stamp(&self) -> u64 {
        self.stamps.fetch_add(1, Ordering::Relaxed)
    }

    pub fn count_commit(&self) {
        self.records().commits += 1;
    }

    /// `rows` are all that the groups hold after the commit.
    pub fn committed(&self, commit: Commit, groups: impl IntoIterator<Item = Group>, rows: &[Value]) {
        let mut records = self.records();
        for subject in groups.into_iter().flat_map(Group::subjects) {
            let answer = shop::answer(&subject, rows);
            records.history.record(subject, commit, answer);
        }
    }

    pub fn read(&self, read: Read) {
        let mut records = self.records();
        match read.subject {
            Subject::Id(..) | Subject::Email(..) => records.rows_read += 1,
            _ => records.lists_and_queries_read += 1,
        }
        records.unjudged.push(read);
    }

    pub fn postgres_goes_away(&self) {
        self.records().postgres_back_at = Moment::MAX;
    }

    pub fn postgres_is_back(&self) {
        let mut records = self.records();
        records.postgres_back_at = records.postgres_back_at.min(self.now());
    }

    /// Counts a read that Postgres failed, and says whether an outage explains it.
    pub fn excuses_failure(&self, began: Moment) -> bool {
        let mut records = self.records();
        records.failed_reads += 1;
        began < records.postgres_back_at
    }

    /// Judges the reads so far and forgets them. No commit may be under way.
    pub fn judge(&self) -> Vec<Violation> {
        let mut records = self.records();
        let reads = std::mem::take(&mut records.unjudged);
        let violations =
            reads.into_iter().filter_map(|read| Some(*records.history.judge(read).err()?)).collect();
        // A read that is still under way began no earlier than this.
        records.history.forget_before(self.now().saturating_sub(PATIENCE));
        violations
    }
}
