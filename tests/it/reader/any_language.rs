//! The Python in `docs/any-language.md`, as it stands on the page.

use std::process::Command;

use super::*;

/// Runs the page's code, and gives what `expression` then comes to. `redis` is a client for the rig's Redis.
async fn python(rig: &Rig, expression: &str) -> Value {
    let page = include_str!("../../../docs/any-language.md");
    let blocks = page.split("```python\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let script = format!(
        "{}\nfrom redis import Redis\nredis = Redis.from_url('{}')\nprint(json.dumps({expression}, default=str))",
        blocks.collect::<String>(),
        rig.redis.url
    );
    // Debian's package serves Debian's Python, which need not be the first on the PATH.
    let has_client = |program: &&str| {
        Command::new(program)
            .args(["-c", "import redis"])
            .output()
            .is_ok_and(|output| output.status.success())
    };
    let program = ["python3", "/usr/bin/python3"].into_iter().find(has_client);
    let command = Command::new(program.expect("run `scripts/install python-redis`"));
    serde_json::from_str(&run(command, &script).await.success()).unwrap()
}

#[tokio::test]
async fn it_finds_rows_has_them_loaded_and_trusts_them_only_under_a_fresh_key() {
    let rig = Rig::new().await;
    rig.pg.sql("create table prices (sku text, size int, price numeric, primary key (sku, size))").await;
    let daemon = rig.start(steady(["t", "prices"])).await;
    rig.pg.sql("insert into t values (1, 'a'); insert into prices values ('ü {5%}: \"x\"', 2, 0.10)").await;
    rig.settle().await;

    let reads =
        r#"[cached(redis, "t", 1), cached(redis, "t", 2), cached(redis, "prices", 'ü {5%}: "x"', 2)]"#;
    let price = json!({ "sku": "ü {5%}: \"x\"", "size": 2, "price": "0.10" });
    assert_eq!(python(&rig, reads).await, json!([row(1, "a"), null, price]));

    rig.redis.run(&["DEL", "walcache:t:1"]).await;
    until_eq(json!([row(1, "a"), null, price]), || python(&rig, reads)).await;

    daemon.kill();
    let later_format = format!("2{}", &rig.raw("~fresh:t").await.unwrap()[1..]);
    rig.redis.run(&["SET", "walcache:~fresh:t", &later_format]).await;
    rig.redis.run(&["DEL", "walcache:~fresh:prices"]).await;
    assert_eq!(python(&rig, reads).await, json!([null, null, null]));
}
