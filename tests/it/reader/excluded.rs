//! An excluded column reaches neither a reader nor Redis.

use super::*;

const HIDDEN: &str = "exclude = ['card']\nlookups = ['v']";

async fn cards() -> Rig {
    let rig = Rig::new().await;
    rig.pg.sql("alter table t add card text, add unique (v); insert into t values (1, 'a', 'hidden')").await;
    rig
}

/// Reads row 1 in every way that the library has.
async fn assert_hidden(t: &Rows, when: &str) {
    let token = t.cache.token().await.unwrap();
    for rows in [t.clone(), t.after(&token)] {
        assert_eq!(rows.get(1).await, row(1, "a"), "{when}");
        assert_eq!(rows.by("v").get("a").await, row(1, "a"), "{when}");
        assert_eq!(rows.table.get_many([1, 0]).await, Ok(vec![Some(row(1, "a")), None]), "{when}");
    }
}

#[tokio::test]
async fn it_is_not_even_sent_by_postgres_on_any_path() {
    let rig = cards().await;
    let _daemon = rig.start(steady(Config::new().table("t", HIDDEN))).await;
    let postgres = Proxy::to(rig.pg.port).await;
    // A reply that held the value would never arrive.
    let _trap = postgres.hold_reply("hidden");
    let cache = connect_with(patient(), &rig.pg.url_via(postgres.port), &rig.redis.url).await;
    let t = Rows::of(&cache, "t");

    assert_hidden(&t, "on a miss").await;
    assert_hidden(&t, "on a hit").await;
    rig.redis.run(&["SET", "walcache:t:1", "damaged"]).await;
    assert_hidden(&t, "when the cached row does not decode").await;
    for spelling in ["T", "public.t", "\"t\""] {
        assert_eq!(cache.table(spelling).unwrap().get("01").await, Ok(Some(row(1, "a"))), "{spelling}");
    }
    rig.cli(&["pause", "t"]).await.success();
    assert_hidden(&t, "while paused").await;
    rig.redis.kill();
    assert_hidden(&t, "with Redis down").await;
}

#[tokio::test]
async fn renaming_it_does_not_reveal_it() {
    for with_daemon in [true, false] {
        let rig = cards().await;
        let daemon = rig.start(Config::new().table("t", HIDDEN)).await;
        let running = Rows::of(&connect(&rig).await, "t");
        assert_hidden(&running, "at first").await;
        if !with_daemon {
            daemon.kill();
        }
        for migration in ["alter table t rename card to pan", "alter table t add card text"] {
            let before = rig.pg.one("select version from walcache.tables where name = 't'").await;
            rig.pg.sql(migration).await;
            let noticed = format!("select version <> {before} from walcache.tables where name = 't'");
            until("the cached row is out of use", || async {
                if with_daemon { rig.pg.holds(&noticed).await } else { !rig.is_fresh("t").await }
            })
            .await;
            assert_hidden(&running, migration).await;
            assert_hidden(&Rows::of(&connect(&rig).await, "t"), migration).await;
            assert!(!rig.raw("t:1").await.unwrap_or_default().contains("hidden"));
        }
    }
}

#[tokio::test]
async fn a_new_exclusion_reaches_a_running_reader_with_no_daemon() {
    let rig = cards().await;
    let t = Rows::of(&connect(&rig).await, "t");
    let set_up = async |settings| {
        rig.configure(Config::new().table("t", settings));
        rig.cli(&["setup"]).await.success();
    };
    for settings in [HIDDEN, "columns = ['id', 'v']"] {
        set_up("").await;
        assert_eq!(t.get(1).await["card"], "hidden");
        set_up(settings).await;
        assert_hidden(&t, settings).await;
    }
    rig.pg.sql("alter table t add unlisted text").await;
    assert_hidden(&t, "with a column that `columns` does not list").await;
}

#[tokio::test]
async fn a_teardown_does_not_reveal_it() {
    let rig = cards().await;
    rig.configure(Config::new().table("t", HIDDEN));
    rig.cli(&["setup"]).await.success();
    let (busy, idle) = (Rows::of(&connect(&rig).await, "t"), Rows::of(&connect(&rig).await, "t"));
    assert_hidden(&busy, "at first").await;

    rig.cli(&["teardown", "--yes"]).await.success();
    for t in [&busy, &idle] {
        assert_eq!(t.get(1).await, row(1, "a"));
    }
    rig.pg.sql("alter table t drop v; alter table t rename card to v; alter table t add w int").await;
    assert_eq!(busy.get(1).await, json!({"id": 1}));

    let new = Rows::of(&patient().connect(&rig.postgres_url, &rig.redis_url).await.unwrap(), "t");
    assert_fails(
        new.try_get(1).await,
        Error::Table,
        &["no daemon has set this database up", "Cache::direct"],
    );
    let direct = Rows::of(&Cache::direct(&rig.postgres_url).await.unwrap(), "t");
    assert_eq!(direct.get(1).await["v"], "hidden");
}

#[tokio::test]
async fn an_exclusion_reaches_a_reader_that_was_idle_through_a_teardown() {
    let rig = cards().await;
    let daemon = rig.start(["t"]).await;
    let t = Rows::of(&connect(&rig).await, "t");
    assert_eq!(t.get(1).await["card"], "hidden");
    daemon.terminate().await;
    rig.cli(&["teardown", "--yes"]).await.success();

    let _daemon = rig.start(Config::new().table("t", HIDDEN)).await;
    assert_hidden(&t, "under the new installation").await;
    t.until_hit(1, row(1, "a")).await;
}
