//! `check` passes only what works, and prescribes only what is lacking.

use super::*;

async fn report(rig: &Rig, code: i32) -> String {
    rig.cli(&["check"]).await.failure(code, &[]).stdout
}

async fn follow_advice(rig: &Rig, report: &str, verb: &str) {
    for statement in report.lines().filter(|line| line.trim_start().starts_with(verb)) {
        rig.pg.sql(statement).await;
    }
}

#[tokio::test]
async fn it_runs_each_tables_queries() {
    let rig = Rig::new().await;
    let schema =
        "create schema ext; create extension citext schema ext; create table k (id ext.citext primary key);
        create function fold(text) returns text immutable language plpgsql as 'begin return lower($1); end';
        create unique index folded on t (fold(v))";
    rig.pg.sql(schema).await;
    unprivileged(&rig, Config::from(["k"]).table("t", "lookups = ['folded']")).await;
    assert_mentions(&report(&rig, 0).await, &["table k: its queries run", "table t: its queries run"]);

    rig.pg.sql("revoke usage on schema ext from daemon; revoke execute on function fold from public").await;
    let failed = report(&rig, 1).await;
    assert_mentions(&failed, &["table t: its queries fail", "fold", r#"GRANT USAGE ON SCHEMA "ext""#]);
    assert!(!failed.contains("GRANT SELECT"), "{failed}");
}

#[tokio::test]
async fn it_prescribes_each_grant_once() {
    let rig = Rig::new().await;
    rig.pg
        .sql("create schema s; create table s.a (id int primary key); create table s.b (id int primary key)")
        .await;
    unprivileged(&rig, ["s.a", "s.b"]).await;
    let revoke = "revoke usage on schema s from daemon; revoke select on s.a from daemon;
        do $$ begin execute (select string_agg('revoke execute on function ' || oid::regprocedure || ' from public', ';')
            from pg_proc where proname = 'pg_logical_emit_message'); end $$";
    rig.pg.sql(revoke).await;
    let failed = report(&rig, 1).await;
    let count = |phrase: &str| failed.matches(phrase).count();
    let counts =
        ["GRANT USAGE", "GRANT SELECT", "GRANT EXECUTE ON FUNCTION pg_logical_emit_message"].map(count);
    assert_eq!(counts, [1, 1, 1], "{failed}");
    follow_advice(&rig, &failed, "GRANT").await;
    report(&rig, 0).await;
}

#[tokio::test]
async fn row_level_security_gets_only_the_advice_that_applies() {
    let rig = Rig::new().await;
    let policy = "create function me() returns int language sql stable as 'select 1'; revoke all on function me from public;
        alter table t enable row level security; create policy own on t using (id = me())";
    rig.pg.sql(policy).await;
    unprivileged(&rig, ["t"]).await;
    let bound = report(&rig, 0).await;
    assert!(bound.contains("BYPASSRLS") && !bound.contains("GRANT"), "{bound}");

    follow_advice(&rig, &bound, "ALTER ROLE").await;
    let free = report(&rig, 0).await;
    assert_mentions(&free, &["row-level security", "table t: its queries run"]);
    assert!(!free.contains("BYPASSRLS"), "{free}");
}

#[tokio::test]
async fn it_says_whether_a_grouping_has_an_index() {
    let rig = Rig::new().await;
    rig.pg.sql("create index on t (id, v); create index on t (v) where id > 5").await;
    rig.configure(Config::new().table("t", "lists = ['v']"));
    let without = report(&rig, 0).await;
    assert_mentions(&without, &["WARNED  table t: (v) in `lists` has no index"]);
    follow_advice(&rig, &without, "CREATE INDEX").await;
    assert_mentions(&report(&rig, 0).await, &["passed  table t: (v) in `lists` has the index t_v_idx1"]);
}

#[tokio::test]
async fn with_no_arguments_it_shows_the_help_whatever_the_environment() {
    let mut command = walcache();
    command.env("WALCACHE_NAME", "shop");
    run(command, "").await.failure(2, &["Commands:", "Run the daemon"]);
}
