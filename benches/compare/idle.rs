//! What keeping many tables fresh costs while they are not written.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::plan::Plan;
use crate::report::{Bound, Report, Series};
use crate::rig::{Rig, until};
use crate::tools::{Sink, Walcache};
use crate::{Result, tables, usage};

const PAUSE: Duration = Duration::from_millis(100);

pub async fn measure(plan: &Plan, report: &mut Report) -> Result {
    let (rig, mut walcache) = serving(&tables::numbered(500)).await?;
    sleep(plan.seconds(2.0)).await;
    let span = async || {
        sleep(plan.seconds(8.0)).await;
        Ok(())
    };
    share_of_a_core("Idle with 500 tables", 2.0, span, (&rig, &mut walcache), plan, report).await
}

/// The probe also watches what the plans rest on. A commit to any table may have changed that.
pub async fn with_plans(plan: &Plan, report: &mut Report) -> Result {
    let names = tables::numbered(plan.count(2000) as usize);
    let (rig, mut walcache) = serving(&names).await?;
    rig.sql("CREATE TABLE uncached (n int)").await?;
    for (done, some) in (0..).step_by(100).zip(names.chunks(100)) {
        let mut wanted_at = None::<Instant>;
        until("the statements are planned", async || {
            // A want may be lost.
            if wanted_at.is_none_or(|at| at.elapsed() > 10 * PAUSE) {
                wanted_at = Some(Instant::now());
                rig.want_plans(some.iter().map(|name| format!("SELECT * FROM {name} WHERE revision = $1")))
                    .await?;
            }
            sleep(PAUSE / 5).await;
            Ok(rig.keys("walcache:~plan:*").await?.len() >= done + some.len())
        })
        .await?;
    }
    sleep(plan.seconds(1.0)).await;

    for (state, statement) in
        [("idle", None), ("10 commits a second elsewhere", Some("INSERT INTO uncached VALUES (1)"))]
    {
        let span = async || {
            let began = Instant::now();
            while began.elapsed() < plan.seconds(3.0) {
                if let Some(statement) = statement {
                    rig.sql(statement).await?;
                }
                sleep(PAUSE).await;
            }
            Ok(())
        };
        let title = format!("{0} tables and {0} plans, {state}", names.len());
        share_of_a_core(&title, 5.0, span, (&rig, &mut walcache), plan, report).await?;
    }
    Ok(())
}

async fn serving(names: &[String]) -> Result<(Rig, Walcache)> {
    let rig = Rig::new().await?;
    tables::create(&rig, names, tables::COLUMNS).await?;
    rig.sql("ANALYZE").await?;
    let walcache = Walcache::serving(&rig, names).await?;
    Ok((rig, walcache))
}

async fn share_of_a_core(
    title: &str,
    most: f64,
    during: impl AsyncFn() -> Result,
    (rig, walcache): (&Rig, &mut Walcache),
    plan: &Plan,
    report: &mut Report,
) -> Result {
    let id = walcache.process_id()?;
    let read = || -> Result<_> {
        let postgres = usage::server_cpu_seconds(rig.postgres_server.process.as_ref())?;
        Ok([usage::cpu_seconds(id)?, postgres, usage::server_cpu_seconds(rig.redis_server.process.as_ref())?])
    };
    let mut runs = Vec::new();
    for _ in 0..plan.runs {
        let (began, before) = (Instant::now(), read()?);
        during().await?;
        let (seconds, after) = (began.elapsed().as_secs_f64(), read()?);
        runs.push([0, 1, 2].map(|process| (after[process] - before[process]) / seconds * 100.0));
        if !walcache.is_ready().await? {
            return Err("walcache stopped serving".into());
        }
    }
    let [daemon, postgres, redis]: [Series; 3] =
        [0, 1, 2].map(|process| runs.iter().map(|run| run[process]).collect());
    report.row(
        "Keeping tables fresh, % of a core",
        &[("State", &title), ("walcache", &daemon), ("Postgres", &postgres), ("Redis", &redis)],
    );
    let together = runs.iter().map(|[daemon, postgres, _]| daemon + postgres).collect();
    report.target(format!("{title}: daemon and Postgres, % of a core"), &together, Bound::AtMost(most));
    Ok(())
}
