//! `walcache check`

mod postgres;
mod redis;
mod tables;

use std::fmt::Display;
use std::process::ExitCode;

use super::{FAILURE, say};
use crate::config::Config;
use crate::fault::Result;

/// Follows any fix that only the server's own administrator can apply.
const HOSTED: &str = "(A hosted service refuses that, and has a setting for it: see docs/hosting.md.)";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Passed,
    Warned,
    Failed,
}

#[derive(Default)]
struct Report(Vec<(Verdict, String)>);

impl Report {
    fn add(&mut self, verdict: Verdict, subject: &str, detail: impl Display) {
        self.0.push((verdict, format!("{subject}: {detail}")));
    }

    /// Passes with `fine`, or fails with the fault.
    fn require<T>(&mut self, subject: &str, outcome: Result<T>, fine: impl Display) -> Option<T> {
        match &outcome {
            Ok(_) => self.add(Verdict::Passed, subject, fine),
            Err(fault) => self.add(Verdict::Failed, subject, fault),
        }
        outcome.ok()
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.0.iter().filter(|(found, _)| *found == verdict).count()
    }
}

pub(super) async fn run(config: &Config) -> Result<ExitCode> {
    let mut report = Report::default();
    if let Err(fault) = postgres::check(config, &mut report).await {
        report.add(Verdict::Failed, "Postgres", fault);
    }
    if let Err(fault) = redis::check(config, &mut report).await {
        report.add(Verdict::Failed, "Redis", fault);
    }
    report.require("listen", config.listen(), "a valid address");
    for (verdict, text) in &report.0 {
        let word = match verdict {
            Verdict::Passed => "passed",
            Verdict::Warned => "WARNED",
            Verdict::Failed => "FAILED",
        };
        say(format_args!("{word}  {}", text.trim_end().replace('\n', "\n        ")))?;
    }
    let [passed, warned, failed] =
        [Verdict::Passed, Verdict::Warned, Verdict::Failed].map(|verdict| report.count(verdict));
    say(format_args!("\n{} checks: {passed} passed, {warned} warned, {failed} failed", report.0.len()))?;
    Ok(if failed > 0 { ExitCode::from(FAILURE) } else { ExitCode::SUCCESS })
}
