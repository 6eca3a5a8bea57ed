//! What a hit costs for a query and for a list. Both give one group of the narrow table's rows.

use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use walcache::{Cache, Table};

use super::race::{Race, Read, demand};
use super::reader::{self, Row};
use crate::Result;
use crate::plan::Plan;
use crate::report::Report;
use crate::rig::Rig;
use crate::tables::{self, NARROW};
use crate::tools::{Setup, Walcache};

pub const GROUPS: u32 = 100;
pub const GROUP_SIZE: u32 = 20;
const QUERY: &str = "SELECT * FROM narrow WHERE revision = $1 ORDER BY id";

#[derive(Clone)]
enum Reader {
    Query(Cache),
    /// One `GET` of the result.
    QueryByHand(MultiplexedConnection),
    List(Table<Row>),
    /// A `GET` of the rows' keys, and an `MGET` of the rows.
    ListByHand(MultiplexedConnection),
}

impl Read for Reader {
    async fn read(&mut self, group: i64) -> Result {
        let rows: Vec<Row> = match self {
            Self::Query(cache) => cache.query(QUERY, (group,)).await?,
            Self::QueryByHand(redis) => {
                serde_json::from_slice(&redis.get::<_, Vec<u8>>(format!("result:{group}")).await?)?
            }
            Self::List(table) => table.list().eq("revision", group).limit(GROUP_SIZE.into()).await?,
            Self::ListByHand(redis) => {
                let keys: Vec<u8> = redis.get(format!("keys:{group}")).await?;
                let rows: Vec<Vec<u8>> = redis.mget(serde_json::from_slice::<Vec<&str>>(&keys)?).await?;
                rows.iter().map(|row| serde_json::from_slice(row)).collect::<serde_json::Result<_>>()?
            }
        };
        let is_whole =
            rows.len() == GROUP_SIZE as usize && rows.iter().all(|row| i64::from(row.revision) == group);
        if is_whole { Ok(()) } else { Err(format!("group {group} was not found whole").into()) }
    }
}

/// New servers, with the narrow table's `revision` numbering groups from 1.
pub async fn grouped_rig() -> Result<(Rig, Setup)> {
    let rig = tables::narrow_rig(GROUPS * GROUP_SIZE).await?;
    rig.sql(&format!(
        "UPDATE {NARROW} SET revision = id % {GROUPS} + 1; CREATE INDEX ON {NARROW} (revision)"
    ))
    .await?;
    Ok((rig, Setup { settings: format!("[tables.{NARROW}]\nlists = ['revision']"), ..Setup::default() }))
}

pub async fn entries(plan: &Plan, report: &mut Report) -> Result {
    let (rig, setup) = grouped_rig().await?;
    let _daemon = Walcache::serving_with(&rig, &tables::only_narrow(), setup).await?;
    let by_hand = format!(
        "SELECT revision, array_to_json(array_agg(t ORDER BY id))::text, \
         json_agg('walcache:{NARROW}:' || id ORDER BY id)::text FROM {NARROW} t GROUP BY 1"
    );
    for stored in rig.postgres.query(&by_hand, &[]).await? {
        let group: i32 = stored.get(0);
        let pairs =
            [(format!("result:{group}"), stored.get::<_, &str>(1)), (format!("keys:{group}"), stored.get(2))];
        let () = rig.redis.clone().mset(&pairs).await?;
    }

    let cache = reader::connect(&rig).await?;
    let queries = [Reader::Query(cache.clone()), Reader::QueryByHand(rig.redis.clone())];
    let lists = [Reader::List(cache.table(NARROW)?), Reader::ListByHand(rig.redis.clone())];
    let mut reads = 0;
    for (title, mut readers, most) in
        [("A query's hit, 20 rows", queries, 1.15), ("A list's hit, 20 rows", lists, 1.25)]
    {
        for group in 1..=GROUPS {
            readers[0].read(group.into()).await?;
        }
        let race = Race { title, tasks: 1, reads_per_turn: plan.count(300), ids: GROUPS };
        race.run(&readers, most, plan, report).await?;
        reads += race.reads(plan);
    }
    let stats = cache.stats();
    demand("hits", stats.queries.hits + stats.lists[NARROW].hits, reads)
}
