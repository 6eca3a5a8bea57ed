//! What a hit costs for a query and for a list. Both give one group of the narrow table's rows.

use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use walcache::{Cache, Table};

use super::race::{Race, Read, demand};
use super::reader::{self, Row};
use crate::Result;
use crate::plan::Plan;
use crate::report::Report;
use crate::rig::{Rig, until};
use crate::tables::{self, NARROW};
use crate::tools::Walcache;

pub const GROUPS: u32 = 100;
pub const GROUP_SIZE: u32 = 20;
pub const QUERY: &str = "SELECT * FROM narrow WHERE revision = $1 ORDER BY id";

#[derive(Clone)]
enum Reader {
    Query(Cache),
    List(Table<Row>),
    /// One `GET` of the result.
    ByHand(MultiplexedConnection),
}

impl Read for Reader {
    async fn read(&mut self, group: i64) -> Result {
        let rows: Vec<Row> = match self {
            Self::Query(cache) => cache.query(QUERY, (group,)).await?,
            Self::ByHand(redis) => {
                serde_json::from_slice(&redis.get::<_, Vec<u8>>(format!("result:{group}")).await?)?
            }
            Self::List(table) => table.list().eq("revision", group).limit(GROUP_SIZE.into()).await?,
        };
        let is_whole =
            rows.len() == GROUP_SIZE as usize && rows.iter().all(|row| i64::from(row.revision) == group);
        if is_whole { Ok(()) } else { Err(format!("group {group} was not found whole").into()) }
    }
}

/// New servers, with the narrow table's `revision` numbering groups from 1.
pub async fn grouped_rig() -> Result<Rig> {
    let rig = tables::narrow_rig(GROUPS * GROUP_SIZE).await?;
    rig.sql(&format!(
        "UPDATE {NARROW} SET revision = id % {GROUPS} + 1; CREATE INDEX ON {NARROW} (revision)"
    ))
    .await?;
    Ok(rig)
}

pub async fn entries(plan: &Plan, report: &mut Report) -> Result {
    let rig = grouped_rig().await?;
    let _daemon = Walcache::serving(&rig, &tables::only_narrow()).await?;
    let by_hand = format!(
        "SELECT 'result:' || revision, array_to_json(array_agg(t ORDER BY id))::text FROM {NARROW} t GROUP BY 1"
    );
    for stored in rig.postgres.query(&by_hand, &[]).await? {
        let () = rig.redis.clone().set(stored.get::<_, &str>(0), stored.get::<_, &str>(1)).await?;
    }

    let cache = reader::connect(&rig).await?;
    let queries = [Reader::Query(cache.clone()), Reader::ByHand(rig.redis.clone())];
    let lists = [Reader::List(cache.table(NARROW)?), Reader::ByHand(rig.redis.clone())];
    let hits = || {
        let stats = cache.stats();
        stats.queries.hits + stats.lists.get(NARROW).map_or(0, |list| list.hits)
    };
    for (title, mut readers) in [("A query's hit, 20 rows", queries), ("A list's hit, 20 rows", lists)] {
        for group in 1..=GROUPS {
            let before = hits();
            until("the group is cached", async || {
                readers[0].read(group.into()).await.map(|()| hits() > before)
            })
            .await?;
        }
        let (race, before) = (Race { title, tasks: 1, reads_per_turn: plan.count(300), ids: GROUPS }, hits());
        race.run(&readers, 1.15, plan, report).await?;
        demand("hits", hits() - before, race.reads(plan))?;
    }
    Ok(())
}
