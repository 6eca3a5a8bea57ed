//! The daemon changes nothing in Postgres while someone else restores or migrates it.

use super::*;

const HAS_PUBLICATION: &str = "select exists (select from pg_publication)";

/// Holds the restore up while it builds indexes, when the tables have their keys and the publication is not back.
const SLOW_TO_INDEX: &str = "create function slowly(int) returns int immutable language plpgsql
        as 'begin perform pg_sleep(5); return $1; end';
    create table slow (id int); create index on slow (public.slowly(id)); insert into slow values (1)";

async fn heals_after(restore: impl AsyncFnOnce(&Rig)) {
    let rig = Rig::new().await;
    rig.pg.sql(&format!("insert into t values (1, 'dumped'); {SLOW_TO_INDEX}")).await;
    let _daemon = rig.start(["t"]).await;
    restore(&rig).await;
    rig.pg.sql("update t set v = 'after'").await;
    until_eq((Source::Cache, json!({"id": 1, "v": "after"})), || rig.get(&["t", "1"])).await;
}

async fn dump(rig: &Rig, arguments: &[&str]) -> String {
    let mut command = rig.pg.command("pg_dump");
    command.args(arguments).arg(&rig.pg.url);
    run(command, "").await.success()
}

#[tokio::test]
async fn pg_restore_succeeds_beside_it() {
    heals_after(async |rig| {
        let file = rig.pg.data.with_file_name("dump").display().to_string();
        dump(rig, &["--format=custom", "--file", &file]).await;
        let mut command = rig.pg.command("pg_restore");
        command.args(["--clean", "--if-exists", "--exit-on-error", "--dbname", &rig.pg.url, &file]);
        run(command, "").await.success();
    })
    .await;
}

#[tokio::test]
async fn a_plain_dump_is_restored_beside_it() {
    heals_after(async |rig| {
        let script = dump(rig, &["--clean", "--if-exists"]).await;
        psql(rig, &script).await.success();
    })
    .await;
}

#[tokio::test]
async fn a_repair_waits_for_a_migration_and_names_it() {
    let rig = Rig::new().await;
    rig.pg.sql("create table other (id int)").await;
    let daemon = rig.start(["t"]).await;
    let migration = rig.pg.connect().await;
    let pid = migration.one("begin; alter table other add v text; select pg_backend_pid()").await;
    rig.pg.sql("drop publication walcache").await;
    daemon.until_logged(&format!("a restore or migration is under way, by pid {pid}")).await;
    assert_mentions(&status_of(&rig, "t").await, &[&format!("pid {pid}")]);
    assert!(!rig.pg.holds(HAS_PUBLICATION).await);

    migration.sql("commit").await;
    until_streamed(&rig, "t").await;
}
