//! Judges reads against what was committed, with no I/O and no clock of its own.
//!
//! A commit happens somewhere between sending `COMMIT` and its answer, and a read somewhere
//! between its start and its end. Every doubt goes in the product's favour, so a violation is
//! never an accident of scheduling.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use serde_json::Value;

use super::subject::Subject;

/// Time since the run began.
pub type Moment = Duration;

#[derive(Clone, Copy, Debug)]
pub struct Commit {
    /// No query could see the commit before this.
    pub sent: Moment,
    /// Every query could see it after this.
    pub finished: Moment,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ordinary,
    /// It turned `synchronous_commit` off for itself alone. A token covers it, but an exact read need not.
    Unflushed,
    /// It sent no row events, so only the bound covers it.
    Silent,
}

#[derive(Clone, Debug)]
pub struct Version {
    commit: Commit,
    row: Option<Value>,
}

#[derive(Clone, Debug)]
pub struct Read {
    pub reader: &'static str,
    pub is_exact: bool,
    pub subject: Subject,
    pub began: Moment,
    pub ended: Moment,
    /// When the read's token was asked for.
    pub token: Option<Moment>,
    pub row: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    Exactness,
    BoundedStaleness,
    ReadYourWrites,
    NoPhantoms,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    pub read: Read,
    versions: Vec<Version>,
}

pub struct History {
    bound: Duration,
    /// Oldest first. Commits to one subject never overlap, and neighbours differ.
    versions: HashMap<Subject, Vec<Version>>,
}

impl History {
    pub fn new(bound: Duration) -> Self {
        Self { bound, versions: HashMap::new() }
    }

    pub fn record(&mut self, subject: Subject, commit: Commit, row: Option<Value>) {
        let versions = self.versions.entry(subject).or_default();
        if versions.last().is_none_or(|last| last.row != row) {
            versions.push(Version { commit, row });
        }
    }

    /// Every commit sent before the read ended must have been recorded.
    pub fn judge(&self, read: Read) -> Result<(), Box<Violation>> {
        let versions = self.versions.get(&read.subject).map_or(&[][..], Vec::as_slice);
        let seen = versions.iter().rposition(|v| v.row == read.row && v.commit.sent <= read.ended);
        let promise = match seen {
            None => Promise::NoPhantoms,
            Some(seen) => {
                let mut missed = versions[seen + 1..].iter().map(|version| version.commit);
                let is_covered =
                    |c: Commit| c.kind != Kind::Silent && read.token.is_some_and(|t| c.finished < t);
                if missed.clone().any(|commit| commit.finished + self.bound < read.began) {
                    Promise::BoundedStaleness
                } else if missed.clone().any(is_covered) {
                    Promise::ReadYourWrites
                } else if read.is_exact && missed.any(|c| c.kind == Kind::Ordinary && c.finished < read.began)
                {
                    Promise::Exactness
                } else {
                    return Ok(());
                }
            }
        };
        Err(Box::new(Violation { promise, read, versions: versions.to_vec() }))
    }

    /// Drops the versions that no read beginning at `moment` or later may return.
    pub fn forget_before(&mut self, moment: Moment) {
        for versions in self.versions.values_mut() {
            let required = versions.iter().rposition(|v| v.commit.finished + self.bound < moment);
            versions.drain(..required.unwrap_or(0));
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |row: &Option<Value>| format!("{:.600}", row.clone().unwrap_or_default().to_string());
        let Read { reader, subject, began, ended, token, row, .. } = &self.read;
        writeln!(f, "{:?} is broken by {reader} for {subject:?}", self.promise)?;
        writeln!(f, "  read   {began:.3?}..{ended:.3?} (token {token:.3?}): {}", show(row))?;
        let seen = self.versions.iter().rposition(|version| version.row == *row).unwrap_or(0);
        for Version { commit: Commit { sent, finished, kind }, row } in
            self.versions.iter().skip(seen).take(8)
        {
            writeln!(f, "  {kind:?} {sent:.3?}..{finished:.3?}: {}", show(row))?;
        }
        Ok(())
    }
}

mod tests {
    use super::Kind::*;
    use super::Promise::*;
    use super::*;

    const ROW: Subject = Subject::Id("accounts", 1);

