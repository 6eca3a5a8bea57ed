//! After each of a seeded series of changes, every list and query must equal Postgres's answer, and come to hit.

use fastrand::Rng;
use walcache::List;

use super::orders::{assert_comes_to_hit, oracle};
use super::*;

const IDS: std::ops::Range<i32> = 0..12;

/// Few values, so that rows often tie, and groups often empty.
fn change(rng: &mut Rng) -> String {
    let (id, other, rank) = (rng.i32(IDS), rng.i32(IDS), rng.i32(0..4));
    let owner = rng.choice(["0", "1", "2", "null"]).unwrap();
    let state = rng.choice(["'open'", "'a:{b}%'", "null"]).unwrap();
    match rng.u8(..32) {
        0..10 => format!("insert into items values ({id}, {owner}, {state}, {rank}) on conflict do nothing"),
        10..14 => format!("delete from items where id = {id}"),
        14..19 => format!("update items set owner = {owner} where id = {id}"),
        19..22 => format!("update items set state = {state} where id = {id}"),
        22..26 => format!("update items set rank = {rank} where id = {id}"),
        26..30 => {
            format!("update items set id = {other} where id = {id} and {other} not in (select id from items)")
        }
        30 => format!("update items set owner = {owner} where rank = {rank}"),
        _ => "truncate items".to_owned(),
    }
}

/// Each list, with the SQL that means the same.
fn lists(all: &List<Value>) -> Vec<(List<Value>, String)> {
    let all = || all.clone();
    let mut lists = vec![
        (all().null("owner").asc("state"), "owner is null order by state, id".to_owned()),
        (
            all().eq("state", "open").desc("owner").limit(3),
            "state = 'open' order by owner desc, id limit 3".into(),
        ),
        (all().eq("state", "a:{b}%").eq("rank", 1), "state = 'a:{b}%' and rank = 1 order by id".into()),
        (all().offset(2), "true order by id offset 2".into()),
    ];
    for owner in 0..3 {
        let sql = format!("owner = {owner} order by rank desc, id limit 2 offset {owner}");
        lists.push((all().eq("owner", owner).desc("rank").limit(2).offset(owner), sql));
    }
    lists.push((all().eq("owner", 1).null("state"), "owner = 1 and state is null order by id".into()));
    lists
}

/// Without `tokens`, it relies on one Redis having applied a change whole once the rig has settled.
async fn check<S: Store>(redis: S, settings: &str, seed: u64, rounds: u32, tokens: bool) {
    let rig = Rig::on(Postgres::new().await, redis).await;
    rig.pg
        .sql(
            "create table items (id int primary key, owner int, state text, rank int) partition by range (id);
             create table low partition of items for values from (0) to (6);
             create table high partition of items default",
        )
        .await;
    let settings = format!("lists = ['owner', ['state', 'rank']]\n{settings}");
    let _daemon = rig.start(steady(Config::new().table("items", &settings))).await;
    let builder = patient().local(if tokens { 1 << 20 } else { 0 });
    let cache = connect_with(builder, &rig.postgres_url, &rig.redis_url).await;
    let mut rng = Rng::with_seed(seed);
    for round in 0..rounds {
        let count = if round == 0 { 20 } else { rng.usize(1..4) };
        let changes = Vec::from_iter((0..count).map(|_| change(&mut rng))).join(";");
        println!("{changes}");
        rig.pg.sql(&changes).await;
        rig.settle().await;
        let token = if tokens { Some(cache.token().await.unwrap()) } else { None };
        for (list, condition) in lists(&cache.table("items").unwrap().after(token.clone()).list()) {
            println!("  where {condition}");
            let expected = oracle(&rig.pg, &format!("select * from items where {condition}")).await;
            assert_comes_to_hit(&cache, &expected, || list.clone()).await;
        }
        let sql = "select owner, count(*), sum(rank) from items group by 1 order by 1";
        assert_comes_to_hit(&cache, &oracle(&rig.pg, sql).await, || {
            cache.query(sql, ()).after(token.clone())
        })
        .await;
    }
}

#[tokio::test]
async fn written_through() {
    check(Redis::new().await, "", 1, 60, false).await;
}

#[tokio::test]
async fn updated_if_cached_under_a_key_template() {
    check(Redis::new().await, "mode = 'update-if-cached'\nkey = 'item:{id}.json'", 2, 25, false).await;
}

#[tokio::test]
async fn invalidated() {
    check(Redis::new().await, "mode = 'invalidate'", 3, 25, false).await;
}

#[tokio::test]
async fn on_a_cluster_with_tokens_and_in_the_process() {
    check(Cluster::new().await, "", 4, 6, true).await;
}
