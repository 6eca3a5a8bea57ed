//! What a reader must not trust in Redis and in the manifest.

use super::*;

async fn cached_row(config: Config) -> (Rig, Rows) {
    let rig = Rig::new().await;
    let daemon = rig.start(steady(config)).await;
    rig.pg.sql("insert into t values (1, 'a')").await;
    rig.settle().await;
    let t = Rows::of(&connect(&rig).await, "t");
    t.until_hit(1, row(1, "a")).await;
    daemon.kill();
    (rig, t)
}

#[tokio::test]
async fn a_row_key_that_holds_no_row_is_a_miss_and_is_filled_again() {
    let (rig, t) = cached_row(Config::from(["t"])).await;
    for command in [["SET", "junk"], ["SET", "7"], ["SET", "{\"id\":"], ["SET", ""], ["LPUSH", "{}"]] {
        let damage = async || {
            rig.redis.run(&["DEL", "walcache:t:1"]).await;
            rig.redis.run(&[command[0], "walcache:t:1", command[1]]).await;
        };
        damage().await;
        let misses = t.stats().misses;
        assert_eq!(t.read(1).await, (Source::Postgres, row(1, "a")), "{command:?}");
        assert_eq!((t.read(1).await, t.stats().misses), ((Source::Cache, row(1, "a")), misses + 1));
        damage().await;
        assert_eq!(rig.get(&["t", "1"]).await, (Source::Postgres, row(1, "a")), "{command:?}");
    }
}

#[tokio::test]
async fn a_fresh_key_for_another_database_gives_no_hit() {
    let (rig, _) = cached_row(Config::from(["t"])).await;
    rig.pg.sql("update walcache.boot set value = 'ff'; update t set v = 'of the copy'").await;
    assert_eq!(rig.get(&["t", "1"]).await, (Source::Postgres, row(1, "of the copy")));
}

#[tokio::test]
async fn an_unknown_requirement_turns_the_cache_off_and_keeps_columns_excluded() {
    for (table, column) in [("tables", "definition"), ("manifest", "settings")] {
        let rig = Rig::new().await;
        let daemon = rig.start(steady(Config::new().table("t", "exclude = ['v']"))).await;
        rig.pg.sql("insert into t values (1, 'a')").await;
        rig.settle().await;
        daemon.kill();
        assert_eq!(rig.get(&["t", "1"]).await.0, Source::Cache);
        let require = r#"'{"requires": ["a later feature"]}'"#;
        rig.pg.sql(&format!("update walcache.{table} set {column} = {column} || {require}")).await;
        let t = Rows::of(&connect(&rig).await, "t");
        assert_eq!(t.read(1).await, (Source::Postgres, json!({ "id": 1 })));
        assert_eq!(t.table.list().await, Ok(vec![json!({ "id": 1 })]));
        assert_eq!(t.stats().fallbacks.unmanaged, 1);
        // What one table requires of a statement, its plan says.
        let list = t.cache.stats().lists["t"].fallbacks.clone();
        assert_eq!((list.unmanaged, list.no_plan), if table == "manifest" { (1, 0) } else { (0, 1) });
    }
}
