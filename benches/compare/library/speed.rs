//! What a hit and a miss cost.

use walcache::Cache;

use super::race::{Race, TURNS, demand};
use super::reader::{self, CacheAside, Reader};
use crate::Result;
use crate::expected::Expected;
use crate::plan::Plan;
use crate::report::{Bound, Report, figure};
use crate::tables::{self, NARROW};
use crate::tools::{Tool, Walcache};

pub async fn hits(plan: &Plan, report: &mut Report) -> Result {
    let rows = 10_000;
    let rig = tables::narrow_rig(rows).await?;
    let daemon = Walcache::serving(&rig, &tables::only_narrow()).await?;
    daemon.execute(&["warm"]).await?;
    let cache = reader::connect(&rig).await?;
    // Both read the same keys.
    let readers =
        [Reader::Library(cache.table(NARROW)?), Reader::ByHand(CacheAside::connect(&rig, "walcache").await?)];

    let mut reads = 0;
    for (title, tasks, usual) in [("A hit, one at a time", 1, 1000), ("A hit, 64 tasks", 64, 6400)] {
        let race = Race { title, tasks, reads_per_turn: plan.count(usual), ids: rows };
        race.run(&readers, 1.15, plan, report).await?;
        reads += race.reads(plan);
    }
    demand("hits", cache.stats().tables[NARROW].hits, reads)
}

pub async fn misses(plan: &Plan, report: &mut Report) -> Result {
    let reads_per_turn = plan.count(200);
    let rows = reads_per_turn * TURNS * plan.runs;
    let (rig, names) = (tables::narrow_rig(rows).await?, tables::only_narrow());
    let _daemon = Walcache::serving(&rig, &names).await?;
    let cache = reader::connect(&rig).await?;
    let readers =
        [Reader::Library(cache.table(NARROW)?), Reader::ByHand(CacheAside::connect(&rig, "aside").await?)];

    let race = Race { title: "A miss", tasks: 1, reads_per_turn, ids: rows };
    race.run(&readers, 2.0, plan, report).await?;
    demand("misses", cache.stats().tables[NARROW].misses, race.reads(plan))?;
    Expected::of(&rig, &names, "id", "true").await?.demand(&rig, Tool::Walcache).await
}

pub async fn local_hits(plan: &Plan, report: &mut Report) -> Result {
    let ids = 1000;
    let rig = tables::narrow_rig(ids).await?;
    let daemon = Walcache::serving(&rig, &tables::only_narrow()).await?;
    daemon.execute(&["warm"]).await?;
    let local =
        Cache::builder().local(16 << 20).connect(rig.postgres_server.url(), rig.redis_server.url()).await?;
    let table = local.table(NARROW)?;
    table.get_many(1..=ids).await?;
    let readers = [Reader::Library(table), Reader::Library(reader::connect(&rig).await?.table(NARROW)?)];

    let race = Race { title: "A hit in the process", tasks: 1, reads_per_turn: plan.count(4000), ids };
    let [in_process, in_redis] = race.micros(&readers, plan).await?;
    let stats = &local.stats().tables[NARROW];
    let without_redis = figure(stats.local_hits as f64 * 100.0 / race.reads(plan) as f64);
    report.row(
        "Hits in the process, µs a read",
        &[
            ("With `local`", &in_process),
            ("Without", &in_redis),
            ("Reads that left Redis alone, %", &without_redis),
        ],
    );
    report.target(
        format!("{}: speed ÷ a hit in Redis", race.title),
        &in_redis.over(&in_process),
        Bound::AtLeast(50.0),
    );
    demand("hits", stats.hits - u64::from(ids), race.reads(plan))
}
