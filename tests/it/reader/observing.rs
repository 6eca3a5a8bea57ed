//! Statistics, spans and the Prometheus collector tell the same story.

use std::fs::{self, File};

use prometheus::{Registry, TextEncoder};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level};
use tracing_subscriber::fmt::format::FmtSpan;

use super::*;

/// Five calls on `t`: 3 misses, 2 hits, then one fallback each for a token, a missing fresh key and a dead Redis.
async fn known_reads() -> (Rig, Rows) {
    let rig = Rig::new().await;
    rig.pg.sql("insert into t values (1, 'private'), (2, 'private')").await;
    rig.start(steady(["t"])).await.kill();
    let t = Rows::of(&connect(&rig).await, "t");
    t.table.get_many([1, 2, 3]).await.unwrap();
    t.table.get_many([1, 2]).await.unwrap();
    rig.pg.sql("insert into t values (4, 'private')").await;
    t.after(&t.cache.token().await.unwrap()).get(1).await;
    rig.redis.run(&["DEL", "walcache:~fresh:t"]).await;
    t.get(1).await;
    rig.redis.kill();
    t.get(1).await;
    (rig, t)
}

#[tokio::test]
async fn stats_and_the_collector_count_each_key_once() {
    let (_rig, t) = known_reads().await;
    let TableStats { hits, misses, queries, fallbacks, latency, .. } = t.stats();
    assert_eq!((hits, misses, queries), (2, 3, 4));
    assert_eq!((fallbacks.token, fallbacks.not_fresh, fallbacks.redis_down), (1, 1, 1));
    assert_eq!((fallbacks.unmanaged, fallbacks.undecodable), (0, 0));
    assert!(
        latency.count == 5 && !latency.total.is_zero() && latency.buckets.values().is_sorted(),
        "{latency:?}"
    );

    let registry = Registry::new();
    registry.register(Box::new(t.cache.collector())).unwrap();
    let exported = || TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
    for line in [
        r#"walcache_reader_hits_total{table="t"} 2"#,
        r#"walcache_reader_misses_total{table="t"} 3"#,
        r#"walcache_reader_errors_total{table="t"} 0"#,
        r#"walcache_reader_queries_total{table="t"} 4"#,
        r#"walcache_reader_fallbacks_total{reason="token",table="t"} 1"#,
        r#"walcache_reader_fallbacks_total{reason="undecodable",table="t"} 0"#,
        r#"walcache_reader_duration_seconds_bucket{table="t",le="+Inf"} 5"#,
    ] {
        assert!(exported().lines().any(|found| found == line), "{line} is missing from:\n{}", exported());
    }
    t.get(1).await;
    assert!(exported().contains("{reason=\"redis_down\",table=\"t\"} 2\n"), "{}", exported());
}

#[tokio::test]
async fn the_collector_has_lists_and_queries_and_all_that_the_dashboard_names() {
    let (_rig, t) = known_reads().await;
    t.table.list().await.unwrap();
    t.cache.query::<Value>("select now()", ()).await.unwrap();
    let registry = Registry::new();
    registry.register(Box::new(t.cache.collector())).unwrap();
    let exported = TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
    let lines = [
        "walcache_reader_list_fallbacks_total{reason=\"redis_down\",table=\"t\"} 1\n",
        "walcache_reader_list_queries_total{table=\"t\"} 1\n",
        "walcache_reader_query_fallbacks_total{reason=\"redis_down\"} 1\n",
        "walcache_reader_query_hits_total 0\n",
        "walcache_reader_local_hits_total{table=\"t\"} 0\n",
    ];
    assert_mentions(&exported, &lines);

    let dashboard = include_str!("../../../deploy/grafana/dashboard.json");
    let words = dashboard.split(|next: char| !next.is_ascii_alphanumeric() && next != '_');
    let named = Vec::from_iter(words.filter(|word| word.starts_with("walcache_reader_")));
    assert!(!named.is_empty());
    assert_mentions(&exported, &named);
}

#[tokio::test]
async fn each_call_is_a_span_and_each_warning_comes_once() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber =
        tracing_subscriber::fmt().json().with_max_level(Level::DEBUG).with_span_events(FmtSpan::CLOSE);
    // With a single subscriber, `tracing` lets another test's thread switch a span off for all threads.
    let _second = Dispatch::new(NoSubscriber::new());
    let _listening =
        tracing::subscriber::set_default(subscriber.with_writer(File::create(&log).unwrap()).finish());

    let (rig, t) = known_reads().await;
    rig.pg.sql("create table unlisted (id int primary key)").await;
    for migration in ["", "alter table unlisted add n int"] {
        rig.pg.sql(migration).await;
        Rows::of(&t.cache, "unlisted").get(1).await;
    }

    let text = fs::read_to_string(&log).unwrap();
    let events: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let spans: Vec<Value> = events
        .iter()
        .filter(|event| event["fields"]["message"] == "close")
        .map(|event| &event["span"])
        .filter(|span| span["name"] == "walcache.read" && span["table"] == "t")
        .map(|span| {
            ["keys", "hits", "misses", "fallbacks", "fallback_reason"].map(|field| span[field].clone()).into()
        })
        .collect();
    let fallback = |reason| json!([1, 0, 0, 1, reason]);
    let served = [json!([3, 0, 3, 0, null]), json!([2, 2, 0, 0, null])];
    assert_eq!(spans, [&served[..], &["token", "not_fresh", "redis_down"].map(fallback)].concat());

    let warnings =
        |about| text.lines().filter(|line| line.contains("\"WARN\"") && line.contains(about)).count();
    assert_eq!((warnings("manifest"), warnings("Redis")), (1, 1), "{text}");
    assert!(!text.contains("private"), "{text}");
}
