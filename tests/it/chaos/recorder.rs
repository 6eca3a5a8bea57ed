//! What writers and readers report to, on one clock.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::watch;

use super::history::{Commit, History, Kind, Moment, Read, Violation};
use super::shop::Group;
use super::subject::Subject;
use crate::support::PATIENCE;

/// The daemon's `max_staleness`: the least it allows, so that faults outlast it quickly.
pub const BOUND: Duration = Duration::from_secs(1);

pub struct Recorder {
    began: Instant,
    stamps: AtomicU64,
    records: Mutex<Records>,
    coming: watch::Sender<Option<ComingCommit>>,
}

#[derive(Clone)]
pub struct ComingCommit {
    /// It is likely to change this.
    pub subject: Subject,
    /// Closed once it has finished.
    pub under_way: watch::Receiver<()>,
}

pub struct Records {
    history: History,
    unjudged: Vec<Read>,
    /// What each group holds now.
    rows: HashMap<Group, Vec<Value>>,
    /// For a table that has left the publication, the moment by which the daemon must have noticed.
    silent_until: HashMap<&'static str, Moment>,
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
            rows: HashMap::new(),
            silent_until: HashMap::new(),
            commits: 0,
            failed_reads: 0,
            postgres_back_at: Moment::ZERO,
        };
        Self {
            began: Instant::now(),
            stamps: AtomicU64::new(1),
            records: Mutex::new(records),
            coming: watch::Sender::default(),
        }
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

    /// Tells the exact readers of a commit, which they take for finished once the result is dropped.
    pub fn announce(&self, subject: Subject) -> watch::Sender<()> {
        let (finished, under_way) = watch::channel(());
        self.coming.send_replace(Some(ComingCommit { subject, under_way }));
        finished
    }

    pub fn coming_commits(&self) -> watch::Receiver<Option<ComingCommit>> {
        self.coming.subscribe()
    }

    /// Each group comes with all that it holds after the commit.
    pub fn committed(&self, commit: Commit, groups: Vec<(Group, Vec<Value>)>) {
        let Records { history, rows, silent_until, .. } = &mut *self.records();
        let changed = Vec::from_iter(groups.iter().map(|&(group, _)| group));
        rows.extend(groups);
        for group in changed {
            let is_silent = silent_until.get(group.table).is_some_and(|&until| commit.sent < until);
            let commit = if is_silent { Commit { kind: Kind::Silent, ..commit } } else { commit };
            for subject in group.subjects() {
                let answer = subject.answer(|table| &rows[&Group { table, ..group }]);
                history.record(subject, commit, answer);
            }
        }
    }

    /// Its next commits send no row events, like the migration itself.
    pub fn has_left_the_publication(&self, table: &'static str) {
        self.records().silent_until.insert(table, self.now() + BOUND);
    }

    /// For a subject whose rows are too many to keep.
    pub fn answered(&self, commit: Commit, subject: Subject, answer: Value) {
        self.records().history.record(subject, commit, Some(answer));
    }

    pub fn read(&self, read: Read) {
        self.records().unjudged.push(read);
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
