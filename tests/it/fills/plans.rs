//! What the daemon does with wants for plans and with readers' counts, and when it begins a catalog epoch.

use super::*;

async fn listening(sql: &str) -> (Rig, Daemon) {
    let rig = Rig::new().await;
    rig.pg.sql(sql).await;
    let daemon = rig.start(steady(["t"])).await;
    until_listening(&daemon).await;
    (rig, daemon)
}

fn want(text: &str) -> Value {
    json!({"statement": text, "schemas": ["pg_catalog", "public"]})
}

async fn fresh_field(rig: &Rig, field: usize) -> String {
    let fresh = until_some("the table is fresh", || rig.raw("~fresh:tick")).await;
    fresh.split(' ').nth(field).unwrap().to_owned()
}

/// The catalog epoch, once a probe has begun after all that is committed.
async fn catalog_epoch(rig: &Rig) -> String {
    let position = rig.pg.one("select split_part(walcache.position(), ' ', 3)").await;
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    until("a probe has begun", || async {
        publish(&rig.redis, json!({"probe": position})).await;
        hex(&fresh_field(rig, 3).await) > hex(&position)
    })
    .await;
    fresh_field(rig, 7).await
}

#[tokio::test]
async fn a_catalog_epoch_begins_with_all_that_a_plan_rests_on() {
    let (rig, _daemon) =
        listening("create role app; create role staff; create type mood as enum ('glad')").await;
    let mut seen = vec![catalog_epoch(&rig).await];
    for change in [
        "create view w as select id from t",
        "create or replace view w as select -id as id from t",
        "alter view w set (security_invoker)",
        "create function f(int) returns int immutable language sql as 'select 1'",
        "alter function f volatile",
        "create operator >>> (function = f, rightarg = int)",
        "create cast (mood as int) with inout",
        "alter type mood rename value 'glad' to 'sad'",
        "revoke execute on function lower(text) from public",
        "grant select on t to staff",
        "grant select (v) on t to app",
        "grant staff to app",
        "revoke staff from app",
        "alter role app bypassrls",
        "alter role app set search_path = app",
        "select pg_reload_conf(), pg_sleep(0.2)",
        "alter table t enable row level security",
        "create policy p on t using (true)",
        "create schema app",
        "create table app.t ()",
        "drop table app.t",
    ] {
        if change.contains("security_invoker") && rig.pg.major_version().await < 15 {
            continue;
        }
        rig.pg.sql(change).await;
        let epoch = catalog_epoch(&rig).await;
        assert!(!seen.contains(&epoch), "{change}");
        seen.push(epoch);
    }
}

#[tokio::test]
async fn a_catalog_epoch_outlasts_other_work_and_a_restart() {
    let (rig, daemon) = listening("").await;
    let epoch = catalog_epoch(&rig).await;
    rig.pg.sql("create table other (id serial primary key); create temporary table t (id int)").await;
    rig.pg.sql("truncate public.t; create index on public.t (v); analyze").await;
    rig.cli(&["flush", "t"]).await.success();
    assert_eq!(catalog_epoch(&rig).await, epoch);
    daemon.terminate().await;
    let _daemon = rig.start(rig.config()).await;
    assert_eq!(catalog_epoch(&rig).await, epoch);
}

