//! `walcache check`

mod postgres;
mod redis;
mod report;
mod tables;

use std::process::ExitCode;

use self::report::{Outcome, Report};
use super::{FAILURE, say};
use crate::config::Config;
use crate::error::Result;

pub(super) async fn run(config: &Config) -> Result<ExitCode> {
    let mut report = Report::default();
    if let Err(error) = postgres::check(config, &mut report).await {
        report.add(Outcome::Failed, "Postgres", error);
    }
    if let Err(error) = redis::check(config, &mut report).await {
        report.add(Outcome::Failed, "Redis", error);
    }
    report.require("listen", config.listen(), "a valid address");
    say(&report)?;
    Ok(if report.count(Outcome::Failed) > 0 { ExitCode::from(FAILURE) } else { ExitCode::SUCCESS })
}
