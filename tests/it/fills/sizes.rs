//! Every fill is bounded in bytes, whatever the order of the rows' sizes.

use super::*;

const ROWS: usize = 44;
/// What the wide rows take when they are held once. A fill holds several copies of what it reads.
const MOST_GROWTH_MIB: f64 = 40.0;

/// Four narrow rows, and then forty of a megabyte.
async fn wide_table() -> Rig {
    let rig = Rig::new().await;
    let sql = format!(
        "create table wide (id int primary key, n int, v text);
        insert into wide select i, 0, repeat('x', case when i <= 4 then 1 else 1 << 20 end) from generate_series(1, {ROWS}) i"
    );
    rig.pg.sql(&sql).await;
    rig
}

async fn cached(rig: &Rig) -> usize {
    rig.redis.keys("walcache:wide:*").await.len()
}

/// Runs a command to its end, and gives its exit code and the most memory that it was seen to have used.
async fn measured(rig: &Rig, arguments: &[&str]) -> (Option<i32>, f64) {
    let command = Daemon::spawn(rig.command(arguments), rig.folder.path());
    let status = format!("/proc/{}/status", command.id());
    let mut peak_kib = 0.0;
    while command.is_running() {
        let status = std::fs::read_to_string(&status).unwrap_or_default();
        let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        peak_kib = field.map_or(peak_kib, |kib| kib.parse().unwrap());
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    assert!(peak_kib > 0.0);
    (command.exited().await.code(), peak_kib / 1024.0)
}

#[tokio::test]
async fn reloads_and_wants() {
    let rig = wide_table().await;
    let daemon = rig.start(steady(["wide"])).await;
    until_listening(&daemon).await;
    let before = daemon.peak_memory_mib();
    let keys = Vec::from_iter((1..=ROWS).map(|id| [id.to_string()]));
    // A want may be lost, as to a statement timeout on a busy machine.
    until("the wanted rows are cached", || async {
        let counted = || daemon.metric("walcache_wants_total", &[]);
        let before = counted().await;
        publish(&rig.redis, json!({"table": "wide", "keys": keys})).await;
        until_eq(before + ROWS as f64, counted).await;
        cached(&rig).await == ROWS
    })
    .await;
    for key in rig.redis.keys("walcache:wide:*").await {
        rig.redis.run(&["DEL", &key]).await;
    }
    rig.pg.sql("update wide set n = 1").await;
    rig.settle().await;
    until_eq(ROWS, || cached(&rig)).await;
    let growth = daemon.peak_memory_mib() - before;
    assert!(growth < MOST_GROWTH_MIB, "{growth} MiB");
}

#[tokio::test]
async fn warm_and_verify() {
    let rig = wide_table().await;
    let _daemon = rig.start(steady(["wide"])).await;
    let (_, least) = measured(&rig, &["verify", "tick", "--rate", "2"]).await;
    let bounded = async |arguments: &[&str], code| {
        let (exit, peak) = measured(&rig, arguments).await;
        assert!(exit == Some(code) && peak < least + MOST_GROWTH_MIB, "{arguments:?}: {exit:?}, {peak} MiB");
    };
    bounded(&["warm", "wide"], 0).await;
    assert_eq!(cached(&rig).await, ROWS);
    bounded(&["verify", "wide"], 0).await;

    // Now the wide rows are on Postgres's side alone, and all differ.
    for id in 1..=ROWS {
        rig.redis.run(&["SET", &format!("walcache:wide:{id}"), "{}"]).await;
    }
    bounded(&["verify", "wide", "--repair"], 1).await;
    assert_eq!(rig.raw("wide:44").await, rig.pg.oracle("wide", "id = 44").await);
}

#[tokio::test]
async fn a_reader_s_batch_comes_whole_and_is_stored_in_small_calls() {
    let rig = wide_table().await;
    let _daemon = rig.start(steady(["wide"])).await;
    let proxy = Proxy::to(rig.redis.port).await;
    let builder = walcache::Cache::builder().redis_timeout(PATIENCE);
    let cache = builder.connect(&rig.postgres_url, rig.redis.url_via(proxy.port)).await.unwrap();
    let wide = cache.table::<Value>("wide").unwrap();
    until("the reader fills", || async { wide.get(1).await.is_ok() && cached(&rig).await == 1 }).await;

    let calls = proxy.count_requests("EVALSHA");
    let rows = wide.get_many(1..=15).await.unwrap();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.as_ref().unwrap()["id"].clone())),
        Vec::from_iter(1..=15)
    );
    assert!(calls.get() > 5, "eleven megabytes went in {} calls", calls.get());
}

#[tokio::test]
async fn a_huge_key_is_refused_and_an_error_quotes_only_the_start_of_a_value() {
    let rig = Rig::new().await;
    let cache = walcache::Cache::direct(&rig.postgres_url).await.unwrap();
    let t = cache.table::<Value>("t").unwrap();
    for (bytes, phrase) in [(32 << 10, "invalid input syntax"), ((32 << 10) + 1, "32 KiB")] {
        let walcache::Error::Key(message) = t.get("x".repeat(bytes)).await.unwrap_err() else { panic!() };
        assert!(message.contains(phrase) && message.len() < 500, "{message}");
    }
    assert_eq!(cache.stats().tables["t"].queries, 1);
}
