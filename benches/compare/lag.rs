//! The time from a commit to its row being in Redis, under a light load.
//!
//! Redis announces each `SET`, so nothing polls and neither tool is asked for its own account.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use crate::plan::Plan;
use crate::report::{Bound, Report, Series, figure};
use crate::rig::{Rig, until};
use crate::tables::{self, NARROW, ROW};
use crate::tools::{Debezium, Sink, Tool, Walcache};
use crate::{Result, usage};

const PERCENTILES: [(&str, f64, f64); 2] = [("p50", 0.5, 0.25), ("p99", 0.99, 0.5)];
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn measure(plan: &Plan, report: &mut Report) -> Result {
    let rig = announcing_rig().await?;
    let mut next_id = 1;
    let mut daemon = Walcache::serving(&rig, &tables::only_narrow()).await?;
    let walcache = runs(&rig, &mut daemon, &mut next_id, plan).await?;
    daemon.stop().await?;

    let mut debezium = Vec::new();
    if let Some(mut jvm) = Debezium::launch(&rig, plan, report).await? {
        rig.sql("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')").await?;
        jvm.start().await?;
        until("Debezium streams", async || jvm.process_id().and(Tool::Debezium.is_streaming(&rig).await))
            .await?;
        debezium = runs(&rig, &mut jvm, &mut next_id, plan).await?;
    }

    for (name, share, most) in PERCENTILES {
        let [walcache, debezium]: [Series; 2] =
            [&walcache, &debezium].map(|runs| runs.iter().filter_map(|run| run.quantile(share)).collect());
        let title = "Lag from commit to Redis, ms";
        report.row(title, &[("Percentile", &name), ("walcache", &walcache), ("Debezium", &debezium)]);
        report.target(format!("Lag, {name} ÷ Debezium's"), &walcache.over(&debezium), Bound::AtMost(most));
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flood {
    MissingRows,
    NewStatements,
}

/// The same lag, and the daemon's memory, before and while wants keep coming.
pub async fn under_flood(kind: Flood, plan: &Plan, report: &mut Report) -> Result {
    let rig = announcing_rig().await?;
    let mut daemon = Walcache::serving(&rig, &tables::only_narrow()).await?;
    let mut next_id = 1;
    for floods in [false, true] {
        let (began, mut published) = (Instant::now(), 0);
        let runs = tokio::select! {
            runs = runs(&rig, &mut daemon, &mut next_id, plan) => runs?,
            Err(error) = flood(kind, &rig, &mut published), if floods => return Err(error),
        };
        let lag = |share| runs.iter().filter_map(|run| run.quantile(share)).collect::<Series>();
        report.row(
            "A flood of wants",
            &[
                (
                    "For",
                    &if kind == Flood::MissingRows {
                        "Rows that do not exist"
                    } else {
                        "Plans of new statements"
                    },
                ),
                ("Wanted a second", &figure(published as f64 / began.elapsed().as_secs_f64())),
                ("Lag, p50, ms", &lag(0.5)),
                ("Lag, p99, ms", &lag(0.99)),
                ("Peak MiB", &figure(usage::peak_mib(daemon.process_id()?)?)),
            ],
        );
    }
    if kind == Flood::NewStatements && rig.keys("walcache:~plan:*").await?.is_empty() {
        return Err("the daemon planned none of the statements".into());
    }
    Ok(())
}

async fn flood(kind: Flood, rig: &Rig, published: &mut i64) -> Result {
    loop {
        let numbers = *published..*published + if kind == Flood::MissingRows { 1000 } else { 20 };
        *published = numbers.end;
        if kind == Flood::NewStatements {
            rig.want_plans(
                numbers.map(|n| format!("SELECT email AS e{n} FROM {NARROW} WHERE revision = $1")),
            )
            .await?;
        } else {
            let keys: Vec<_> = numbers.map(|id| [(-1 - id).to_string()]).collect();
            let want = serde_json::json!({"table": NARROW, "keys": keys}).to_string();
            redis::cmd("PUBLISH").arg("walcache:~want").arg(want).exec_async(&mut rig.redis.clone()).await?;
        }
        sleep(Duration::from_millis(1)).await;
    }
}

async fn announcing_rig() -> Result<Rig> {
    let rig = tables::narrow_rig(0).await?;
    redis::cmd("CONFIG")
        .arg(&["SET", "notify-keyspace-events", "E$"])
        .exec_async(&mut rig.redis.clone())
        .await?;
    Ok(rig)
}

/// Every commit's lag, for each run.
async fn runs<S: Sink>(rig: &Rig, sink: &mut S, next_id: &mut i64, plan: &Plan) -> Result<Vec<Series>> {
    let mut take = |rows| {
        let first = *next_id;
        *next_id += i64::from(plan.count(rows));
        first..*next_id
    };
    // Enough commits for a JVM to compile their path.
    let warm_up = take(if S::TOOL == Tool::Debezium { 30_000 } else { 1000 });
    commit(rig, warm_up.clone(), false).await?;
    sink.until_written(rig, NARROW, warm_up.end - 1).await?;

    let mut runs = Vec::new();
    for _ in 0..plan.runs {
        let ids = take(1000);
        let mut events = redis::Client::open(rig.redis_server.url())?.get_async_pubsub().await?;
        events.subscribe("__keyevent@0__:set").await?;
        let (commits, arrivals) =
            tokio::try_join!(commit(rig, ids.clone(), true), listen(events, S::TOOL, ids))?;
        let lags = commits.into_iter().zip(arrivals).map(|(commit, arrival)| arrival.duration_since(commit));
        runs.push(lags.map(|lag| Ok(lag?.as_secs_f64() * 1e3)).collect::<Result<_>>()?);
    }
    Ok(runs)
}

/// Inserts each row by itself, and gives Postgres's clock from just before each commit.
async fn commit(rig: &Rig, ids: Range<i64>, paced: bool) -> Result<Vec<SystemTime>> {
    let insert =
        format!("INSERT INTO {NARROW} SELECT {ROW} FROM CAST($1 AS bigint) n RETURNING clock_timestamp()");
    let insert = rig.postgres.prepare(&insert).await?;
    let mut times = Vec::new();
    for id in ids {
        times.push(rig.postgres.query_one(&insert, &[&id]).await?.get(0));
        if paced {
            // Uneven, so as not to fall in step with a tool's timer.
            sleep(Duration::from_millis(fastrand::u64(1..=6))).await;
        }
    }
    Ok(times)
}

/// When each row was first announced.
async fn listen(events: redis::aio::PubSub, tool: Tool, ids: Range<i64>) -> Result<Vec<SystemTime>> {
    let (mut events, prefix) = (events.into_on_message(), format!("{}:{NARROW}:", tool.id()));
    let mut times = vec![None; ids.clone().count()];
    let mut awaited = times.len();
    while awaited > 0 {
        let announcement = async {
            loop {
                let key: String = events.next().await?.get_payload().ok()?;
                if let Some(id) = key.strip_prefix(&prefix) {
                    return usize::try_from(id.parse::<i64>().ok()? - ids.start).ok();
                }
            }
        };
        let index = timeout(PATIENCE, announcement).await.ok().flatten();
        let time =
            index.and_then(|index| times.get_mut(index)).ok_or("a committed row did not reach Redis")?;
        if time.is_none() {
            *time = Some(SystemTime::now());
            awaited -= 1;
        }
    }
    Ok(times.into_iter().flatten().collect())
}
