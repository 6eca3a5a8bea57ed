//! How fast, and at what cost, each tool drains the same backlog.

mod backlog;
mod turn;
mod workload;

use self::backlog::Backlog;
use self::turn::{SinkCost, Turn};
pub use self::workload::Workload;
use crate::Result;
use crate::plan::Plan;
use crate::report::{Bound, Report, Series, figure};
use crate::tables::NARROW;
use crate::tools::{Debezium, Setup, Tool};

const MOST_MEMORY: Bound = Bound::AtMost(64.0);

pub async fn compare(workload: Workload, plan: &Plan, report: &mut Report) -> Result {
    let (backlog, mut daemon) = Backlog::write(workload).await?;
    let mut jvm = Debezium::launch(&backlog.rig, plan, report).await?;
    if let Some(jvm) = &mut jvm {
        turn::warm_up(&backlog, jvm).await?;
    }
    let (mut recvlogical, mut walcache, mut debezium) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..plan.runs {
        recvlogical.push(turn::recvlogical(&backlog).await?);
        walcache.push(turn::walcache(&backlog, &mut daemon).await?);
        if let Some(jvm) = &mut jvm {
            debezium.push(turn::debezium(&backlog, jvm).await?);
        }
    }
    for (tool, turns) in
        [(Tool::Recvlogical, &recvlogical), (Tool::Walcache, &walcache), (Tool::Debezium, &debezium)]
    {
        if !turns.is_empty() {
            tabulate(&backlog, tool, turns, report);
        }
    }
    judge(&backlog.workload, &recvlogical, &walcache, &debezium, report);
    Ok(())
}

/// Each setup takes turns with the usual one, on the same backlog.
pub async fn setups(plan: &Plan, report: &mut Report) -> Result {
    for workload in [Workload::narrow(plan.count(500_000)), Workload::updates(plan.count(100_000))] {
        let (backlog, mut daemon) = Backlog::write(workload).await?;
        let server = &backlog.rig.postgres_server;
        let socket = format!("host={} port={} user=postgres", server.data().display(), server.port.number);
        let mut others = vec![(
            "over a Unix socket ÷ over TCP",
            Setup { postgres_url: Some(socket), ..Setup::default() },
            Bound::AtLeast(0.9),
        )];
        others.extend(
            Setup::baseline(plan).map(|setup| ("of the baseline ÷ of this build", setup, Bound::AtMost(1.0))),
        );

        let (mut usual, mut plain_sets) = (Vec::new(), Series::default());
        let mut turns: Vec<_> = others.iter().map(|_| Vec::new()).collect();
        for _ in 0..plan.runs {
            for (turns, (_, setup, _)) in turns.iter_mut().zip(&others) {
                daemon.setup = setup.clone();
                turns.push(turn::walcache(&backlog, &mut daemon).await?);
            }
            daemon.setup = Setup::default();
            usual.push(turn::walcache(&backlog, &mut daemon).await?);
            plain_sets.push(turn::plain_sets(&backlog).await?);
        }
        let title = backlog.workload.title;
        for (turns, (ratio, _, bound)) in turns.iter().zip(others) {
            report.target(format!("{title}: speed {ratio}"), &speed(turns).over(&speed(&usual)), bound);
        }
        let redis_cpu = cost(&usual, |cost| cost.redis_cpu).over(&plain_sets);
        report.target(format!("{title}: Redis's CPU ÷ a pipelined `SET`'s"), &redis_cpu, Bound::AtMost(1.5));
    }
    Ok(())
}

/// Each insert has an `email` of its own, and each update leaves its old key as well, so few marks repeat.
pub async fn tracked_columns(plan: &Plan, report: &mut Report) -> Result {
    for workload in [Workload::narrow(plan.count(200_000)), Workload::updates(plan.count(40_000))] {
        let (backlog, mut daemon) = Backlog::write(workload).await?;
        let mut turns = [Vec::new(), Vec::new()];
        for _ in 0..plan.runs {
            for (turns, columns) in turns.iter_mut().zip(["'revision', 'email'", ""]) {
                daemon.setup.settings = format!("[tables.{NARROW}]\nlists = [{columns}]");
                turns.push(turn::walcache(&backlog, &mut daemon).await?);
                if backlog.rig.has_key(&format!("walcache:~changes:{NARROW}")).await? == columns.is_empty() {
                    return Err("there must be a change set with tracked columns, and none without".into());
                }
            }
        }
        let (title, [two, none]) = (backlog.workload.title, turns.map(|turns| speed(&turns)));
        report.row(
            "Draining with tracked columns, rows/s",
            &[("Workload", &title), ("Two", &two), ("None", &none)],
        );
        report.target(
            format!("{title}: speed with two tracked columns ÷ with none"),
            &two.over(&none),
            Bound::AtLeast(0.75),
        );
    }
    Ok(())
}

