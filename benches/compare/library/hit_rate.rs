//! How often lists hit as writes rise. Two tables get the same reads and writes, and only one declares a grouping.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use walcache::Cache;

use super::entries::{GROUP_SIZE, GROUPS, grouped_rig};
use super::reader::{self, Row};
use crate::Result;
use crate::plan::Plan;
use crate::report::{Report, Series};
use crate::rig::Rig;
use crate::tables::NARROW;
use crate::tools::Walcache;

const TABLES: [&str; 2] = [NARROW, "ungrouped"];
const READS_A_SECOND: u32 = 1000;

pub async fn hit_rate(plan: &Plan, report: &mut Report) -> Result {
    let (rig, setup) = grouped_rig().await?;
    rig.sql(&format!(
        "CREATE TABLE ungrouped (LIKE {NARROW} INCLUDING ALL); INSERT INTO ungrouped TABLE {NARROW}"
    ))
    .await?;
    let _daemon = Walcache::serving_with(&rig, &TABLES.map(str::to_owned), setup).await?;
    for writes_a_second in [1, 10, 100, 1000] {
        let mut percents = [Series::default(), Series::default()];
        for _ in 0..plan.runs {
            // New caches, since the last ones may have stopped storing. The second read of each keeps this one from that.
            let (warming, cache) = (reader::connect(&rig).await?, reader::connect(&rig).await?);
            for group in (1..=GROUPS).flat_map(|group| [group; 2]) {
                read(&warming, group).await?;
            }
            let length = plan.seconds(2.0);
            let reads = paced(READS_A_SECOND, length, async || read(&cache, fastrand::u32(1..=GROUPS)).await);
            tokio::try_join!(reads, paced(writes_a_second, length, async || write(&rig).await))?;
            for (table, percent) in TABLES.iter().zip(&mut percents) {
                let stats = &cache.stats().lists[*table];
                percent.push(stats.hits as f64 * 100.0 / stats.latency.count as f64);
            }
        }
        report.row(
            "Hit rate of 100 lists at up to 1,000 reads a second, %",
            &[
                ("Writes a second", &writes_a_second),
                ("With a grouping", &percents[0]),
                ("Without", &percents[1]),
            ],
        );
    }
    Ok(())
}

/// A step that is late follows the last at once, but none outlasts `length`: reads would go on with no writes.
async fn paced(steps_a_second: u32, length: Duration, step: impl AsyncFn() -> Result) -> Result {
    let (began, pause) = (Instant::now(), Duration::from_secs(1) / steps_a_second);
    for due in (0..).map(|number| pause * number).take_while(|&due| due.max(began.elapsed()) < length) {
        sleep_until(began + due).await;
        step().await?;
    }
    Ok(())
}

async fn read(cache: &Cache, group: u32) -> Result {
    let list = async |table| cache.table::<Row>(table)?.list().eq("revision", group).await;
    tokio::try_join!(list(TABLES[0]), list(TABLES[1]))?;
    Ok(())
}

async fn write(rig: &Rig) -> Result {
    let id = fastrand::u32(1..=GROUPS * GROUP_SIZE);
    rig.sql(&TABLES.map(|table| format!("UPDATE {table} SET active = NOT active WHERE id = {id};")).concat())
        .await
}
