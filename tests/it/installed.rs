//! The crate as an application depends on it, from outside the checkout. `make test-features` runs this.

use std::fs;
use std::process::Command;

use crate::support::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// It asks Tokio for the least that it can, so that a feature which the crate forgets to ask for is missed.
const MANIFEST: &str = r#"[package]
name = "application"
edition = "2024"

[features]
prometheus = ["walcache/prometheus", "dep:prometheus"]
daemon = ["walcache/default"]

[dependencies]
prometheus = { version = "0.14", default-features = false, optional = true }
serde_json = "1"
tokio = { version = "1", features = ["rt", "macros"] }
walcache = { path = CHECKOUT, default-features = false }
"#;

const PROGRAM: &str = r#"use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let urls: Vec<String> = std::env::args().collect();
    let cache = walcache::Cache::connect(&urls[1], &urls[2]).await?;
    let t = cache.table::<Value>("t")?.after(cache.token().await?);
    let query: Vec<Value> = cache.query("select count(*) from t", ()).await?;
    println!("{}", json!([t.get(1).await?, t.get_by("v", "a").await?, t.list().await?, query]));
    cache.table::<Value>("t")?.get(2).await?;
    println!("hit: {}", cache.stats().tables["t"].hits > 0);
    #[cfg(feature = "prometheus")]
    println!("metrics: {}", !prometheus::core::Collector::collect(&cache.collector()).is_empty());
    manual(&urls[1], &urls[2]).await
}

#[allow(unused_variables)]
async fn manual(postgres_url: &str, redis_url: &str) -> Result<(), Box<dyn std::error::Error>> {
    use serde_json::{Value as Customer, Value as Line, Value as Order, Value as Total};
    EXAMPLES
    assert_eq!((&one, &now), (&mine, &mine));
    assert!(mine.is_some() && found.is_some() && many.len() == 3);
    Ok(())
}
"#;

fn examples() -> String {
    let blocks = include_str!("../../docs/rust.md").split("```rust").skip(1);
    blocks.map(|block| block.split("```").next().unwrap()).collect()
}

#[tokio::test]
#[ignore = "builds the crate once for each set of features"]
async fn each_set_of_features_reads() {
    let rig = Rig::new().await;
    rig.pg.sql(include_str!("../../sql/shop.sql")).await;
    rig.pg.sql("alter table t add unique (v); alter table orders add cancelled_at timestamptz").await;
    let config = Config::from(["customers", "orders", "order_lines"]).table("t", "lookups = ['v']");
    let _daemon = rig.start(config.set("max_staleness", "5m").set("ttl", "1h")).await;
    rig.pg.sql("insert into t values (1, 'a'), (2, 'b')").await;
    rig.settle().await;

    let folder = rig.folder.path().join("application");
    fs::create_dir_all(folder.join("src")).unwrap();
    fs::write(
        folder.join("Cargo.toml"),
        MANIFEST.replace("CHECKOUT", &json!(CHECKOUT).to_string()) + "\n[profile.dev]\ndebug = false\n",
    )
    .unwrap();
    fs::write(folder.join("src/main.rs"), PROGRAM.replace("EXAMPLES", &examples())).unwrap();
    fs::copy(format!("{CHECKOUT}/Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let cargo = async |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO"));
        command.args(arguments).current_dir(&folder).env("CARGO_TARGET_DIR", format!("{CHECKOUT}/target"));
        let output = blocking(move || command.output().unwrap()).await;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };

    let rows = [json!({"id": 1, "v": "a"}), json!({"id": 2, "v": "b"})];
    let answers = json!([rows[0], rows[0], rows, [{"count": 2}]]);
    for (features, more) in [("", ""), ("prometheus", "metrics: true\n"), ("daemon", "")] {
        let output = cargo(&["run", "--features", features, "--", &rig.postgres_url, &rig.redis_url]).await;
        assert_eq!(output, format!("{answers}\nhit: true\n{more}"), "with {features:?}");
    }
    let reader_alone = cargo(&["tree", "--prefix", "none"]).await;
    for needless in ["pg_query ", "clap ", "hyper ", "pgwire-replication "] {
        assert!(!reader_alone.contains(needless), "the reader alone builds {needless}");
    }
}
