//! Wants for rows and lookups, and what may go wrong with the channel.

use super::*;

const ROWS: &str = "insert into t select i, 'v' || i from generate_series(1, 9) i";

fn row(table: &str, id: i64) -> Value {
    json!({"table": table, "keys": [[id.to_string()]]})
}

async fn listening(config: impl Into<Config>, sql: &str) -> (Rig, Daemon) {
    let rig = Rig::new().await;
    rig.pg.sql(&format!("{ROWS}; {sql}")).await;
    let daemon = rig.start(steady(config)).await;
    until_listening(&daemon).await;
    (rig, daemon)
}

#[tokio::test]
async fn rows_absences_and_lookups_are_filled_and_a_hint_holds_no_value() {
    let people = "create table people (id text primary key, email text unique);
        insert into people values ('ada', 'one@example.com')";
    let config = Config::from(["t"]).table("people", "lookups = ['email']");
    let (rig, daemon) = listening(config, people).await;
    publish(&rig.redis, json!({"table": "t", "keys": [["2"], ["404"]]})).await;
    publish(&rig.redis, json!({"table": "people", "by": "email", "keys": [["one@example.com"], ["nobody"]]}))
        .await;
    until_eq(4.0, || wants(&daemon, "answered")).await;

    until_cached(&rig, "t", 2).await;
    assert_eq!(rig.redis.keys("walcache:t:*").await, ["walcache:t:2"]);
    let [hint] = &rig.redis.keys("walcache:~hint:*").await[..] else { panic!("one hint is expected") };
    let hint = rig.redis.get(hint).await.unwrap();
    assert!(!hint.contains("example.com"), "{hint}");
    let hint: Value = serde_json::from_str(&hint).unwrap();
    assert_eq!(rig.redis.get(hint["row"].as_str().unwrap()).await, rig.pg.oracle("people", "true").await);
}

#[tokio::test]
async fn none_is_answered_for_a_table_with_hashed_keys() {
    let config = Config::new().table("t", "lookups = ['v']\nhash_key = true");
    let (rig, daemon) = listening(config, "alter table t add unique (v)").await;
    publish(&rig.redis, row("t", 1)).await;
    publish(&rig.redis, json!({"table": "t", "by": "v", "keys": [["v1"]]})).await;
    until_eq(2.0, || wants(&daemon, "invalid")).await;
    assert_eq!(rig.redis.keys("walcache:t:*").await, [""; 0]);
}

#[tokio::test]
async fn a_lookup_that_names_the_clock_gets_no_hint() {
    let days =
        "create table days (id int primary key, day date unique); insert into days values (1, 'today')";
    let (rig, daemon) = listening(Config::new().table("days", "lookups = ['day']"), days).await;
    let day = rig.pg.one("select to_json(day) #>> '{}' from days").await;
    let keys = [["yesterday"], ["Today"], ["tomorrow"], [&day]];
    publish(&rig.redis, json!({"table": "days", "by": "day", "keys": keys})).await;
    until_eq(4.0, || wants(&daemon, "answered")).await;
    assert_eq!(rig.redis.keys("walcache:~hint:*").await.len(), 1);
}

#[tokio::test]
async fn bad_wants_and_bad_keys_cost_only_themselves() {
    let unlisted = "create table unlisted (id int primary key); insert into unlisted values (1)";
    let (rig, daemon) = listening(["t"], unlisted).await;
    for bad in ["".to_owned(), "[".repeat(60_000), row("unlisted", 1).to_string()] {
        publish(&rig.redis, bad).await;
    }
    let keys =
        json!([["1"], ["seven"], ["\0"], ["2"], ["99999999999"], ["3", "4"], ["\"},\\"], ["005"], ["3"]]);
    publish(&rig.redis, json!({"table": "t", "keys": keys})).await;
    until_eq(4.0, || wants(&daemon, "answered")).await;
    until_eq(8.0, || wants(&daemon, "invalid")).await;
    let mut cached = rig.redis.keys("walcache:t:*").await;
    cached.sort();
    assert_eq!(cached, ["walcache:t:1", "walcache:t:2", "walcache:t:3"]);
    assert_eq!(rig.raw("unlisted:1").await, None);
    assert!(!daemon.log().contains("seven"));
}

#[tokio::test]
async fn a_want_over_the_limit_is_never_held_in_memory() {
    let (rig, daemon) = listening(["t"], "").await;
    rig.redis.run(&["CONFIG", "SET", "client-output-buffer-limit", "pubsub 0 0 0"]).await;
    let padded = |id, size: usize| {
        let want = row("t", id).to_string();
        want.clone() + &" ".repeat(size - want.len())
    };
    let before = daemon.peak_memory_mib();
    for (id, size) in [(1, (64 << 10) + 1), (2, 60 << 20), (3, 64 << 10)] {
        publish(&rig.redis, padded(id, size)).await;
    }
    until_cached(&rig, "t", 3).await;
    assert_eq!(wants(&daemon, "too_large").await, 2.0);
    assert_eq!(rig.redis.keys("walcache:t:*").await, ["walcache:t:3"]);
    assert!(daemon.peak_memory_mib() < before + 30.0);
}

