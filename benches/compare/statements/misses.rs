//! What a statement costs when the cache cannot help: how much a miss sends, and the time of one that has backed off.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use tokio_postgres::Client;
use tokio_postgres::types::Type;
use walcache::Cache;

use super::hits;
use crate::Result;
use crate::library::{Race, Read, Row};
use crate::plan::Plan;
use crate::report::{Bound, Report, Series};
use crate::rig::{self, Rig, until};
use crate::tables;
use crate::tools::Walcache;

const ROWS: u32 = 1000;
const MISSES: u32 = 100;
const QUERY: &str = "SELECT * FROM narrow WHERE id = $1 AND revision < $2";

/// Like the clock, it never gives a value twice.
fn unseen() -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(2);
    NEXT.fetch_add(1, Relaxed)
}

#[derive(Clone)]
enum Reader {
    Library(Cache),
    Driver(Arc<Client>),
}

impl Read for Reader {
    async fn read(&mut self, id: i64) -> Result {
        let rows: Vec<Row> = match self {
            Self::Library(cache) => cache.query(QUERY, (id, unseen())).await?,
            Self::Driver(client) => {
                let rows = client.query_typed(QUERY, &[(&id, Type::INT8), (&unseen(), Type::INT8)]).await?;
                rows.iter().map(Row::from).collect()
            }
        };
        if rows.len() == 1 { Ok(()) } else { Err(format!("row {id} was not found").into()) }
    }
}

pub async fn misses(plan: &Plan, report: &mut Report) -> Result {
    let rig = tables::narrow_rig(ROWS).await?;
    rig.sql("CREATE ROLE logged LOGIN; GRANT SELECT ON narrow TO logged; ALTER ROLE logged SET log_statement = 'all'").await?;
    let _daemon = Walcache::serving(&rig, &tables::only_narrow()).await?;
    let (url, mut counts) = (rig.postgres_server.url(), Series::default());
    let planned = async |url: &str| -> Result<Cache> {
        let cache = Cache::connect(url, rig.redis_server.url()).await?;
        until("the statement hits", async || hits(&cache, cache.query::<Row>(QUERY, (1, i32::MAX))).await)
            .await?;
        Ok(cache)
    };

    let cache = planned(&url.replace("postgres@", "logged@")).await?;
    for _ in 0..plan.runs {
        let (logged, missed) = (statements_logged(&rig)?, cache.stats().queries.misses);
        // The second read of each hits, which keeps the statement from backing off.
        for values in (1..=MISSES).flat_map(|id| [(id, unseen()); 2]) {
            cache.query::<Row>(QUERY, values).await?;
        }
        crate::library::demand("misses", cache.stats().queries.misses - missed, MISSES.into())?;
        counts.push((statements_logged(&rig)? - logged) as f64 / f64::from(MISSES));
    }
    report.target("A statement's miss: statements sent to Postgres", &counts, Bound::AtMost(1.0));

    let driver = Arc::new(rig::connect(&rig.postgres_server).await?);
    let mut readers = [Reader::Library(planned(&url).await?), Reader::Driver(driver)];
    for id in 1..=ROWS {
        readers[0].read(id.into()).await?;
    }
    let race = Race {
        title: "A statement that has backed off",
        tasks: 1,
        reads_per_turn: plan.count(200),
        ids: ROWS,
    };
    race.run(&readers, 1.1, plan, report).await
}

fn statements_logged(rig: &Rig) -> Result<usize> {
    let log = std::fs::read_to_string(rig.postgres_server.data().with_file_name("log"))?;
    Ok(log.matches("LOG:  statement:").count() + log.matches("LOG:  execute").count())
}
