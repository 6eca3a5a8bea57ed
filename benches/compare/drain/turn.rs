//! One tool's turn at a backlog: where its clock starts and stops, and what it must have done by then.

use std::time::{Duration, Instant};

use super::backlog::{Backlog, CLOSING, OPENING};
use crate::rig::{Rig, output, until};
use crate::tools::{Debezium, Sink, Tool, Walcache};
use crate::{Result, usage};

const JVM_WARM_UP: Duration = Duration::from_secs(10);
const RELOADS_ARE_OVER: Duration = Duration::from_secs(1);

/// CPU is in microseconds a change.
pub struct Turn {
    pub per_second: f64,
    pub postgres_cpu: f64,
    pub sink: Option<SinkCost>,
}

pub struct SinkCost {
    pub cpu: f64,
    pub peak_mib: f64,
    pub redis_cpu: f64,
    /// For each row in Redis.
    pub redis_bytes: f64,
    /// The share of the changed rows that Redis ends up holding correctly.
    pub right: f64,
}

struct Clock {
    began: Instant,
    postgres_cpu: f64,
}

impl Clock {
    fn start(rig: &Rig) -> Result<Self> {
        Ok(Self { began: Instant::now(), postgres_cpu: postgres_cpu(rig)? })
    }

    fn stop(self, backlog: &Backlog) -> Result<Turn> {
        let per_second = f64::from(backlog.workload.changes) / self.began.elapsed().as_secs_f64();
        let postgres_cpu = per_change(backlog, postgres_cpu(&backlog.rig)? - self.postgres_cpu);
        Ok(Turn { per_second, postgres_cpu, sink: None })
    }
}

pub async fn recvlogical(backlog: &Backlog) -> Result<Turn> {
    let (rig, tool) = (&backlog.rig, Tool::Recvlogical);
    backlog.rewind(tool).await?;
    let mut command = rig.program(tool.id());
    command.args(["--dbname=postgres", "--start", "--no-loop", "--file=/dev/null", "--fsync-interval=0"]);
    command.args(["--option=proto_version=1", "--option=publication_names=walcache"]);
    command.args(["--slot", tool.id(), "--endpos", &backlog.end]);
    let running = tokio::spawn(async move { output(&mut command).await });
    until("pg_recvlogical streams", async || Ok(running.is_finished() || tool.is_streaming(rig).await?))
        .await?;
    let (too_late, clock) = (running.is_finished(), Clock::start(rig)?);
    running.await??;
    let turn = clock.stop(backlog)?;
    tool.drop_slot(rig).await?;
    if too_late { Err("the backlog is too short to time: raise --scale".into()) } else { Ok(turn) }
}

pub async fn walcache(backlog: &Backlog, walcache: &mut Walcache) -> Result<Turn> {
    let turn = drain(backlog, walcache).await?;
    // After either, it would have been timed on deletes rather than on writes.
    for metric in ["walcache_resets_total", "walcache_suspensions_total"] {
        if walcache.metric(metric).await? > 0.0 {
            return Err(format!("walcache did not simply resume from its checkpoint: {metric} rose").into());
        }
    }
    leave(backlog, walcache).await?;
    Ok(turn)
}

pub async fn debezium(backlog: &Backlog, debezium: &mut Debezium) -> Result<Turn> {
    let turn = drain(backlog, debezium).await?;
    leave(backlog, debezium).await?;
    Ok(turn)
}

/// Redis's CPU, in microseconds a row, for the same rows as plain `SET`s with a time to live.
pub async fn plain_sets(backlog: &Backlog) -> Result<f64> {
    let (rig, mut redis) = (&backlog.rig, backlog.rig.redis.clone());
    redis::cmd("FLUSHALL").exec_async(&mut redis).await?;
    let cpu = || usage::server_cpu_seconds(rig.redis_server.process.as_ref());
    let before = cpu()?;
    for rows in backlog.expected.keys_and_rows().chunks(500) {
        let mut sets = redis::pipe();
        for (key, row) in rows {
            sets.cmd("SET").arg(format!("walcache:{key}")).arg(row).arg("PX").arg(300_000);
        }
        sets.exec_async(&mut redis).await?;
    }
    Ok((cpu()? - before) * 1e6 / backlog.expected.rows())
}

