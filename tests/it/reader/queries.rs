//! Queries: which are cached, and as whom they run.

use walcache::Fallbacks;
use walcache::types::Bytea;

use super::orders::*;
use super::pooler::PgBouncer;
use super::*;

async fn assert_follows(rig: &Rig, cache: &Cache, sql: &str, changes: &[&str]) {
    for change in ["select"].iter().chain(changes) {
        rig.pg.sql(change).await;
        rig.settle().await;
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
    rig.settle().await;
    assert_eq!(read(&cache, cache.query(sql, ())).await.0, Source::Cache);
    let TableStats { hits, misses, queries, .. } = cache.stats().queries;
    assert_eq!((hits, misses, queries), (4, 3, 3));
}

#[tokio::test]
async fn a_table_that_a_function_reads_for_one_parameter_alone_is_found() {
    let (rig, _daemon, cache) = shop("").await;
    let size = "create function size(which int) returns bigint language plpgsql stable as $$ begin
        if which = 1 then return (select count(*) from orders); end if;
        if which = 2 then return (select count(*) from customers); end if;
        return (select count(*) from t); end $$";
    rig.pg.sql(size).await;
    let size = |which: i32| cache.query("select size($1)", (which,));
    assert_comes_to_hit(&cache, &json!([{ "size": 8 }]), || size(1)).await;
    assert_comes_to_hit(&cache, &json!([{ "size": 2 }]), || size(2)).await;
    rig.pg.sql("delete from customers").await;
    rig.settle().await;
    assert_comes_to_hit(&cache, &json!([{ "size": 0 }]), || size(2)).await;
    for _ in 0..3 {
        assert_eq!(read(&cache, size(3)).await.0, Source::Postgres);
    }
}

#[tokio::test]
async fn what_cannot_be_cached_is_read_from_postgres_and_counted_with_its_reason() {
    let rig = Rig::new().await;
    rig.pg.sql(SHOP).await;
    rig.pg
        .sql(
            "create view shown as select * from orders; create table hashed (id int primary key);
             create table guarded (id int primary key); alter table guarded enable row level security;
             create table parts (id int primary key) partition by hash (id);
             create table part partition of parts for values with (modulus 1, remainder 0)",
        )
        .await;
    let config = Config::from(["orders", "guarded", "parts"]).set("max_row_size", "2kB");
    let config = config.table("customers", "exclude = ['email']").table("hashed", "hash_key = true");
    let _daemon = rig.start(steady(config)).await;
    let cache = connect(&rig).await;

    type Reason = fn(Fallbacks) -> u64;
    let cases: [(&str, &str, Reason); 13] = [
        ("select $1::int", "1", |n| n.no_table),
        ("select count(*) from orders where id = $1 and exists (select from t)", "1", |n| n.unmanaged),
        ("select count(*) from shown where id = $1", "1", |n| n.unmanaged),
        ("select count(*) from orders, pg_class where id = $1", "1", |n| n.unmanaged),
        ("select count(*) from part where id = $1", "1", |n| n.unmanaged),
        ("select count(*) from customers where id = $1", "1", |n| n.restricted),
        ("select count(*) from hashed where id = $1", "1", |n| n.restricted),
        ("select count(*) from guarded where id = $1", "1", |n| n.restricted),
        ("select id from orders where id = $1 for update", "1", |n| n.locking),
        ("select random() from orders where id = $1", "1", |n| n.volatile),
        ("select current_date from orders where id = $1", "1", |n| n.volatile),
        ("select $1::date from orders where id = 1", "Today", |n| n.volatile),
        ("select repeat('x', 3000) from orders where id = $1", "1", |n| n.too_large),
    ];
    for (sql, parameter, reason) in cases {
        let before = reason(cache.stats().queries.fallbacks);
        for _ in 0..3 {
            assert_eq!(cache.query::<Value>(sql, (parameter,)).await.unwrap().len(), 1, "{sql}");
        }
        assert_eq!(reason(cache.stats().queries.fallbacks) - before, 3, "{sql}: {:?}", cache.stats().queries);
    }
    assert_eq!(rig.redis.keys("walcache:~query:*").await, [""; 0]);
    assert_follows(&rig, &cache, "select count(*) from parts", &["insert into part values (1)"]).await;
}

#[tokio::test]
async fn nothing_is_stored_from_a_partition_or_a_database_that_the_daemon_does_not_know() {
    let rig = Rig::new().await;
    let parts = "create table parts (id int primary key) partition by list (id);
        create table one partition of parts for values in (1); create table two (id int primary key);
        insert into two values (2)";
    rig.pg.sql(parts).await;
    let daemon = rig.start(steady(["parts"])).await;
    let cache = connect(&rig).await;
    let row = |id: i32| cache.query("select * from parts where id = $1", (id,));
    assert_comes_to_hit(&cache, &json!([]), || row(1)).await;
    daemon.kill();

    let marker = rig.pg.one("select value from walcache.boot").await;
    rig.pg.sql("update walcache.boot set value = 'ff'").await;
    for _ in 0..2 {
        assert_eq!(read(&cache, row(3)).await.0, Source::Postgres);
    }
    rig.pg.sql(&format!("update walcache.boot set value = '{marker}'")).await;

    rig.pg.sql("alter table parts attach partition two for values in (2)").await;
    assert_eq!(read(&cache, row(2)).await, (Source::Postgres, json!([{ "id": 2 }])));
    rig.pg.sql("alter table parts detach partition two").await;
    assert_eq!(read(&cache, row(2)).await, (Source::Postgres, json!([])));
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
        rig.pg.sql(&format!("insert into other.orders values ({id})")).await;
        rig.settle().await;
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
    let rules =
        "ACL SETUSER app on >pw +@all %R~walcache:* ~walcache:orders:* ~walcache:~guard:* ~walcache:~fresh:*";
    rig.redis.run(&Vec::from_iter(rules.split(' '))).await;
    let url = rig.redis_url.replace("//", "//app:pw@");
    let cache = connect_with(patient(), &rig.postgres_url, &url).await;
    let orders = Rows::of(&cache, "orders");
    orders.get(1).await;
    for _ in 0..3 {
        assert_eq!(read(&cache, cache.query("select count(*) from orders", ())).await.0, Source::Postgres);
        assert_eq!(orders.read(1).await.0, Source::Cache);
        assert_eq!(ids(&read(&cache, orders.table.list().eq("customer", 1)).await.1), [2, 4, 6, 8]);
        assert_eq!(orders.read(1).await.0, Source::Cache);
    }
}
