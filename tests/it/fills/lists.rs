//! The entries that the daemon stores for wanted lists.

use sha2::{Digest, Sha256};

use super::*;

const ORDERS: &str = "create table orders (id int primary key, customer int, rank int, note text);
    insert into orders select i, nullif(i % 3, 0), i / 4, '' from generate_series(1, 20) i";

struct Lists {
    rig: Rig,
    daemon: Daemon,
}

impl Lists {
    async fn new(sql: &str, config: Config) -> Self {
        let rig = Rig::new().await;
        rig.pg.sql(sql).await;
        let daemon = rig.start(steady(config)).await;
        until_listening(&daemon).await;
        Self { rig, daemon }
    }

    /// Wants a list of `orders`, and gives the entry that is stored for it.
    async fn want(&self, list: Value) -> Option<Value> {
        let Self { rig, daemon } = self;
        for key in rig.redis.keys("walcache:~list:*").await {
            rig.redis.run(&["DEL", &key]).await;
        }
        let before = daemon.metric("walcache_wants_total", &[]).await;
        publish(&rig.redis, json!({"table": "orders", "list": list})).await;
        until_eq(before + 1.0, || daemon.metric("walcache_wants_total", &[])).await;
        let key = rig.redis.keys("walcache:~list:*").await.pop()?;
        Some(serde_json::from_str(&rig.redis.get(&key).await?).unwrap())
    }

    /// Asserts that the entry's members are the rows that `sql` gives, and are cached.
    async fn assert_members(&self, entry: &Value, sql: &str) {
        let mut members = Vec::new();
        for row in self.rig.pg.rows(&format!("select id, row_to_json(orders) from orders {sql}")).await {
            let (key, row) = (format!("walcache:orders:{}", row[0].as_ref().unwrap()), &row[1]);
            assert_eq!(self.rig.redis.get(&key).await, *row);
            members.push([key, hex::encode(&Sha256::digest(row.as_ref().unwrap())[..16])]);
        }
        assert_eq!(entry["members"], json!(members), "{sql}");
    }
}

#[tokio::test]
async fn an_entry_has_its_members_in_order_and_the_stamps_that_stood() {
    let lists = Lists::new(ORDERS, Config::new().table("orders", "lists = ['customer']")).await;
    let fresh = lists.rig.raw("~fresh:orders").await.unwrap();
    let [_, version, marker, _, revision, epoch, table] = fresh.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{fresh} lacks stamps")
    };
    let all = lists.want(json!({})).await.unwrap();
    lists.assert_members(&all, "order by id").await;
    assert_eq!(all["stamps"], format!("{version} {marker} {revision} {epoch} {table}"));

    let page = json!({"where": {"customer": "1"}, "order_by": [["rank", "desc"]], "limit": 3, "offset": 2});
    let page = lists.want(page).await.unwrap();
    lists.assert_members(&page, "where customer = 1 order by rank desc, id limit 5").await;
    let group = lists.rig.redis.keys("walcache:~group:*").await.remove(0);
    assert!(lists.rig.redis.query::<i64>(&["TTL", &group]).await > 0);
    let group = lists.rig.redis.get(&group).await.unwrap();
    assert_eq!(page["stamps"], format!("{version} {marker} {revision} {epoch} {group}"));

    let others = lists.want(json!({"where": {"customer": "1", "note": ""}, "limit": 0})).await.unwrap();
    assert_eq!(others, json!({"stamps": page["stamps"], "members": []}));
    let nulls = lists.want(json!({"where": {"customer": null}})).await.unwrap();
    lists.assert_members(&nulls, "where customer is null order by id").await;
    assert_ne!(nulls["stamps"], page["stamps"]);
}

#[tokio::test]
async fn nothing_is_stored_under_another_spelling_or_past_the_limits() {
    let more = "insert into orders select i, 7 + i / 1101, 0, '' from generate_series(101, 1101) i;
        update orders set rank = 0 where id = 1; insert into orders values (0, 9, 1, repeat('x', 5000))";
    let config = Config::new().table("orders", "lists = ['customer']").set("max_row_size", "4kB");
    let lists = Lists::new(&format!("{ORDERS}; {more}"), config).await;
    let most = lists.want(json!({"where": {"customer": "7"}})).await.unwrap();
    assert_eq!(most["members"].as_array().unwrap().len(), 1000);
    for unfit in [
        json!({"where": {"customer": "007"}}),
        json!({"where": {"customer": "seven"}}),
        json!({"where": {"rank": "0"}}),
        json!({"where": {"rank": "0"}, "offset": 1000, "limit": 1}),
        json!({"where": {"customer": "9"}}),
    ] {
        assert_eq!(lists.want(unfit.clone()).await, None, "{unfit}");
    }
}

#[tokio::test]
async fn a_condition_means_what_it_would_in_sql_whatever_the_type() {
    let sql = r#"create extension citext; create type mood as enum ('sad', 'glad'); create domain feeling as mood;
        create table orders (id int primary key, "a""b" citext, mood feeling, code varchar(2), doc json);
        insert into orders values (1, 'X', 'glad', 'ab'), (2, 'x', 'sad', 'cd'), (3, 'y', 'glad', ''';')"#;
    let lists = Lists::new(sql, Config::from(["orders"])).await;
    for (list, sql) in [
        (json!({"where": {"a\"b": "x"}, "order_by": [["mood", "asc"]]}), "where id < 3 order by id desc"),
        (json!({"where": {"mood": "glad"}}), "where id <> 2 order by id"),
        (json!({"where": {"code": "abc"}}), "where false"),
        (json!({"where": {"code": "';", "doc": null}}), "where id = 3"),
    ] {
        lists.assert_members(&lists.want(list).await.unwrap(), sql).await;
    }
    assert_eq!(lists.want(json!({"order_by": [["doc", "asc"]]})).await, None);
    assert_eq!(wants(&lists.daemon, "invalid").await, 1.0);
}

#[tokio::test]
async fn a_new_collation_outdates_a_list_and_keeps_the_rows() {
    let sql = format!("{ORDERS}; create collation bytewise from \"C\"");
    let lists = Lists::new(&sql, Config::from(["orders"])).await;
    let by_note = || async {
        lists.want(json!({"order_by": [["note", "asc"]]})).await.map(|entry| entry["stamps"].clone())
    };
    let (before, sweeps) = (
        until_some("the list is stored", by_note).await,
        lists.daemon.metric("walcache_suspensions_total", &[]).await,
    );
    lists.rig.pg.sql("alter table orders alter note type text collate bytewise").await;
    until("its stamps differ", || async { by_note().await.is_some_and(|stamps| stamps != before) }).await;
    assert_eq!(lists.daemon.metric("walcache_suspensions_total", &[]).await, sweeps);
}
