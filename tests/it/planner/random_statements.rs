//! Every answer is Postgres's, whatever is written between the reads.

use fastrand::Rng;

use super::generator::{Generator, TABLES, schema};
use super::*;

/// Chance seldom makes a plain read of the large group.
const LARGE_GROUP: &str = "select count(*), sum(id) from c where i = 1";

#[tokio::test]
async fn random_statements_agree_with_postgres_through_random_writes() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (rig, mut generator) = (Rig::new().await, Generator(Rng::with_seed(seed)));
    rig.pg.sql(&schema()).await;
    for (table, id) in TABLES.into_iter().flat_map(|table| (1..6).map(move |id| (table, id))) {
        rig.pg.sql(&generator.insert(table, id)).await;
    }
    let _daemon = rig.start(Config::from(TABLES).set("max_staleness", "10m")).await;
    let cache = rig.cache().await;
    let statements: Vec<_> = (0..50).map(|_| generator.statement()).chain([LARGE_GROUP.into()]).collect();
    // The daemon makes all the plans while the first is waited for.
    for sql in &statements {
        cache.query::<Value>(sql, ()).await.unwrap();
    }
    for sql in &statements {
        until(&format!("{sql:.300} hits"), || async {
            let before = cache.stats().queries.hits;
            cache.query::<Value>(sql, ()).await.unwrap();
            cache.stats().queries.hits > before
        })
        .await;
    }

    // Every table changes in every round, so only a read set can make a hit.
    let noise =
        TABLES.map(|table| format!("insert into {table} values (99, 99, 99, 'z', 'z', 'z', 'z', 'z')"));
    let noise = format!(
        "{}; {}",
        noise.join("; "),
        TABLES.map(|it| format!("delete from {it} where id = 99")).join("; ")
    );
    let (before, rounds) = (cache.stats().queries.hits, 60);
    for _ in 0..rounds {
        let write = generator.write();
        rig.pg.sql(&format!("{write}; {noise}")).await;
        let token = cache.token().await.unwrap();
        rig.settle().await;
        for sql in &statements {
            let answer: Vec<Value> = cache.query(sql, ()).after(&token).await.unwrap();
            let truth = rig.pg.one(&format!("select json_agg(r) from ({sql}) r")).await;
            assert_eq!(json!(answer), truth.parse::<Value>().unwrap(), "{sql:.900}\nafter {write:.300}");
        }
    }
    let hits = cache.stats().queries.hits - before;
    println!("{hits} of {} reads outlived a change to their tables", rounds * statements.len());
    assert!(hits > 300, "only {hits} results outlived a change to their tables");
}
