//! Queries: which are cached, and as whom they run.

use walcache::types::Bytea;

use super::orders::*;
use super::pooler::PgBouncer;
use super::*;

async fn assert_follows(rig: &Rig, cache: &Cache, sql: &str, changes: &[&str]) {
    for sql_of_change in ["select"].iter().chain(changes) {
        change(rig, sql_of_change).await;
        assert_comes_to_hit(cache, &oracle(&rig.pg, sql).await, || cache.query(sql, ())).await;
    }
}

#[tokio::test]
async fn a_query_follows_each_table_that_it_reads_and_no_other() {
    let (rig, _daemon, cache) = shop("").await;
    let sql =
        "select email, count(*) from orders o join customers c on c.id = customer group by 1 order by 1";
    let changes = ["delete from orders where id = 8", "update customers set email = 'z' where id = 1"];
    assert_follows(&rig, &cache, sql, &changes).await;
    change(&rig, "select").await;
    assert_eq!(reason(cache.query(sql, ())).await, "hit");
    let TableStats { hits, misses, queries, fallbacks, .. } = cache.stats().queries;
    assert_eq!((hits, misses, queries), (4, 3, 3 + fallbacks.no_plan + fallbacks.not_fresh));

    let other = connect(&rig).await;
    until_eq(1, || async { entries(&rig).await.len() }).await;
    let commented = format!("/* traced */ {}", sql.replace(' ', "\n "));
    until_hit(|| other.query(&commented, ())).await;
    assert_eq!(other.stats().queries.local_hits, 0, "it was the first process's entry");

    rig.pg.stop().await;
    outlast_fresh_keys().await;
    assert_eq!(reason(cache.query(sql, ())).await, "hit");
}

#[tokio::test]
async fn what_cannot_be_cached_is_read_from_postgres_and_says_why() {
    let rig = Rig::new().await;
    rig.pg.sql(SHOP).await;
    rig.pg
        .sql("create table guarded (id int primary key); alter table guarded enable row level security")
        .await;
    let config = Config::from(["orders", "guarded"]).set("max_row_size", "2kB");
    let _daemon = rig.start(steady(config.table("customers", "exclude = ['email']"))).await;
    let cache = connect(&rig).await;
    for (sql, parameter, expected, phrase) in [
        ("select $1::int", "1", "no_table", "table"),
        ("select count(*) from orders where id = $1 and exists (select from t)", "1", "unmanaged", "t "),
        ("select count(*) from guarded where id = $1", "1", "restricted", "guarded"),
        ("select id from orders where id = $1 for update", "1", "locking", "lock"),
        ("select random() from orders where id = $1", "1", "volatile", "random"),
        ("select $1::date from orders where id = 1", "Today", "volatile", "`now`"),
        ("select 'now'::timestamptz from orders where id = $1", "1", "volatile", "`now`"),
        ("select repeat('x', 3000) from orders where id = $1", "1", "too_large", "max_row_size"),
        ("select x'1f' from orders where id = $1", "1", "unsupported", "constant"),
    ] {
        until_eq(expected, || reason(cache.query(sql, (parameter,)))).await;
        let (rows, outcome) = cache.query::<Value>(sql, (parameter,)).with_outcome().await.unwrap();
        assert_eq!((rows.len(), outcome.reason()), (1, Some(expected)), "{sql}");
        assert_mentions(&outcome.to_string(), &[phrase]);
    }
    until_hit(|| cache.query("select email from customers", ())).await;
    until_hit(|| cache.query("select count(*) from orders where note = $1", ("today",))).await;
    until_eq(1, || async { entries(&rig).await.len() }).await;
    assert!(
        rig.redis.get(&entries(&rig).await[0]).await.unwrap().contains("count"),
        "a hidden column is in Redis"
    );
}

#[tokio::test]
async fn a_damaged_plan_or_entry_is_a_miss_and_is_replaced() {
    let (rig, _daemon, cache) = shop("").await;
    let (sql, expected) = ("select sum(rank) from orders", json!([{ "sum": 360 }]));
    until_hit(|| cache.query(sql, ())).await;
    until_eq(1, || async { entries(&rig).await.len() }).await;
    let (plan, entry) = (rig.redis.keys("walcache:~plan:*").await.remove(0), entries(&rig).await.remove(0));
    for (key, first_reason, part, other) in
        [(plan, "no_plan", "\"format\":1", "\"format\":2"), (entry, "cold", "360}", "361}")]
    {
        let whole = rig.redis.get(&key).await.unwrap();
        for damage in
            [["SET", &whole.replace(part, other)], ["SET", &whole[..whole.len() / 2]], ["LPUSH", &whole]]
        {
            rig.redis.run(&["DEL", &key]).await;
            rig.redis.run(&[damage[0], &key, damage[1]]).await;
            let cache = connect_with(patient().local(0), &rig.postgres_url, &rig.redis_url).await;
            assert_eq!(reason(cache.query(sql, ())).await, first_reason, "{damage:?}");
            assert_comes_to_hit(&cache, &expected, || cache.query(sql, ())).await;
            until("it is replaced", || async {
                rig.redis.query::<Vec<Option<String>>>(&["MGET", &key]).await[0]
                    .as_ref()
                    .is_some_and(|it| it.contains(part))
            })
            .await;
        }
    }
}

