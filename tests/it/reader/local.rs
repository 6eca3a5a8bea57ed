//! Answers kept in the process.

use super::orders::*;
use super::*;

async fn local_shop(bytes: usize) -> (Rig, Daemon, Cache) {
    let (rig, daemon, _) = shop(GROUPED).await;
    let cache = connect_with(patient().local(bytes), &rig.postgres_url, &rig.redis_url).await;
    (rig, daemon, cache)
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Row,
    Rows,
    Lookup,
    List,
    Query,
}

const KINDS: [Kind; 5] = [Kind::Row, Kind::Rows, Kind::Lookup, Kind::List, Kind::Query];

#[derive(Debug, PartialEq)]
enum Place {
    Process,
    Redis,
    Postgres,
}

/// Reads customer 1, whose row has only one column that changes.
async fn note(cache: &Cache, kind: Kind, token: Option<&Token>) -> (Place, Value) {
    let counts = || {
        let stats = cache.stats();
        let all = stats.tables.values().chain(stats.lists.values()).chain([&stats.queries]);
        all.fold((0, 0), |(local, hits), one| (local + one.local_hits, hits + one.hits))
    };
    let customers = cache.table::<Value>("customers").unwrap().after(token.cloned());
    let before = counts();
    let row = match kind {
        Kind::Row => customers.get(1).await.unwrap(),
        Kind::Rows => customers.get_many([1]).await.unwrap().remove(0),
        Kind::Lookup => customers.get_by("email", "a").await.unwrap(),
        Kind::List => customers.list().limit(1).await.unwrap().pop(),
        Kind::Query => {
            cache.query("table customers order by id limit 1", ()).after(token.cloned()).await.unwrap().pop()
        }
    };
    let place = match counts() {
        (local, _) if local > before.0 => Place::Process,
        (_, hits) if hits > before.1 => Place::Redis,
        _ => Place::Postgres,
    };
    (place, row.unwrap()["note"].clone())
}

/// Returns right after a hit in the process.
async fn until_local(cache: &Cache, kind: Kind, token: Option<&Token>, expected: &str) {
    until_eq((Place::Process, json!(expected)), || async {
        note(cache, kind, token).await;
        note(cache, kind, token).await
    })
    .await;
}

async fn with_notes() -> (Rig, Daemon, Cache) {
    let (rig, daemon, cache) = local_shop(1 << 20).await;
    rig.pg.sql("alter table customers add note text default 'old'").await;
    for kind in KINDS {
        until_local(&cache, kind, None, "old").await;
    }
    (rig, daemon, cache)
}

#[tokio::test]
async fn every_kind_of_read_is_kept_until_any_read_sees_a_change() {
    let (rig, _daemon, cache) = with_notes().await;
    rig.pg.sql("update customers set note = 'new'").await;
    rig.settle().await;
    for kind in KINDS {
        // A hit on another row makes the fresh key young.
        cache.table::<Value>("customers").unwrap().get(2).await.unwrap();
        assert_eq!(note(&cache, kind, None).await.1, "new", "{kind:?}");
    }
}

#[tokio::test]
async fn a_token_that_the_fresh_key_does_not_cover_passes_them_by() {
    let (rig, daemon, cache) = with_notes().await;
    let covered = cache.token().await.unwrap();
    until_local(&cache, Kind::Row, Some(&covered), "old").await;
    daemon.kill();
    rig.pg.sql("update customers set note = 'new'").await;
    let token = cache.token().await.unwrap();
    for kind in KINDS {
        until_local(&cache, kind, Some(&covered), "old").await;
        assert_eq!(note(&cache, kind, Some(&token)).await, (Place::Postgres, json!("new")), "{kind:?}");
    }
}

#[tokio::test]
async fn none_is_served_once_its_fresh_key_has_expired() {
    let (rig, daemon, cache) = with_notes().await;
    daemon.kill();
    let (key, mut redis) = ("walcache:~fresh:customers", rig.redis.connection().await.unwrap());
    let fresh = rig.redis.get(key).await.unwrap();
    for kind in KINDS.into_iter().cycle().take(25) {
        redis::cmd("SET").arg(&[key, &fresh, "PX", "25"]).exec_async(&mut redis).await.unwrap();
        // Reading to the end means that the fresh key has been seen within its last 10 ms.
        while redis::cmd("EXISTS").arg(key).query_async(&mut redis).await.unwrap() {
            note(&cache, kind, None).await;
        }
        assert_eq!(note(&cache, kind, None).await.0, Place::Postgres, "{kind:?}");
    }
}

#[tokio::test]
async fn no_more_is_kept_than_the_limit() {
    let (rig, _daemon, cache) = local_shop(16 << 10).await;
    rig.pg.sql("insert into orders select n, 3, n, repeat('x', 1000) from generate_series(101, 200) n").await;
    rig.settle().await;
    let orders = Rows::of(&cache, "orders");
    let kept = until_some("some rows are kept", || async {
        orders.table.get_many(101..=200).await.unwrap();
        orders.get(0).await;
        let before = orders.stats().local_hits;
        assert!(orders.table.get_many(101..=200).await.unwrap().iter().all(Option::is_some));
        Some(orders.stats().local_hits - before).filter(|&kept| kept > 0)
    });
    assert!(kept.await < 16);
}
