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

pub struct Ledger {
    began: Instant,
    stamps: AtomicU64,
    books: Mutex<Books>,
}

pub struct Books {
    history: History,
    unjudged: Vec<Read>,
    pub rows_read: u64,
    pub lists_and_queries_read: u64,
    pub commits: u64,
    pub failed_reads: u64,
    /// Reads may fail only if they began before this.
    postgres_back_at: Moment,
}

impl Ledger {
    pub fn new() -> Self {
        let books = Books {
            history: History::new(BOUND),
            unjudged: Vec::new(),
            rows_read: 0,
            lists_and_queries_read: 0,
            commits: 0,
            failed_reads: 0,
            postgres_back_at: Moment::ZERO,
        };
        Self { began: Instant::now(), stamps: AtomicU64::new(1), books: Mutex::new(books) }
    }

    pub fn now(&self) -> Moment {
        self.began.elapsed()
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// Makes a row version unlike any other. A sequence would repeat itself after a restore.
    pub fn stamp(&self) -> u64 {
        self.stamps.fetch_add(1, Ordering::Relaxed)
    }

    pub fn count_commit(&self) {
        self.books().commits += 1;
    }

    /// `rows` are all that the groups hold after the commit.
    pub fn committed(&self, commit: Commit, groups: impl IntoIterator<Item = Group>, rows: &[Value]) {
        let mut books = self.books();
        for subject in groups.into_iter().flat_map(Group::subjects) {
            let answer = shop::answer(&subject, rows);
            books.history.record(subject, commit, answer);
        }
    }

    pub fn read(&self, read: Read) {
        let mut books = self.books();
        match read.subject {
            Subject::Id(..) | Subject::Email(..) => books.rows_read += 1,
            _ => books.lists_and_queries_read += 1,
        }
        books.unjudged.push(read);
    }

    pub fn postgres_goes_away(&self) {
        self.books().postgres_back_at = Moment::MAX;
    }

    pub fn postgres_is_back(&self) {
        let mut books = self.books();
        books.postgres_back_at = books.postgres_back_at.min(self.now());
    }

    /// Counts a read that Postgres failed, and says whether an outage explains it.
    pub fn excuses_failure(&self, began: Moment) -> bool {
        let mut books = self.books();
        books.failed_reads += 1;
        began < books.postgres_back_at
    }

    /// Judges the reads so far and forgets them. No commit may be under way.
    pub fn judge(&self) -> Vec<Violation> {
        let mut books = self.books();
        let reads = std::mem::take(&mut books.unjudged);
        let violations =
            reads.into_iter().filter_map(|read| Some(*books.history.judge(read).err()?)).collect();
        // A read that is still under way began no earlier than this.
        books.history.forget_before(self.now().saturating_sub(PATIENCE));
        violations
    }
}