#[tokio::test]
async fn a_flood_costs_only_wants() {
    let (rig, daemon) = listening(["t", "u"], "create table u (like t including all)").await;
    let before = daemon.peak_memory_mib();
    // Nothing can be answered meanwhile, so all that is published has to wait or be dropped.
    let migration = rig.pg.connect().await;
    migration.sql("begin; lock table u").await;
    let flood = async {
        for first in (0_u64..).step_by(2000) {
            let keys: Vec<_> = (first..first + 2000).map(|id| [id.to_string()]).collect();
            publish(&rig.redis, json!({"table": "u", "keys": keys})).await;
        }
    };
    let commits = async {
        until("wants are dropped", || async { wants(&daemon, "overflow").await > 0.0 }).await;
        for id in 10..20 {
            rig.pg.sql(&format!("insert into t values ({id})")).await;
            until_cached(&rig, "t", id).await;
        }
    };
    tokio::select! { () = flood => {}, () = commits => {} }
    assert!(daemon.peak_memory_mib() < before + 64.0);
}

#[tokio::test]
async fn a_locked_table_does_not_hold_up_another() {
    let (rig, daemon) =
        listening(["t", "u"], "create table u (like t including all); insert into u table t").await;
    let migration = rig.pg.connect().await;
    migration.sql("begin; lock table t").await;
    publish(&rig.redis, row("t", 1)).await;
    publish(&rig.redis, row("u", 1)).await;
    until_cached(&rig, "u", 1).await;
    daemon.until_logged("is locked").await;

    migration.sql("rollback").await;
    publish(&rig.redis, row("t", 1)).await;
    until_cached(&rig, "t", 1).await;
    assert_eq!(wants(&daemon, "failed").await, 1.0);
}

#[tokio::test]
async fn a_cut_subscription_is_made_again_and_leaves_the_stream_alone() {
    let (rig, daemon) = listening(["t"], "").await;
    let sender = || rig.pg.one("select active_pid from pg_replication_slots");
    let before = sender().await;
    rig.redis.run(&["CLIENT", "KILL", "TYPE", "pubsub"]).await;
    daemon.until_logged("listening for wants").await;
    until_listening(&daemon).await;
    publish(&rig.redis, row("t", 1)).await;
    until_cached(&rig, "t", 1).await;
    assert_eq!(sender().await, before);
}

#[tokio::test]
async fn a_denied_channel_is_reported_with_its_rule_and_taken_up_once_allowed() {
    let rig = Rig::new().await;
    rig.pg.sql(ROWS).await;
    rig.redis.run(&["ACL", "SETUSER", "daemon", "on", ">pw", "+@all", "~*", "resetchannels"]).await;
    let url = format!("redis://daemon:pw@127.0.0.1:{}", rig.redis.port);
    let daemon = rig.start(steady(["t"]).set("redis", url)).await;
    daemon.until_logged("&walcache:~want").await;
    for command in ["check", "status"] {
        assert_mentions(&rig.cli(&[command]).await.success(), &["&walcache:~want"]);
    }
    assert_eq!(daemon.metric("walcache_errors_total", &[("server", "redis")]).await, 0.0);

    rig.redis.run(&["ACL", "SETUSER", "daemon", "&walcache:~want"]).await;
    until_listening(&daemon).await;
    publish(&rig.redis, row("t", 1)).await;
    until_cached(&rig, "t", 1).await;
    assert_mentions(&rig.cli(&["status"]).await.success(), &["taken on walcache:~want"]);
    assert_eq!(daemon.log().matches("&walcache:~want").count(), 1);
}

#[tokio::test]
async fn the_setting_is_followed_from_the_manifest() {
    let (rig, daemon) = listening(["t"], "").await;
    rig.configure(rig.config().set("wants", false));
    rig.cli(&["setup"]).await.success();
    until("wants for rows are skipped", || async {
        publish(&rig.redis, row("t", 1)).await;
        wants(&daemon, "skipped").await > 0.0
    })
    .await;
    publish(&rig.redis, row("t", 2)).await;
    publish(&rig.redis, json!({"statement": "table t", "schemas": ["pg_catalog", "public"]})).await;
    until_eq(1, || async { rig.redis.keys("walcache:~plan:*").await.len() }).await;
    assert_eq!(rig.raw("t:2").await, None);

    rig.configure(rig.config().set("wants", true));
    rig.cli(&["setup"]).await.success();
    until("a row is filled again", || async {
        publish(&rig.redis, row("t", 2)).await;
        rig.raw("t:2").await.is_some()
    })
    .await;
}

#[tokio::test]
async fn wants_follow_a_sentinel_failover() {
    let (pg, redis) = tokio::join!(Postgres::new(), Sentinel::new());
    let rig = Rig::on(pg, redis).await;
    rig.pg.sql(ROWS).await;
    let _daemon = rig.start(steady(["t"])).await;
    rig.redis.fail_over().await;
    until("a want on the new primary is filled", || async {
        publish(rig.redis.primary(), row("t", 1)).await;
        rig.raw("t:1").await.is_some()
    })
    .await;
}

#[tokio::test]
async fn on_a_cluster_a_want_may_be_published_on_any_node() {
    let (pg, redis) = tokio::join!(Postgres::new(), Cluster::new());
    let rig = Rig::on(pg, redis).await;
    rig.pg.sql(ROWS).await;
    let daemon = rig.start(steady(["t"])).await;
    until_listening(&daemon).await;
    for (id, primary) in (1..).zip(rig.redis.primaries()) {
        publish(primary, row("t", id)).await;
        until_cached(&rig, "t", id).await;
    }
}
