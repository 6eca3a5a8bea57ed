//! Reads by a unique index.

use super::*;

const ACCOUNTS: &str = "create extension citext;
    create table accounts (id int primary key, email text unique, handle citext unique, login text,
        team int, seat int, slug text, closed bool not null default false);
    create unique index by_login on accounts (lower(login));
    create unique index by_seat on accounts (team, seat);
    create unique index open_slug on accounts (slug) where not closed;
    insert into accounts values (1, 'one@example.com', 'One', 'First', 7, 1, 'home', false),
        (2, 'two@example.com', 'Two', 'Second', 7, 2, 'home', true)";

const LOOKUPS: &str = "lookups = ['email', 'handle', 'by_login', 'by_seat', 'open_slug']";

async fn accounts(settings: &str) -> (Rig, Daemon, Rows) {
    let rig = Rig::new().await;
    rig.pg.sql(ACCOUNTS).await;
    let daemon = rig.start(steady(Config::new().table("accounts", settings))).await;
    let accounts = Rows::of(&connect(&rig).await, "accounts");
    (rig, daemon, accounts)
}

/// Asserts that Postgres gives the row with this id, and that the cache then does.
async fn assert_learns(rows: &Rows, value: impl Key, id: i64) {
    for expected in [Source::Postgres, Source::Cache] {
        let (source, row) = rows.read(&value).await;
        assert_eq!((source, &row["id"]), (expected, &json!(id)), "{:?}", value.parts());
    }
}

#[tokio::test]
async fn every_kind_of_unique_index_is_cached_and_follows_its_value_to_another_row() {
    let (rig, _daemon, accounts) = accounts(LOOKUPS).await;
    let questions: [(_, &dyn Key); 5] = [
        ("email", &"one@example.com"),
        ("handle", &"oNE"),
        ("by_login", &"FIRST"),
        ("by_seat", &(7, 1)),
        ("open_slug", &"home"),
    ];
    for (lookup, value) in questions {
        assert_learns(&accounts.by(lookup), value, 1).await;
    }
    let hints = rig.redis.keys("walcache:~hint:*").await;
    assert!(hints.len() == 5 && !hints.concat().contains("example.com"), "{hints:?}");

    rig.pg
        .sql(
            "update accounts set email = null, handle = 'x', login = 'x', seat = 9, closed = true where id = 1;
             update accounts set email = 'one@example.com', handle = 'ONE', login = 'first', seat = 1,
                 closed = false where id = 2",
        )
        .await;
    rig.settle().await;
    for (lookup, value) in questions {
        assert_learns(&accounts.by(lookup), value, 2).await;
    }

    rig.pg.sql("delete from accounts where id = 2").await;
    rig.settle().await;
    for (lookup, value) in questions {
        assert_eq!(accounts.by(lookup).get(value).await, Value::Null, "{lookup}");
    }
}

#[tokio::test]
async fn a_hint_outlives_other_changes_and_finding_nothing_is_never_cached() {
    let (rig, daemon, accounts) = accounts(LOOKUPS).await;
    let by_email = accounts.by("email");
    assert_learns(&by_email, "one@example.com", 1).await;
    rig.pg.sql("update accounts set seat = 5 where id = 1").await;
    rig.settle().await;
    let (source, row) = by_email.read("one@example.com").await;
    assert_eq!((source, &row["seat"]), (Source::Cache, &json!(5)));

    daemon.kill();
    assert_eq!(by_email.get("three@example.com").await, Value::Null);
    rig.pg.sql("insert into accounts (id, email) values (3, 'three@example.com')").await;
    assert_eq!(by_email.get("three@example.com").await["id"], 3);
}

#[tokio::test]
async fn a_batch_of_lookups_keeps_order_and_duplicates() {
    let (_rig, _daemon, accounts) = accounts(LOOKUPS).await;
    for hits in [0, 3] {
        let found = accounts.table.get_many_by("by_seat", [(7, 2), (8, 1), (7, 1), (7, 2)]).await.unwrap();
        let ids: Value = found.into_iter().map(|row| row.unwrap_or_default()["id"].clone()).collect();
        assert_eq!((ids, accounts.stats().hits), (json!([2, null, 1, 2]), hits));
    }
}

#[tokio::test]
async fn a_replaced_index_leaves_no_hint_behind() {
    let (rig, _daemon, accounts) = accounts(LOOKUPS).await;
    let by_slug = accounts.by("open_slug");
    assert_learns(&by_slug, "home", 1).await;

    rig.pg.sql("drop index open_slug; create unique index open_slug on accounts (slug) where closed").await;
    until("the table is swept", || async { rig.raw("accounts:1").await.is_none() }).await;
    // The old hint leads to this row, which is unchanged. So it would hold again once the row is back.
    until("the row is cached again", || async { accounts.read(1).await.0 == Source::Cache }).await;
    assert_learns(&by_slug, "home", 2).await;

    rig.pg.sql("drop index open_slug").await;
    until("the lookup is refused", || async { by_slug.try_get("home").await.is_err() }).await;
    assert_fails(by_slug.try_get("home").await, Error::Table, &["open_slug"]);
}

#[tokio::test]
async fn an_index_that_is_not_configured_is_answered_by_postgres_and_no_index_is_an_error() {
    let (_rig, _daemon, accounts) = accounts("").await;
    for _ in 0..2 {
        assert_eq!(accounts.by("email").get("two@example.com").await["id"], 2);
    }
    assert_eq!(accounts.stats().fallbacks.unmanaged, 2);
    assert_fails(accounts.by("team").try_get(7).await, Error::Table, &["team", "unique"]);
    assert_fails(accounts.by("by_seat").try_get(7).await, Error::Key, &["team, seat"]);
    assert_fails(accounts.by("by_seat").try_get((7, "aisle")).await, Error::Key, &["aisle"]);
}

#[tokio::test]
async fn a_lookup_that_depends_on_an_excluded_column_is_refused() {
    let (rig, _daemon, accounts) = accounts("exclude = ['login', 'closed']").await;
    for (lookup, column) in [("by_login", "login"), ("open_slug", "closed")] {
        assert_fails(accounts.by(lookup).try_get("first").await, Error::Table, &[lookup, column]);
        let settings = format!("exclude = ['{column}']\nlookups = ['{lookup}']");
        rig.configure(Config::new().set("name", "second").table("accounts", &settings));
        rig.cli(&["setup"]).await.failure(2, &[lookup, column]);
    }
}

#[tokio::test]
async fn a_paused_table_gets_no_hints() {
    let (rig, _daemon, accounts) = accounts(LOOKUPS).await;
    rig.cli(&["pause", "accounts"]).await.success();
    assert_eq!(accounts.by("email").get("one@example.com").await["id"], 1);
    assert_eq!(accounts.stats().fallbacks.not_fresh, 1);
    assert_eq!(rig.redis.keys("walcache:~hint:*").await, [""; 0]);
}
