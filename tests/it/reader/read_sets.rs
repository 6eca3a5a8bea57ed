//! Results that outlive changes to other rows.

use super::orders::*;
use super::pooler::PgBouncer;
use super::*;

const TOTAL: &str =
    "select sum(rank) as total from orders o join customers c on c.id = o.customer where c.email = $1";
const OTHERS: &str =
    "update orders set rank = rank + 1 where id = 1; update customers set email = email || 'b' where id = 2";

/// Returns once the total of customer 1 has outlived a change to both of its tables.
async fn until_it_outlives_others<S: Store>(rig: &Rig<S>, cache: &Cache) {
    until("a result outlives other rows' changes", || async {
        until_hit(|| cache.query(TOTAL, ("a",))).await;
        change(rig, OTHERS).await;
        reason(cache.query(TOTAL, ("a",))).await == "hit"
    })
    .await;
}

async fn assert_follows_only_its_own_rows<S: Store>(rig: &Rig<S>, cache: &Cache) {
    for own in [
        "insert into orders values (9, 1, 5)",
        "update orders set rank = 7 where id = 9",
        "update orders set customer = 2 where id = 2",
        "delete from orders where id = 4",
        "update customers set email = 'c' where id = 1",
    ] {
        until_it_outlives_others(rig, cache).await;
        change(rig, own).await;
        let expected = oracle(&rig.pg, &TOTAL.replace("$1", "'a'")).await;
        assert_eq!(read(cache, cache.query(TOTAL, ("a",))).await, (Source::Postgres, expected), "{own}");
    }
}

async fn shop_on<S: Store>(redis: S, orders: &str) -> (Rig<S>, Daemon) {
    let rig = Rig::on(Postgres::new().await, redis).await;
    rig.pg.sql(SHOP).await;
    let daemon = rig.start(config(orders)).await;
    (rig, daemon)
}

#[tokio::test]
async fn through_a_pooler_and_from_redis_alone() {
    let (rig, _daemon) = shop_on(Redis::new().await, "mode = 'invalidate'").await;
    let pooler = PgBouncer::start(&rig, "postgres").await;
    let cache = connect_with(patient().local(0), &pooler.url, &rig.redis_url).await;
    assert_follows_only_its_own_rows(&rig, &cache).await;
}

#[tokio::test]
async fn on_a_cluster() {
    let (rig, _daemon) = shop_on(Cluster::new().await, "mode = 'update-if-cached'").await;
    let cache = connect_with(patient().local(0), &rig.postgres_url, &rig.redis_url).await;
    assert_follows_only_its_own_rows(&rig, &cache).await;
    until_hit(|| cache.query(TOTAL, ("a",)).exact()).await;
}

#[tokio::test]
async fn across_a_failover_that_loses_marks() {
    let (rig, _daemon) = shop_on(Sentinel::new().await, "").await;
    let cache = connect_with(patient(), &rig.postgres_url, &rig.redis_url).await;
    until_it_outlives_others(&rig, &cache).await;
    rig.redis.replica().catch_up_with(rig.redis.primary()).await;
    rig.redis.replica().fall_behind().await;
    change(&rig, "delete from orders where id = 8").await;
    rig.redis.kill_primary().await;
    assert_comes_to_hit(&cache, &json!([{ "total": 120 }]), || cache.query(TOTAL, ("a",)).exact()).await;
    until_it_outlives_others(&rig, &cache).await;
}

#[tokio::test]
async fn a_change_set_that_was_evicted_or_replaced_keeps_no_result() {
    let (rig, _daemon, cache) = shop("").await;
    let key = "walcache:~changes:orders";
    let cases: [(&[&str], &str); 3] =
        [(&["DEL", key], "select"), (&["DEL", key], OTHERS), (&["SET", key, "junk"], "select")];
    for (total, (damage, then)) in (201..).zip(cases) {
        until_it_outlives_others(&rig, &cache).await;
        change(&rig, "update orders set rank = rank + 1 where id = 2").await;
        rig.redis.run(damage).await;
        change(&rig, then).await;
        assert_eq!(cache.query(TOTAL, ("a",)).await, Ok(vec![json!({ "total": total })]), "{damage:?}");
    }
}

