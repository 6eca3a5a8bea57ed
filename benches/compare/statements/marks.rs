//! A hit on a table that has changed, which must check its marks, beside one on a table that has not.

use std::time::Instant;

use super::{change_row, hits, until_it_outlives};
use crate::Result;
use crate::library::{GROUPS, QUERY, Row, connect, demand, grouped_rig};
use crate::plan::Plan;
use crate::report::{Bound, Report, Series};
use crate::rig::{Rig, until};
use crate::tables::{self, NARROW};
use crate::tools::Walcache;

/// It is in the first group, which is not read.
const CHANGED_ROW: u32 = GROUPS;
const ROUNDS: u32 = 20;

pub async fn marks(plan: &Plan, report: &mut Report) -> Result {
    let rig = grouped_rig().await?;
    let _daemon = Walcache::serving(&rig, &tables::only_narrow()).await?;
    let cache = connect(&rig).await?;
    let read = |group: u32| cache.query::<Row>(QUERY, (group,));
    until_it_outlives(&rig, (NARROW, CHANGED_ROW), async || hits(&cache, read(2)).await).await?;
    for group in 2..=GROUPS {
        until("the group is cached", async || hits(&cache, read(group)).await).await?;
    }
    let read_all = async || -> Result<f64> {
        let began = Instant::now();
        for group in 2..=GROUPS {
            read(group).await?;
        }
        Ok(began.elapsed().as_secs_f64() * 1e6 / f64::from((GROUPS - 1) * ROUNDS))
    };

    let (mut checked, mut unchanged) = (Series::default(), Series::default());
    let reads = u64::from((GROUPS - 1) * ROUNDS);
    for _ in 0..plan.runs {
        let (hits_before, mut micros, mut checks) = (cache.stats().queries.hits, [0.0; 2], [0; 2]);
        for _ in 0..ROUNDS {
            // Entries in Redis keep their stamps, so the unchanged table needs entries that were stored since.
            for key in rig.keys("walcache:~query:*").await? {
                redis::cmd("DEL").arg(key).exec_async(&mut rig.redis.clone()).await?;
            }
            for group in 2..=GROUPS {
                until("the group is cached", async || hits(&cache, read(group)).await).await?;
            }
            for side in [0, 1] {
                if side == 1 {
                    change_row(&rig, NARROW, CHANGED_ROW).await?;
                }
                let before = zmscores(&rig).await?;
                micros[side] += read_all().await?;
                checks[side] += zmscores(&rig).await? - before;
            }
        }
        demand("hits", cache.stats().queries.hits - hits_before, 3 * reads)?;
        demand("hits that checked no marks", reads - checks[0], reads)?;
        demand("hits that checked their marks", checks[1], reads)?;
        unchanged.push(micros[0]);
        checked.push(micros[1]);
    }
    report.row(
        "A hit in Redis, 20 rows, µs",
        &[("With its marks checked", &checked), ("Its table unchanged", &unchanged)],
    );
    report.target(
        "A hit that checks its marks: time ÷ one that need not",
        &checked.over(&unchanged),
        Bound::AtMost(2.0),
    );
    Ok(())
}

async fn zmscores(rig: &Rig) -> Result<u64> {
    let stats: String = redis::cmd("INFO").arg("commandstats").query_async(&mut rig.redis.clone()).await?;
    let calls = stats.lines().find_map(|line| line.strip_prefix("cmdstat_zmscore:calls=")?.split(',').next());
    Ok(calls.unwrap_or("0").parse()?)
}
