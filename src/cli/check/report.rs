//! The findings of `walcache check`.

use std::fmt::{self, Display};

use crate::error::Result;

/// Follows any fix that only the server's own administrator can apply.
pub(super) const HOSTED: &str =
    "(A hosted service refuses that, and has a setting for it: see docs/hosting.md.)";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Passed,
    Warned,
    Failed,
}

#[derive(Default)]
pub(super) struct Report(Vec<(Outcome, String)>);

impl Report {
    pub fn add(&mut self, outcome: Outcome, subject: &str, detail: impl Display) {
        self.0.push((outcome, format!("{subject}: {detail}")));
    }

    /// Passes with `fine`, or fails with the error.
    pub fn require<T>(&mut self, subject: &str, outcome: Result<T>, fine: impl Display) -> Option<T> {
        match &outcome {
            Ok(_) => self.add(Outcome::Passed, subject, fine),
            Err(error) => self.add(Outcome::Failed, subject, error),
        }
        outcome.ok()
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.0.iter().filter(|(found, _)| *found == outcome).count()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The worst come last, where they do not scroll away.
        let mut findings = Vec::from_iter(&self.0);
        findings.sort_by_key(|(outcome, _)| *outcome);
        for (outcome, text) in findings {
            let word = match outcome {
                Outcome::Passed => "passed",
                Outcome::Warned => "WARNED",
                Outcome::Failed => "FAILED",
            };
            writeln!(f, "{word}  {}", text.trim_end().replace('\n', "\n        "))?;
        }
        let [passed, warned, failed] =
            [Outcome::Passed, Outcome::Warned, Outcome::Failed].map(|outcome| self.count(outcome));
        write!(f, "\n{} checks: {passed} passed, {warned} warned, {failed} failed", self.0.len())
    }
}
