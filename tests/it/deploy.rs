//! The files in `deploy/` and the metrics page agree with a real daemon. `deploy/check` covers their syntax.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::support::*;

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

fn read(file: &str) -> String {
    std::fs::read_to_string(path(file)).unwrap()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| word.starts_with("walcache_") && !word.ends_with('_'));
    let names = names.map(|name| {
        ["_bucket", "_sum", "_count"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
    });
    // Applications export these, and the reader's tests check them.
    let names = names.filter(|name| !name.starts_with("walcache_reader_"));
    // The process's own figures come from /proc.
    names.filter(|name| cfg!(target_os = "linux") || !name.starts_with("walcache_process_")).collect()
}

/// The sample shop, as the Compose file runs it.
async fn shop() -> (Rig, Daemon) {
    let rig = Rig::new().await;
    rig.pg.sql(&read("sql/shop.sql")).await;
    let mut command = walcache();
    command.args(["run", "--proxy", "127.0.0.1:0"]).current_dir(path("deploy"));
    command.env("WALCACHE_POSTGRES", &rig.postgres_url).env("WALCACHE_REDIS", &rig.redis_url);
    let daemon = Daemon::spawn(command, rig.folder.path());
    daemon.until_ready().await;
    (rig, daemon)
}

#[tokio::test]
async fn the_sample_configuration_caches_the_shop() {
    let (rig, _daemon) = shop().await;
    until_eq(rig.pg.oracle("customers", "id = 12345").await, || rig.raw("customers:12345")).await;
    rig.pg.sql("update orders set status = 'shipped' where id = 1").await;
    until_eq(rig.pg.oracle("orders", "id = 1").await, || rig.raw("orders:1")).await;
}

#[tokio::test]
async fn every_metric_that_is_named_exists_and_every_one_that_exists_is_documented() {
    let (_rig, daemon) = shop().await;
    let metrics = daemon.metrics().await;
    let exported = metric_names(&metrics);
    for file in ["deploy/grafana/dashboard.json", "deploy/prometheus/alerts.yml", "docs/alerts.md"] {
        let text = read(file);
        let named = metric_names(&text);
        assert!(!named.is_empty(), "{file} names no metric");
        assert_eq!(&named - &exported, BTreeSet::new(), "{file} names metrics that do not exist");
    }
    assert_eq!(metric_names(&read("docs/metrics.md")), exported);
}

#[test]
fn every_alert_links_to_its_own_section_of_the_runbook() {
    let (rules, runbook) = (read("deploy/prometheus/alerts.yml"), read("docs/alerts.md"));
    let mut alerts = Vec::new();
    for rule in rules.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        assert!(rule.contains(&format!("runbook: docs/alerts.md#{}\n", name.to_lowercase())), "{name}");
        alerts.push(name);
    }
    assert_eq!(alerts, Vec::from_iter(runbook.lines().filter_map(|line| line.strip_prefix("## "))));
}

#[test]
fn the_dashboard_is_json_with_a_query_in_every_panel() {
    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/dashboard.json")).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        assert!(panel["type"] == "row" || panel["targets"][0]["expr"].is_string(), "{panel}");
    }
}
