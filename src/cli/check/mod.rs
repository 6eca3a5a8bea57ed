//! `walcache check`

mod postgres;
mod redis;
mod report;
mod tables;

use std::process::ExitCode;

use self::report::{Report, Verdict};
use super::{FAILURE, say};
use crate::config::Config;
use crate::fault::Result;

pub(super) async fn run(config: &Config) -> Result<ExitCode> {
    let mut report = Report::default();
    if let Err(fault) = postgres::check(config, &mut report).await {
        report.add(Verdict::Failed, "Postgres", fault);
    }
    if let Err(fault) = redis::check(config, &mut report).await {
        report.add(Verdict::Failed, "Redis", fault);
    }
    report.require("listen", config.listen(), "a valid address");
    say(&report)?;
    Ok(if report.count(Verdict::Failed) > 0 { ExitCode::from(FAILURE) } else { ExitCode::SUCCESS })
}
