//! How often a statement hits as writes rise: with a read set, with its table read whole, and at the very best.

use std::collections::HashSet;

use super::{change_row, hits, until_it_outlives};
use crate::Result;
use crate::library::{GROUP_SIZE, GROUPS, QUERY, Row, connect, grouped_rig};
use crate::plan::Plan;
use crate::report::{Report, Series};
use crate::rig::until;
use crate::tables::{self, NARROW};
use crate::tools::Walcache;

/// It gives what [`QUERY`] does, but no column equals a constant.
const WHOLE: &str = "SELECT * FROM narrow WHERE revision + 0 = $1 ORDER BY id";

pub async fn hit_rate(plan: &Plan, report: &mut Report) -> Result {
    let rig = grouped_rig().await?;
    let _daemon = Walcache::serving(&rig, &tables::only_narrow()).await?;
    for writes_in_a_hundred in [1, 5, 20] {
        let mut percents = [(); 3].map(|()| Series::default());
        for _ in 0..plan.runs {
            // A new cache, since the last one may have backed off.
            let cache = connect(&rig).await?;
            let is_hit = async |sql, group: u32| hits(&cache, cache.query::<Row>(sql, (group,))).await;
            until_it_outlives(&rig, (NARROW, GROUPS), async || is_hit(QUERY, 2).await).await?;
            for (sql, group) in (1..=GROUPS).flat_map(|group| [(QUERY, group), (WHOLE, group)]) {
                until("the group is cached", async || is_hit(sql, group).await).await?;
            }

            let (mut changed, mut hits, mut reads) = (HashSet::new(), [0; 3], 0);
            for _ in 0..plan.count(1000) {
                let id = fastrand::u32(1..=GROUPS * GROUP_SIZE);
                let group = id % GROUPS + 1;
                if fastrand::u32(..100) < writes_in_a_hundred {
                    change_row(&rig, NARROW, id).await?;
                    changed.insert(group);
                    continue;
                }
                let outcomes =
                    [is_hit(QUERY, group).await?, is_hit(WHOLE, group).await?, !changed.remove(&group)];
                hits.iter_mut().zip(outcomes).for_each(|(hits, is_hit)| *hits += u32::from(is_hit));
                reads += 1;
            }
            for (percent, hits) in percents.iter_mut().zip(hits) {
                percent.push(f64::from(hits) * 100.0 / f64::from(reads));
            }
        }
        report.row(
            "Hit rate of a statement on 100 groups of 20 rows, %",
            &[
                ("Writes in 100 requests", &writes_in_a_hundred),
                ("With a read set", &percents[0]),
                ("The table read whole", &percents[1]),
                ("Perfect invalidation", &percents[2]),
            ],
        );
    }
    Ok(())
}