    fn ms(millis: u64) -> Moment {
        Duration::from_millis(millis)
    }

    /// Each commit is `(sent, row, kind)` and takes 10 ms. The bound is a second.
    fn history(commits: &[(u64, Option<u64>, Kind)]) -> History {
        let mut history = History::new(ms(1000));
        for &(sent, row, kind) in commits {
            history.record(
                ROW,
                Commit { sent: ms(sent), finished: ms(sent + 10), kind },
                row.map(Value::from),
            );
        }
        history
    }

    /// The promise broken by a read that takes 10 ms.
    fn broken(history: &History, began: u64, token: Option<u64>, row: Option<u64>) -> Option<Promise> {
        let (token, row) = (token.map(ms), row.map(Value::from));
        let read = Read {
            reader: "",
            is_exact: false,
            subject: ROW,
            began: ms(began),
            ended: ms(began + 10),
            token,
            row,
        };
        history.judge(read).err().map(|violation| violation.promise)
    }

    #[test]
    fn an_old_version_is_allowed_up_to_the_bound_and_no_longer() {
        for kind in [Ordinary, Silent] {
            let history = history(&[(0, Some(1), Ordinary), (100, Some(2), kind)]);
            assert_eq!(broken(&history, 1110, None, Some(1)), None);
            assert_eq!(broken(&history, 1111, None, Some(1)), Some(BoundedStaleness));
            assert_eq!(broken(&history, 1111, None, Some(2)), None);
        }
    }

    #[test]
    fn absence_goes_stale_and_comes_back_like_any_version() {
        let history = history(&[(0, None, Ordinary), (100, Some(1), Ordinary), (5000, None, Ordinary)]);
        assert_eq!(broken(&history, 500, None, None), None);
        assert_eq!(broken(&history, 3000, None, None), Some(BoundedStaleness));
        assert_eq!(broken(&history, 4995, None, None), None);
        assert_eq!(broken(&history, 7000, None, Some(1)), Some(BoundedStaleness));
    }

    #[test]
    fn a_version_never_committed_or_not_yet_visible_is_a_phantom() {
        let history = history(&[(0, Some(1), Ordinary), (100, Some(2), Ordinary)]);
        assert_eq!(broken(&history, 500, None, Some(3)), Some(NoPhantoms));
        assert_eq!(broken(&history, 500, None, None), Some(NoPhantoms));
        assert_eq!(broken(&history, 89, None, Some(2)), Some(NoPhantoms));
        assert_eq!(broken(&history, 90, None, Some(2)), None);
    }

    #[test]
    fn a_token_covers_row_changes_that_finished_before_it() {
        let history = history(&[(0, Some(1), Ordinary), (100, Some(2), Ordinary), (200, Some(3), Silent)]);
        assert_eq!(broken(&history, 300, Some(105), Some(1)), None);
        assert_eq!(broken(&history, 300, Some(111), Some(1)), Some(ReadYourWrites));
        assert_eq!(broken(&history, 300, Some(250), Some(2)), None);
    }

    #[test]
    fn an_exact_read_has_every_ordinary_commit_that_finished_before_it_began() {
        for (kind, began, expected) in [
            (Ordinary, 110, None),
            (Ordinary, 111, Some(Exactness)),
            (Unflushed, 111, None),
            (Silent, 111, None),
        ] {
            let history = history(&[(0, Some(1), Ordinary), (100, Some(2), kind)]);
            let (began, row) = (ms(began), Some(1.into()));
            let read =
                Read { reader: "", is_exact: true, subject: ROW, began, ended: began, token: None, row };
            assert_eq!(history.judge(read).err().map(|violation| violation.promise), expected, "{kind:?}");
        }
    }

    #[test]
    fn forgetting_bounds_the_history_and_changes_no_outcome() {
        let commits: Vec<_> = (0..1000).map(|n| (n * 100, Some(n), Ordinary)).collect();
        let (whole, mut trimmed) = (history(&commits), history(&commits));
        trimmed.forget_before(ms(99_000));
        assert_eq!(trimmed.versions[&ROW].len(), 21);
        for row in (0..1000).map(Some) {
            assert_eq!(
                broken(&whole, 99_000, None, row).is_some(),
                broken(&trimmed, 99_000, None, row).is_some()
            );
        }
    }
}