pub async fn memory(plan: &Plan, report: &mut Report) -> Result {
    let rows = plan.count(150_000);
    let (short, long) = (peaks(rows, plan).await?, peaks(rows * 10, plan).await?);
    report.target("Peak memory, ten times the backlog ÷ once", &long.over(&short), Bound::AtMost(1.2));
    for (rows, peaks) in [(rows, short), (rows * 10, long)] {
        report.target(format!("Peak memory, {} rows, MiB", figure(rows.into())), &peaks, MOST_MEMORY);
    }
    Ok(())
}

async fn peaks(rows: u32, plan: &Plan) -> Result<Series> {
    let (backlog, mut daemon) = Backlog::write(Workload::narrow(rows)).await?;
    let mut turns = Vec::new();
    for _ in 0..plan.runs {
        turns.push(turn::walcache(&backlog, &mut daemon).await?);
    }
    Ok(cost(&turns, |cost| cost.peak_mib))
}

fn tabulate(backlog: &Backlog, tool: Tool, turns: &[Turn], report: &mut Report) {
    let Workload { title, changes, .. } = backlog.workload;
    let (speed, cpu, peak) = (speed(turns), cost(turns, |cost| cost.cpu), cost(turns, |cost| cost.peak_mib));
    let postgres_cpu: Series = turns.iter().map(|turn| turn.postgres_cpu).collect();
    let busy: Series = turns.iter().map(|turn| turn.per_second * turn.postgres_cpu / 1e6).collect();
    report.row(
        "Draining a backlog",
        &[
            ("Workload", &title),
            ("Tool", &tool),
            ("Rows/s", &speed),
            ("CPU, µs a row", &cpu),
            ("Peak MiB", &peak),
            ("Postgres CPU, µs a row", &postgres_cpu),
            ("Share of the rate that this allows", &busy),
            ("Rows right in Redis, %", &cost(turns, |cost| cost.right * 100.0)),
        ],
    );
    // Rows that are reloaded reach Redis after the clock has stopped.
    if tool == Tool::Walcache && backlog.workload.streams_whole_rows() {
        report.row(
            "What walcache's rows cost Redis",
            &[
                ("Workload", &title),
                ("Changes", &figure(changes.into())),
                ("JSON, bytes a row", &figure(backlog.expected.mean_bytes())),
                ("Memory, bytes a row", &cost(turns, |cost| cost.redis_bytes)),
                ("CPU, µs a change", &cost(turns, |cost| cost.redis_cpu)),
            ],
        );
    }
}

fn judge(
    workload: &Workload,
    recvlogical: &[Turn],
    walcache: &[Turn],
    debezium: &[Turn],
    report: &mut Report,
) {
    let title = workload.title;
    if let Some(least) = workload.of_recvlogical {
        let share = speed(walcache).over(&speed(recvlogical));
        report.target(format!("{title}: speed ÷ pg_recvlogical's"), &share, Bound::AtLeast(least));
        let cpu = cost(walcache, |cost| cost.cpu).over(&cost(debezium, |cost| cost.cpu));
        report.target(format!("{title}: CPU ÷ Debezium's"), &cpu, Bound::AtMost(0.1));
    }
    report.target(format!("{title}: peak memory, MiB"), &cost(walcache, |cost| cost.peak_mib), MOST_MEMORY);
}

fn speed(turns: &[Turn]) -> Series {
    turns.iter().map(|turn| turn.per_second).collect()
}

fn cost(turns: &[Turn], part: fn(&SinkCost) -> f64) -> Series {
    turns.iter().filter_map(|turn| turn.sink.as_ref()).map(part).collect()
}