#[tokio::test]
async fn bad_texts_get_a_refusal_and_a_good_one_has_its_column_tracked() {
    let (rig, daemon) = listening("").await;
    let deep = format!("select {}1{} from t", "(".repeat(30_000), ")".repeat(30_000));
    let long = format!("select {}1 from t", "1+".repeat(30_000));
    for bad in ["no sql", "select 1; select 1", "delete from t", "select \0", &deep, &long] {
        publish(&rig.redis, want(bad)).await;
    }
    publish(&rig.redis, want("select id from t where v = ''")).await;
    until_eq(7.0, || wants(&daemon, "answered")).await;
    let mut cacheable = Vec::new();
    for key in rig.redis.keys("walcache:~plan:*").await {
        let plan: Value = serde_json::from_str(&rig.redis.get(&key).await.unwrap()).unwrap();
        cacheable.extend(plan["refusal"].is_null().then(|| plan["tables"].clone()));
    }
    assert_eq!(cacheable, [json!(["t"])]);

    let is_tracked = async || {
        rig.pg.sql("insert into t select count(*), 'a' from t").await;
        let column = ["ZSCORE", "walcache:~changes:t", "from:v"];
        rig.redis.query::<Option<f64>>(&column).await.is_some()
    };
    until("the column is tracked", &is_tracked).await;
    // A reader keeps its plan across a restart, and says no more than that it uses it.
    daemon.terminate().await;
    rig.redis.run(&["DEL", "walcache:~changes:t"]).await;
    let daemon = rig.start(rig.config()).await;
    until_listening(&daemon).await;
    publish(&rig.redis, json!({"counts": [want("select id from t where v = ''")]})).await;
    until("the column is tracked again", &is_tracked).await;
}

#[tokio::test]
async fn top_shows_what_readers_report_and_which_table_to_add() {
    let (rig, daemon) =
        listening("create table small (id int primary key); create table big (like small including all)")
            .await;
    assert_mentions(&rig.cli(&["top"]).await.success(), &["No reader has reported"]);
    let counts = |text, misses: Value, ms| {
        json!({"statement": text, "schemas": ["pg_catalog", "public"], "hits": 5, "misses": misses,
            "outdated_by": {"t": 2, "\"}\n": 1}, "postgres_ms": ms})
    };
    let all = [
        counts("select id from t where v = $1", json!({"outdated": 2, "\u{1b}[2J": 1}), 1.0),
        counts("table small", json!({"unmanaged": 900}), 9.0),
        counts("table big -- \u{1b}[2J", json!({"unmanaged": 4}), 80.0),
    ];
    publish(&rig.redis, json!({"counts": all})).await;
    until_eq(3.0, || wants(&daemon, "answered")).await;
    publish(&rig.redis, json!({"counts": all})).await;
    let top = until_some("both reports are in", || async {
        Some(rig.cli(&["top"]).await.success()).filter(|top| top.contains("10 hits"))
    })
    .await;
    assert_mentions(&top, &["Adding big to", "outdated 4, other 2", "outdated by: t 4", "TRACKED COLUMNS"]);
    assert!(top.find("table big") < top.find("table small") && !top.contains('\u{1b}'), "{top}");
    assert_eq!(daemon.metric("walcache_statement_reads_total", &[("outcome", "hit")]).await, 30.0);
    assert_eq!(daemon.metric("walcache_outdated_total", &[("table", "t")]).await, 12.0);
    assert_eq!(daemon.metric("walcache_tracked_columns", &[("table", "t")]).await, 1.0);
}

#[tokio::test]
async fn excluding_a_column_deletes_entries_and_then_any_that_were_on_their_way() {
    let rig = Rig::new().await;
    let daemon = rig.start(["t"]).await;
    until_some("the first purge has ended", || rig.raw("~purged")).await;
    rig.redis.run(&["MSET", "walcache:~query:early", "secret", "theirs:walcache:~query:1", "kept"]).await;
    daemon.terminate().await;
    let daemon = rig.start(["t"]).await;
    assert!(rig.raw("~query:early").await.is_some(), "a restart deletes none");

    daemon.terminate().await;
    let before = rig.raw("~purged").await;
    let _daemon = rig.spawn(Config::new().table("t", "exclude = ['v']").set("max_staleness", "5s"));
    until_eq(None, || rig.raw("~query:early")).await;
    rig.redis.run(&["SET", "walcache:~query:late", "secret"]).await;
    until("the purge has ended", || async { rig.raw("~purged").await != before }).await;
    assert_eq!(rig.redis.keys("*~query:*").await, ["theirs:walcache:~query:1"]);
}
