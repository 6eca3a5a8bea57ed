//! Two waits that an application notices, each beside an earlier release: behind someone else's large
//! transaction, and for a token.

use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::time::sleep;

use crate::plan::Plan;
use crate::report::{Report, Series};
use crate::rig::Rig;
use crate::tables::{self, COLUMNS, NARROW, ROW};
use crate::tools::{Setup, Sink, Walcache};
use crate::{Result, library};

const TOKENS_PER_RUN: u32 = 25;
const TOKEN_PATIENCE: Duration = Duration::from_secs(30);

pub async fn bulk(plan: &Plan, report: &mut Report) -> Result {
    for (large, rows, columns) in [
        ("uncached", plan.count(1_500_000), &*COLUMNS.replace(" PRIMARY KEY", "")),
        ("cached", plan.count(1_000_000), COLUMNS),
    ] {
        let waits = beside_baseline(plan, async |setup| {
            let (rig, mut configured) = (tables::narrow_rig(0).await?, tables::only_narrow());
            tables::create(&rig, &[large.to_owned()], columns).await?;
            configured.extend((large == "cached").then(|| large.to_owned()));
            let mut daemon = Walcache::serving_with(&rig, &configured, setup).await?;
            rig.sql(&tables::insert(large, ROW, rows)).await?;
            rig.sql(&tables::insert(NARROW, ROW, 1)).await?;
            let began = Instant::now();
            daemon.until_written(&rig, NARROW, 1).await?;
            Ok(began.elapsed())
        });
        show(&format!("The next commit, after {rows} rows of another table, {large}"), waits.await?, report);
    }
    Ok(())
}

pub async fn tokens(plan: &Plan, report: &mut Report) -> Result {
    for count in [50, 500] {
        let waits =
            beside_baseline(plan, async |setup| mean_token_wait(&tables::numbered(count), setup).await);
        show(&format!("From a commit until its token hits, {count} tables"), waits.await?, report);
    }
    Ok(())
}

async fn mean_token_wait(names: &[String], setup: Setup) -> Result<Duration> {
    let rig = Rig::new().await?;
    tables::create(&rig, names, COLUMNS).await?;
    rig.sql(&format!("{}; ANALYZE", tables::insert(&names[0], ROW, 1))).await?;
    let _daemon = Walcache::serving_with(&rig, names, setup).await?;
    let cache = library::connect(&rig).await?;
    let table = cache.table::<Value>(&names[0])?;
    let hits = || cache.stats().tables.get(&names[0]).map_or(0, |table| table.hits);
    table.get(1).await?;

    let mut total = Duration::ZERO;
    for _ in 0..TOKENS_PER_RUN {
        // Uneven, so as not to fall in step with the probes.
        sleep(Duration::from_millis(fastrand::u64(20..=180))).await;
        rig.sql(&format!("UPDATE {} SET revision = revision + 1", names[0])).await?;
        let (began, before) = (Instant::now(), hits());
        let mine = table.after(cache.token().await?);
        while mine.get(1).await.map(|_| hits())? == before {
            if began.elapsed() > TOKEN_PATIENCE {
                return Err("a token never hit".into());
            }
            sleep(Duration::from_micros(500)).await;
        }
        total += began.elapsed();
    }
    Ok(total / TOKENS_PER_RUN)
}

/// Milliseconds for this build and for the baseline, which take turns.
async fn beside_baseline(plan: &Plan, wait: impl AsyncFn(Setup) -> Result<Duration>) -> Result<[Series; 2]> {
    let mut waits = [Series::default(), Series::default()];
    for _ in 0..plan.runs {
        for (series, setup) in
            waits.iter_mut().zip([Setup::default()].into_iter().chain(Setup::baseline(plan)))
        {
            series.push(wait(setup).await?.as_secs_f64() * 1e3);
        }
    }
    Ok(waits)
}

fn show(wait: &str, [now, baseline]: [Series; 2], report: &mut Report) {
    report.row("Waits, ms", &[("Wait", &wait), ("walcache", &now), ("Baseline", &baseline)]);
}
