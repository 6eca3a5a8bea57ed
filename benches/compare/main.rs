//! Measures walcache beside `pg_recvlogical` and Debezium. `docs/performance.md` gives the method.

mod catch_up;
mod drain;
mod expected;
mod idle;
mod lag;
mod library;
mod machine;
mod plan;
mod report;
mod rig;
#[allow(dead_code, reason = "the demo and the tests use the rest")]
#[path = "../../src/sandbox/mod.rs"]
mod sandbox;
mod slowdown;
mod statements;
mod tables;
mod tools;
mod usage;
mod warm;

use std::error::Error;
use std::iter;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use crate::drain::Workload;
use crate::lag::Flood;
use crate::plan::{Measure, Plan};
use crate::report::Report;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

// One thread, so that the benchmark itself can never take more than one core from what it measures.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let plan = Plan::parse();
    if !plan.bench {
        return ExitCode::SUCCESS;
    }
    // Dropping the run ends its servers and removes their files.
    let outcome = tokio::select! {
        outcome = run(&plan) => outcome,
        _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {}", with_causes(&*error));
    ExitCode::FAILURE
}

async fn run(plan: &Plan) -> Result {
    let mut report = Report::default();
    report.note(machine::describe(plan).await?);
    let mut failures = 0;
    for measure in plan.measures() {
        eprint!("{measure}: ");
        let began = Instant::now();
        match take(measure, plan, &mut report).await {
            Ok(()) => eprintln!("took {:.0?}", began.elapsed()),
            Err(error) => {
                eprintln!("{}", with_causes(&*error));
                report.note(format!("`{measure}` failed."));
                failures += 1;
            }
        }
    }
    print!("{report}");
    if failures > 0 {
        return Err(format!("{failures} of the measures failed").into());
    }
    Ok(())
}

async fn take(measure: Measure, plan: &Plan, report: &mut Report) -> Result {
    match measure {
        Measure::Narrow => drain::compare(Workload::narrow(plan.count(500_000)), plan, report).await,
        Measure::Updates => drain::compare(Workload::updates(plan.count(100_000)), plan, report).await,
        Measure::Wide => drain::compare(Workload::wide(plan.count(100_000)), plan, report).await,
        Measure::Toast => drain::compare(Workload::toast(plan.count(50_000)), plan, report).await,
        Measure::Huge => drain::compare(Workload::huge(plan.count(300_000)), plan, report).await,
        Measure::Tables => drain::compare(Workload::tables(plan.count(100_000)), plan, report).await,
        Measure::Memory => drain::memory(plan, report).await,
        Measure::Setups => drain::setups(plan, report).await,
        Measure::Tracked => drain::tracked_columns(plan, report).await,
        Measure::Bulk => catch_up::bulk(plan, report).await,
        Measure::Tokens => catch_up::tokens(plan, report).await,
        Measure::Lag => lag::measure(plan, report).await,
        Measure::Flood => lag::under_flood(Flood::MissingRows, plan, report).await,
        Measure::Texts => lag::under_flood(Flood::NewStatements, plan, report).await,
        Measure::Idle => idle::measure(plan, report).await,
        Measure::Probe => idle::with_plans(plan, report).await,
        Measure::Hits => library::hits(plan, report).await,
        Measure::Misses => library::misses(plan, report).await,
        Measure::Entries => library::entries(plan, report).await,
        Measure::Local => library::local_hits(plan, report).await,
        Measure::StatementMisses => statements::misses(plan, report).await,
        Measure::Marks => statements::marks(plan, report).await,
        Measure::ReadSet => statements::read_set(plan, report).await,
        Measure::HitRate => statements::hit_rate(plan, report).await,
        Measure::Warm => warm::measure(plan, report).await,
        Measure::Slowdown => slowdown::measure(plan, report).await,
        Measure::Stale => library::stale(plan, report).await,
    }
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
