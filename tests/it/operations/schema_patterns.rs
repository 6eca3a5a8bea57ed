//! One section of the configuration for a table in every tenant's schema.

use super::*;

async fn add_tenant(rig: &Rig, schema: &str) {
    rig.pg
        .sql(&format!(
            "create schema {schema}; create table {schema}.users (id int primary key, secret text)"
        ))
        .await;
}

#[tokio::test]
async fn schemas_are_taken_up_as_they_come_and_forgotten_as_they_go() {
    let rig = Rig::new().await;
    for schema in ["tenant_a", "tenant_own", "other"] {
        add_tenant(&rig, schema).await;
    }
    let config = Config::new().table("tenant_*.users", "exclude = ['secret']").table("tenant_own.users", "");
    let _daemon = rig.start(config.table("nobody_*.users", "")).await;
    add_tenant(&rig, "tenant_b").await;
    for table in ["tenant_a.users", "tenant_b.users", "tenant_own.users"] {
        until_streamed(&rig, table).await;
        let row =
            rig.row(&format!("{table}:{}", rig.pg.one(&format!("select max(id) from {table}")).await)).await;
        assert_eq!(row.get("secret").is_some(), table == "tenant_own.users", "{table}");
    }
    assert_eq!(status_of(&rig, "other.users").await, "");
    assert_mentions(&rig.cli(&["check"]).await.success(), &["stands for: 3", "no schema has such a table"]);

    rig.pg.sql("drop schema tenant_a cascade; create schema tenant_c; create table tenant_c.users (id int, secret text)").await;
    until_status_says(&rig, "tenant_c.users", "no primary key").await;
    assert_eq!(status_of(&rig, "tenant_a.users").await, "");
    until_eq([""; 0], || rig.redis.keys("walcache:tenant_a.users:*")).await;
    rig.pg.sql("alter table tenant_c.users add primary key (id)").await;
    until_streamed(&rig, "tenant_c.users").await;
}

#[tokio::test]
async fn an_old_file_does_not_show_in_a_new_schema_what_the_others_hide() {
    let rig = Rig::new().await;
    add_tenant(&rig, "tenant_a").await;
    rig.start(Config::new().table("tenant_*.users", "exclude = ['secret']")).await.terminate().await;
    add_tenant(&rig, "tenant_b").await;
    let _old = rig.start(["tenant_*.users"]).await;
    add_tenant(&rig, "tenant_c").await;
    for table in ["tenant_b.users", "tenant_c.users"] {
        until_streamed(&rig, table).await;
        let id = rig.pg.number(&format!("select max(id) from {table}")).await;
        assert_eq!(rig.row(&format!("{table}:{id}")).await, json!({"id": id}));
    }
}

#[tokio::test]
async fn a_pattern_takes_no_key_template() {
    let rig = Rig::new().await;
    rig.configure(Config::new().table("*.users", "key = 'user:{id}'"));
    rig.cli(&["setup"]).await.failure(2, &["*.users", "take `key` out"]);
}

#[tokio::test]
async fn a_schema_that_fits_two_patterns_stops_no_other() {
    let rig = Rig::new().await;
    let config = Config::new().table("tenant_*.users", "ttl = '1h'").table("*_eu.users", "ttl = '2h'");
    let daemon = rig.start(config.clone()).await;
    add_tenant(&rig, "tenant_eu").await;
    add_tenant(&rig, "tenant_b").await;
    until_streamed(&rig, "tenant_b.users").await;
    daemon.terminate().await;
    let _restarted = rig.start(config).await;
    until_status_says(&rig, "tenant_eu.users", "configured twice").await;
}

#[tokio::test]
async fn reading_the_catalog_takes_a_few_rows_for_each_table_of_one_name() {
    let rig = Rig::new().await;
    let tenants = (0..500).map(|n| format!("create schema s{n}; create table s{n}.u (id int);"));
    rig.pg.sql(&tenants.chain(["analyze".to_owned()]).collect::<String>()).await;
    let session = rig.pg.connect().await;
    let catalog = include_str!("../../../sql/catalog.sql");
    session.sql("set plan_cache_mode = force_generic_plan; set jit = off").await;
    session.sql(&format!("prepare described (text[], text[], text, text, bool) as {catalog}")).await;
    let schemas = Vec::from_iter((0..500).map(|n| format!("s{n}"))).join(",");
    let call =
        format!("execute described ('{{{schemas}}}', array_fill('u'::text, '{{500}}'), 'p', null, false)");
    let plan = session.one(&format!("explain (analyze, format json) {call}")).await;
    assert!(most_rows(&plan.parse::<Value>().unwrap()[0]["Plan"]) < 50_000.0);
}

/// That any step of the plan has given.
fn most_rows(step: &Value) -> f64 {
    let own = step["Actual Rows"].as_f64().unwrap() * step["Actual Loops"].as_f64().unwrap();
    step["Plans"].as_array().into_iter().flatten().map(most_rows).fold(own, f64::max)
}