#[tokio::test]
async fn a_redis_user_without_zmscore_or_pttl_hits_between_changes_and_takes_no_read_sets() {
    let (rig, _daemon) = shop_on(Redis::new().await, GROUPED).await;
    rig.redis.run(&Vec::from_iter("ACL SETUSER app on >pw +@all -zmscore -pttl ~* &*".split(' '))).await;
    let postgres = Proxy::to(rig.pg.port).await;
    let redis = rig.redis_url.replace("//", "//app:pw@");
    let cache = connect_with(patient(), &rig.pg.url_via(postgres.port), &redis).await;
    let read_sets = postgres.count_requests("read_set(");
    for _ in 0..3 {
        until_hit(|| top(&cache, 1)).await;
        change(&rig, OTHERS).await;
        assert_eq!(reason(top(&cache, 1)).await, "outdated");
    }
    assert_eq!(read_sets.get(), 1);
}

#[tokio::test]
async fn reads_that_wait_together_share_one_look_at_the_change_set() {
    let (rig, _daemon, cache) = shop(GROUPED).await;
    until_hit(|| top(&cache, 1)).await;
    change(&rig, OTHERS).await;
    let reasons = futures_util::future::join_all((0..100).map(|_| reason(top(&cache, 1)))).await;
    assert_eq!((reasons, calls(&rig.redis, "zmscore").await), (vec!["hit"; 100], 1));
}

#[tokio::test]
async fn a_read_set_is_taken_only_where_a_table_is_written_and_entries_are_read_again() {
    let (rig, _daemon) = shop_on(Redis::new().await, GROUPED).await;
    let postgres = Proxy::to(rig.pg.port).await;
    let cache = connect_with(patient(), &rig.pg.url_via(postgres.port), &rig.redis_url).await;
    let read_sets = postgres.count_requests("\"serves\"");
    let read = |customer: i32| {
        cache.query::<Value>("select id from orders where customer = $1", (customer,)).exact()
    };
    until("it hits", || async { read(1).with_outcome().await.unwrap().1.is_hit() }).await;
    assert_eq!(read_sets.get(), 0);

    change(&rig, OTHERS).await;
    for customer in 100..160 {
        read(customer).await.unwrap();
    }
    assert!((1..=33).contains(&read_sets.get()), "{}", read_sets.get());
}

#[tokio::test]
async fn an_entry_that_is_found_in_redis_counts_as_read_again() {
    let (rig, _daemon) = shop_on(Redis::new().await, GROUPED).await;
    let cache = connect_with(patient().local(0), &rig.postgres_url, &rig.redis_url).await;
    let hits = async |customer: i32| {
        let read = cache.query::<Value>("select id from orders where customer = $1", (customer,));
        read.exact().with_outcome().await.unwrap().1.is_hit()
    };
    until("it hits", || hits(1)).await;
    change(&rig, OTHERS).await;
    for customer in 100..150 {
        until("it hits", || hits(customer)).await;
    }
    change(&rig, OTHERS).await;
    let last = cache.query::<Value>("select id from orders where customer = $1", (149,));
    assert_eq!(last.with_outcome().await.unwrap().1.reason(), None);
}

#[tokio::test]
async fn a_range_of_keys_follows_only_its_own_rows_and_asks_postgres_for_no_read_set() {
    const RANGE: &str = "select sum(rank) as total from orders where id between $1 and $2";
    let (rig, _daemon) = shop_on(Redis::new().await, "").await;
    let postgres = Proxy::to(rig.pg.port).await;
    let cache = connect_with(patient(), &rig.pg.url_via(postgres.port), &rig.redis_url).await;
    let read_sets = postgres.count_requests("\"serves\"");
    let (range, one) =
        (|| cache.query(RANGE, (7, 9)), || cache.query("select rank from orders where id = 7", ()));
    for own in [
        "insert into orders values (9, 1, 5)",
        "update orders set rank = 7 where id = 7",
        "update orders set id = 10 where id = 9",
        "delete from orders where id = 8",
    ] {
        until("both outlive another row's change", || async {
            until_hit(range).await;
            until_hit(one).await;
            change(&rig, OTHERS).await;
            [reason(range()).await, reason(one()).await] == ["hit"; 2]
        })
        .await;
        change(&rig, own).await;
        let expected = oracle(&rig.pg, &RANGE.replace("$1", "7").replace("$2", "9")).await;
        assert_eq!(read(&cache, range()).await, (Source::Postgres, expected), "{own}");
    }
    assert_eq!(read_sets.get(), 0);
}

#[tokio::test]
async fn the_process_keeps_a_result_that_has_expired_in_redis() {
    let (rig, _daemon, cache) = shop("ttl = '1s'").await;
    until_hit(|| top(&cache, 1)).await;
    for is_stored in [true, false] {
        until_eq(is_stored, || async { !rig.redis.keys("walcache:~query:*").await.is_empty() }).await;
    }
    assert_eq!(reason(top(&cache, 1)).await, "hit");
}