#[tokio::test]
async fn a_connection_with_other_settings_than_the_last_stores_nothing_for_them() {
    let (rig, daemon, _) = shop("").await;
    rig.pg.sql("create schema other; create table other.orders as select 1 as id, -1 as rank").await;
    let postgres = Proxy::to(rig.pg.port).await;
    let cache = connect_with(patient(), &rig.pg.url_via(postgres.port), &rig.redis_url).await;
    let rank = |cache, id: i32| Cache::query::<Value>(cache, "select rank from orders where id = $1", (id,));
    until_hit(|| rank(&cache, 2)).await;
    let unchanged = connect(&rig).await;
    until_hit(|| rank(&unchanged, 2)).await;
    daemon.kill();
    rig.pg.sql("alter database postgres set search_path = other, public").await;
    postgres.cut();
    until_eq(Ok(vec![json!({ "rank": -1 })]), || rank(&cache, 1).into_future()).await;
    assert_eq!(reason(rank(&cache, 1)).await, "no_plan");
    assert_eq!(rank(&unchanged, 1).await, Ok(vec![json!({ "rank": 10 })]));
}

#[tokio::test]
async fn a_redis_of_another_database_gives_no_hit_and_gets_no_want() {
    let (rig, daemon, cache) = shop("").await;
    let sql = "select sum(rank) from orders";
    until_hit(|| cache.query(sql, ())).await;
    daemon.kill();
    rig.pg.sql("update walcache.boot set value = 'ff'").await;
    let redis = Proxy::to(rig.redis.port).await;
    let wants = redis.count_requests("PUBLISH");
    for sql in [sql, "table customers"] {
        let output = rig.cli(&["query", "--why", "--redis", &rig.redis.url_via(redis.port), sql]).await;
        assert_mentions(&output.stderr, &["not_fresh"]);
    }
    assert_eq!(wants.get(), 0);
}

#[tokio::test]
async fn a_cache_that_is_older_than_the_installation_comes_to_hit() {
    let rig = Rig::new().await;
    let cache = patient().connect(&rig.postgres_url, &rig.redis_url).await.unwrap();
    assert_eq!(reason(cache.query("table t", ())).await, "unmanaged");
    let _daemon = rig.start(steady(["t"]).set("prefix", "other")).await;
    until_hit(|| cache.query("table t", ())).await;
}

#[tokio::test]
async fn a_statement_leaves_no_setting_behind_and_finds_none_of_the_librarys() {
    let (rig, _daemon, _) = shop("").await;
    let cache = connect_with(patient().pool_size(1), &rig.postgres_url, &rig.redis_url).await;
    let settings = "select current_setting('search_path') as path, current_setting('row_security') as policies, \
        current_setting('plan_cache_mode') as plans, current_setting('TimeZone') as zone";
    let expected = json!({ "path": "\"$user\", public", "policies": "on", "plans": "auto", "zone": "UTC" });
    for id in 1..4 {
        cache.query::<Value>("select set_config('TimeZone', 'Asia/Kolkata', false)", ()).await.unwrap();
        assert_eq!(cache.query(settings, ()).await, Ok(vec![expected.clone()]));
        assert_eq!(Rows::of(&cache, "orders").get(id).await["id"], id);
    }
}

