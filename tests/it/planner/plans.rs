//! Holds `walcache explain` against the statements in `plans.txt`.

use super::*;

async fn shop() -> Database {
    let config =
        Config::from(["orders", "lines", "products", "odd", "events", "guarded", "replaced", "other.orders"])
            .table("customers", "exclude = ['password']")
            .table("sessions", "hash_key = true\nttl = '7s'")
            .table("listed", "columns = ['id']")
            .table("notes", "lists = ['author']");
    Database::new(concat!(include_str!("caseless.sql"), include_str!("shop.sql")), config).await
}

/// A plan in the notation of `plans.txt`.
fn summary(explained: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let plan = &explained["plan"];
    if plan["refusal"].is_string() {
        return format!("{}: {}", text(&plan["refusal"]), text(&plan["detail"]));
    }
    let scan = |scan: &Value| {
        let sign =
            [("pinned", "="), ("reached", "<")].into_iter().find(|(access, _)| scan["access"] == *access);
        format!("{}{}{}", text(&scan["table"]), sign.unwrap_or_default().1, text(&scan["column"]))
    };
    let mut words: Vec<_> = explained["scans"].as_array().unwrap().iter().map(scan).collect();
    words.extend((plan["times"] != json!([])).then(|| format!("times{}", plan["times"])));
    words.extend((plan["shared"] == false).then(|| "secret".to_owned()));
    words.extend((plan["read_set"]["eager"] == true).then(|| "eager".to_owned()));
    words.join(" ")
}

#[tokio::test]
async fn each_statement_gets_its_plan() {
    let (shop, mut wrong) = (shop().await, Vec::new());
    for line in include_str!("plans.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let Some((sql, expected)) = line.split_once("  ==> ") else {
            shop.pg.sql(line).await;
            continue;
        };
        let actual = summary(&shop.explain(&[sql]).await);
        let is_right = match expected.split_once(": ") {
            Some((reason, phrase)) => actual.starts_with(&format!("{reason}: ")) && actual.contains(phrase),
            None => actual == expected,
        };
        if !is_right {
            wrong.push(format!("{line}\n    but: {actual}"));
        }
        // A plan for a statement that Postgres rejects would prove nothing.
        if !expected.starts_with("un")
            && let Err(error) = shop.pg.try_sql(&format!("prepare p as {sql}; deallocate p")).await
        {
            wrong.push(format!("{line}\n    but: {error:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn a_plan_follows_the_session_and_the_configuration() {
    let shop = shop().await;
    for (path, expected) in [
        ("other,public", "other.orders"),
        ("missing,public,other", "orders"),
        ("missing", "unmanaged: orders is in none"),
        ("public,pg_catalog", "unsupported: the session searches"),
    ] {
        let actual = summary(&shop.explain(&["--search-path", path, "table orders"]).await);
        assert!(actual.starts_with(expected), "{path}: {actual}");
    }
    assert_eq!(shop.explain(&["select 1 from orders, sessions"]).await["plan"]["ttl_ms"], 7000);

    let plan = shop.explain(&["select id from known_customers where id = 86753091"]).await.to_string();
    assert!(plan.contains("marks") && !plan.contains("hunter") && !plan.contains("86753091"), "{plan}");

    let sql = "select p.name from orders o join lines l on l.order_id = o.id, products p where o.id = 7 and placed > $1";
    let words = shop.cli(&["explain", sql]).await.success();
    assert_mentions(&words, &["in Redis", "orders: pinned by id", "lines: reached by order_id = orders.id"]);
    assert_mentions(
        &words,
        &["products: whole", "Any change to products outdates", "$1 has a word such as now"],
    );
    assert_mentions(
        &shop.cli(&["explain", "table rates"]).await.success(),
        &["Not cached (unmanaged)", "add"],
    );
}

#[tokio::test]
async fn a_statement_that_stands_for_a_huge_tree_is_refused() {
    let shop = shop().await;
    shop.pg.sql("create view v0 as select id from orders").await;
    for n in 1..=20 {
        shop.pg.sql(&format!("create view v{n} as select a.id from v{0} a, v{0} b", n - 1)).await;
    }
    shop.pg.sql("create view ring as select 1 as id; create or replace view ring as table ring").await;
    let stars = format!("{}table orders{}", "select *, * from (".repeat(40), ") t".repeat(40));
    for sql in ["table v12", "table v20", "table ring", &stars] {
        assert_eq!(shop.explain(&[sql]).await["plan"]["refusal"], "too_large", "{sql}");
    }
    let deep = format!("select id{} from orders", " + 1".repeat(400));
    let nested = format!("{}table orders{}", "select * from (".repeat(120), ") t".repeat(120));
    for sql in [deep, nested] {
        assert_eq!(summary(&shop.explain(&[&sql]).await), "orders");
    }
}