/// Untimed turns, in which the JVM loads its classes and compiles the busy ones.
pub async fn warm_up(backlog: &Backlog, debezium: &mut Debezium) -> Result {
    let mut left = JVM_WARM_UP;
    while !left.is_zero() {
        enter(backlog, debezium).await?;
        let began = Instant::now();
        tokio::time::timeout(left, backlog.until_written(debezium, CLOSING)).await.unwrap_or(Ok(()))?;
        leave(backlog, debezium).await?;
        // A tiny backlog must not mean hundreds of starts.
        left = left.saturating_sub(began.elapsed().max(JVM_WARM_UP / 5));
    }
    Ok(())
}

/// Returns when the clock should start. Debezium is not done starting when its stream opens.
async fn enter<S: Sink>(backlog: &Backlog, sink: &mut S) -> Result {
    backlog.rewind(S::TOOL).await?;
    sink.start().await?;
    if S::TOOL == Tool::Debezium {
        return backlog.until_written(sink, OPENING).await;
    }
    until("the stream opens", async || {
        sink.process_id()?;
        S::TOOL.is_streaming(&backlog.rig).await
    })
    .await
}

async fn leave<S: Sink>(backlog: &Backlog, sink: &mut S) -> Result {
    sink.stop().await?;
    S::TOOL.drop_slot(&backlog.rig).await
}

async fn drain<S: Sink>(backlog: &Backlog, sink: &mut S) -> Result<Turn> {
    let rig = &backlog.rig;
    enter(backlog, sink).await?;
    let (clock, id) = (Clock::start(rig)?, sink.process_id()?);
    let cpu = || -> Result<_> {
        Ok((usage::cpu_seconds(id)?, usage::server_cpu_seconds(rig.redis_server.process.as_ref())?))
    };
    let before = cpu()?;
    backlog.until_written(sink, CLOSING).await?;
    let (turn, after) = (clock.stop(backlog)?, cpu()?);

    let right = check(backlog, S::TOOL).await?;
    let memory: f64 = rig.redis_info("used_memory").await?.unwrap_or_default().parse()?;
    let cost = SinkCost {
        cpu: per_change(backlog, after.0 - before.0),
        peak_mib: usage::peak_mib(id)?,
        redis_cpu: per_change(backlog, after.1 - before.1),
        redis_bytes: memory / keys(rig).await?,
        right,
    };
    Ok(Turn { sink: Some(cost), ..turn })
}

/// Where the WAL lacks a column, walcache may lack the row, and Debezium writes a placeholder.
async fn check(backlog: &Backlog, tool: Tool) -> Result<f64> {
    let Backlog { rig, expected, workload, .. } = backlog;
    if workload.streams_whole_rows() {
        return expected.demand(rig, tool).await.map(|()| 1.0);
    }
    let mut known = 0.0;
    while keys(rig).await? > known {
        known = keys(rig).await?;
        tokio::time::sleep(RELOADS_ARE_OVER).await;
    }
    let tally = expected.tally(rig, tool).await?;
    let inexcusable = if tool == Tool::Walcache { tally.wrong } else { tally.missing };
    if inexcusable > 0 {
        return Err(format!("{tool} left {tally:?}").into());
    }
    Ok(tally.right as f64 / expected.rows())
}

async fn keys(rig: &Rig) -> Result<f64> {
    Ok(redis::cmd("DBSIZE").query_async(&mut rig.redis.clone()).await?)
}

fn postgres_cpu(rig: &Rig) -> Result<f64> {
    usage::server_cpu_seconds(rig.postgres_server.process.as_ref())
}

fn per_change(backlog: &Backlog, seconds: f64) -> f64 {
    seconds * 1e6 / f64::from(backlog.workload.changes)
}
