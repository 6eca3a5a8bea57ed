//! Tables with no primary key, such as Rails makes for a many-to-many link.

use crate::support::*;

const NAMES: &str = "select t.v from links l join t on t.id = l.t_id where l.user_id = $1 order by 1";

async fn linked() -> Rig {
    let rig = Rig::new().await;
    let tables = "create table links (user_id int, t_id int); create table log (line text);
        insert into t values (1, 'a'), (2, 'b'), (3, 'c'); insert into links values (7, 1), (7, 1), (8, 3)";
    rig.pg.sql(tables).await;
    rig
}

#[tokio::test]
async fn a_join_through_one_outlives_other_rows_and_follows_its_own() {
    let rig = linked().await;
    let config = Config::new()
        .table("t", "lists = ['id']")
        .table("links", "full_identity = true\nlists = ['user_id']");
    let _daemon = rig.start(config).await;
    let cache = rig.cache().await;
    let read = || async {
        let (rows, outcome) = cache.query::<Value>(NAMES, (7,)).exact().with_outcome().await.unwrap();
        (String::from_iter(rows.iter().map(|row| row["v"].as_str().unwrap())), outcome.is_hit())
    };
    for (change, expected) in [
        ("delete from links where ctid = '(0,1)'", "a"),
        ("insert into links values (7, 2), (7, null)", "ab"),
        ("update links set user_id = 8 where t_id = 1", "b"),
        ("update t set v = 'z' where id = 2", "z"),
    ] {
        until("it hits", || async { read().await.1 }).await;
        rig.pg.sql(change).await;
        rig.settle().await;
        assert_eq!(read().await.0, expected, "{change}");
    }
    until("it hits", || async { read().await.1 }).await;
    rig.pg.sql("insert into links values (9, 2); update t set v = 'y' where id = 3").await;
    rig.settle().await;
    let bounded = cache.query::<Value>(NAMES, (7,)).with_outcome().await.unwrap();
    assert!(bounded.1.is_hit(), "{:?}", bounded.1.reason());

    assert_eq!(rig.redis.keys("walcache:links*").await, [""; 0]);
    rig.cli(&["get", "links", "7"]).await.failure(2, &["primary key"]);
    for command in ["check", "warm", "verify"] {
        rig.cli(&[command]).await.success();
    }
}

#[tokio::test]
async fn its_updates_work_again_when_a_migration_takes_its_identity_away() {
    let rig = linked().await;
    let _daemon = rig.start(Config::new().table("links", "full_identity = true")).await;
    rig.pg.sql("alter table links replica identity default").await;
    let mended = "(select relreplident = 'f' from pg_class join pg_publication_rel on prrelid = pg_class.oid
        where relname = 'links')";
    until_eq(vec![vec![Some("t".to_owned())]], || async { rig.pg.rows(&format!("select {mended}")).await })
        .await;
    rig.pg.sql("update links set t_id = 2").await;
    rig.until_fresh("links").await;
}

#[tokio::test]
async fn only_the_setting_lets_walcache_alter_one_and_init_proposes_it_for_join_tables_alone() {
    let rig = linked().await;
    rig.configure(["links"]);
    rig.cli(&["setup"]).await.failure(2, &["no primary key", "full_identity = true"]);
    assert!(rig.pg.holds("(select relreplident = 'd' from pg_class where relname = 'links')").await);

    let proposal = rig.cli(&["init", "--print"]).await.success();
    assert_mentions(&proposal, &["[tables.links]", "full_identity = true", "# - log has no primary key"]);
}