#[tokio::test]
async fn a_statement_that_writes_or_is_wrong_is_an_error_and_changes_nothing() {
    let (rig, _daemon, cache) = shop("").await;
    let wipe = "create function wipe() returns int language sql as 'delete from orders returning 1'";
    rig.pg.sql(wipe).await;
    let query = async |sql| cache.query::<Value>(sql, ()).await;
    for sql in [
        "delete from orders",
        "update orders set rank = 0 returning id",
        "with gone as (delete from orders returning id) select * from gone",
        "truncate orders",
        "select 1; delete from orders",
        "select wipe()",
        "select wipe() from customers for update",
        "with gone as (delete from orders returning id) select * from customers for update",
    ] {
        assert_fails(query(sql).await, Error::Query, &["writes nothing"]);
    }
    assert_eq!(rig.pg.number("select sum(rank) from orders").await, 360);
    assert_fails(query("select colour from orders").await, Error::Query, &["colour"]);
    assert_eq!(query("select colour from orders").await.unwrap_err().sqlstate(), Some("42703"));
    assert_fails(query("select $1::int").await, Error::Query, &["parameter"]);
    assert_fails(query("select '\0'").await, Error::Query, &["NUL"]);
    let error = cache.query::<Value>("select $1::int", ("x".repeat(100_000),)).await.unwrap_err();
    assert!(matches!(&error, Error::Query(text) if text.len() < 1000));
    assert_eq!(query("select 1 as one -- a remark").await, query("select 1 as one;\n").await);
}

#[tokio::test]
async fn parameters_stay_values() {
    let rig = Rig::new().await;
    let cache = patient().direct(&rig.postgres_url).await.unwrap();
    let sql = "select $1::text as a, $2::int as b, $3::text[] as c, $4::int[] as d, $5::jsonb as e, \
        length($6::bytea) as f, $7::uuid is null as g, $8::bool as h";
    let texts = [Some("a\"b\\,{}"), Some("NULL"), None];
    let bytes = Bytea(vec![0, 255]);
    let parameters =
        ("'); --", None::<i32>, texts, [[1], [2]], json!({ "k": [1] }), bytes, uuid::Uuid::nil(), true);
    let expected = json!({
        "a": "'); --", "b": null, "c": texts, "d": [[1], [2]], "e": { "k": [1] }, "f": 2, "g": false, "h": true,
    });
    assert_eq!(cache.query(sql, parameters).await, Ok(vec![expected]));
}

#[tokio::test]
async fn each_role_gets_its_own_tables_policies_and_entries_even_through_a_pooler() {
    let rig = Rig::new().await;
    rig.pg.sql(SHOP).await;
    rig.pg
        .sql(
            "create schema other; create table other.orders (id int primary key); create role app login;
             alter role app set search_path = other, public; grant usage on schema other to app;
             grant select on other.orders, customers to app;
             alter table customers enable row level security; create policy own on customers using (id = 2)",
        )
        .await;
    let _daemon = rig.start(steady(["orders", "other.orders", "customers"])).await;
    let (owner, pooler) = (connect(&rig).await, PgBouncer::start(&rig, "app").await);
    let (unqualified, qualified) = ("select count(*) from orders", "select count(*) from public.orders");
    for sql in [unqualified, qualified] {
        assert_comes_to_hit(&owner, &json!([{ "count": 8 }]), || owner.query(sql, ())).await;
    }
    for (id, url) in [(1, &rig.pg.url_as("app")), (2, &pooler.url)] {
        change(&rig, &format!("insert into other.orders values ({id})")).await;
        let app = connect_with(patient(), url, &rig.redis_url).await;
        assert_comes_to_hit(&app, &json!([{ "count": id }]), || app.query(unqualified, ())).await;
        assert_fails(app.query::<Value>(qualified, ()).await, Error::Postgres, &["permission denied"]);
        assert_eq!(app.query("select id from customers", ()).await, Ok(vec![json!({ "id": 2 })]));
        let list = || app.table("other.orders").unwrap().list().desc("id").limit(1);
        assert_comes_to_hit(&app, &json!([{ "id": id }]), list).await;
    }
}

#[tokio::test]
async fn a_redis_user_that_may_not_store_entries_still_hits_rows() {
    let (rig, _daemon, _cache) = shop(GROUPED).await;
    let rules = "ACL SETUSER app on >pw +@all &* %R~walcache:* ~walcache:orders:* ~walcache:~guard:* ~walcache:~fresh:*";
    rig.redis.run(&Vec::from_iter(rules.split(' '))).await;
    let url = rig.redis_url.replace("//", "//app:pw@");
    let cache = connect_with(patient(), &rig.postgres_url, &url).await;
    let orders = Rows::of(&cache, "orders");
    orders.get(1).await;
    for _ in 0..3 {
        assert_eq!(
            read(&cache, cache.query("select count(*) from orders", ())).await.1,
            json!([{ "count": 8 }])
        );
        assert_eq!(orders.read(1).await.0, Source::Cache);
        assert_eq!(ids(&read(&cache, orders.table.list().eq("customer", 1)).await.1), [2, 4, 6, 8]);
        assert_eq!(orders.read(1).await.0, Source::Cache);
    }
}
