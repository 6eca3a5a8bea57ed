//! Rows as the application's own types.

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use serde::Deserialize;
use walcache::types::{Bytea, Numeric};

use super::*;

#[derive(Debug, Deserialize)]
struct Payment {
    receipt: Bytea,
    amount: Numeric,
    odd: Vec<Option<Numeric>>,
    paid_at: DateTime<Utc>,
    local: NaiveDateTime,
    due: NaiveDate,
    note: Option<String>,
}

#[tokio::test]
async fn bytes_digits_and_times_arrive_whole_on_every_path() {
    let rig = Rig::new().await;
    rig.pg
        .sql(
            r"create table payments (id int primary key, receipt bytea default '\x005c22ff',
                amount numeric default 12345678901234567890.1234567890, odd numeric[] default '{NaN,NULL,-0.10}',
                paid_at timestamptz default '2025-03-04 07:06:07.000089+02',
                local timestamp default '2025-03-04 05:06:07', due date default '2025-03-04', note text);
             insert into payments values (1);
             alter role postgres set timezone = 'Asia/Kolkata'; alter role postgres set datestyle = 'German';
             alter role postgres set bytea_output = 'escape'",
        )
        .await;
    let _daemon = rig.start(steady(["payments"])).await;
    rig.pg.sql("insert into payments values (2)").await;
    rig.settle().await;
    let cache = connect(&rig).await;
    let payments = cache.table::<Payment>("payments").unwrap();

    // From Postgres, from its fill, and from the stream.
    for id in [1, 1, 2] {
        let payment = payments.get(id).await.unwrap().unwrap();
        assert_eq!(payment.receipt, Bytea(vec![0, b'\\', b'"', 255]));
        assert_eq!(payment.amount.as_str(), "12345678901234567890.1234567890");
        let odd: Vec<_> = payment.odd.iter().map(|number| number.as_ref().map(Numeric::as_str)).collect();
        assert_eq!(odd, [Some("NaN"), None, Some("-0.10")]);
        assert_eq!(payment.due, NaiveDate::from_ymd_opt(2025, 3, 4).unwrap());
        assert_eq!(payment.local, payment.due.and_hms_opt(5, 6, 7).unwrap());
        assert_eq!(payment.paid_at, payment.due.and_hms_micro_opt(5, 6, 7, 89).unwrap().and_utc());
        assert_eq!(payment.note, None);
        let passed_on = serde_json::to_string(&(payment.receipt, payment.odd)).unwrap();
        assert_eq!(passed_on, r#"["\\x005c22ff",["NaN",null,-0.10]]"#);
    }
    assert_eq!(cache.stats().tables["payments"].hits, 2);
}

#[derive(Debug, PartialEq, Deserialize)]
struct Coloured {
    v: Colour,
}

#[derive(Debug, PartialEq, Deserialize)]
enum Colour {
    Red,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Weighed {
    grams: u32,
}

#[tokio::test]
async fn a_row_that_does_not_decode_is_read_again_before_it_is_an_error() {
    let rig = Rig::new().await;
    rig.pg.sql("insert into t values (1, 'Red'), (2, 'confidential')").await;
    let _daemon = rig.start(steady(["t"])).await;
    let cache = connect(&rig).await;
    let colours = cache.table::<Coloured>("t").unwrap();

    // What is not JSON at all is a miss.
    let rows = [r#"{"id":1,"v":5}"#, "{}"].map(|row| (row, 1, 0));
    let junk = ["{\"id\":", "", r#"{"v":"Red"} and more"#].map(|junk| (junk, 0, 1));
    let counts = || (cache.stats().tables["t"].fallbacks.undecodable, cache.stats().tables["t"].misses);
    for (damaged, undecodable, misses) in rows.into_iter().chain(junk) {
        let before = counts();
        rig.redis.run(&["SET", "walcache:t:1", damaged]).await;
        assert_eq!(colours.get(1).await, Ok(Some(Coloured { v: Colour::Red })), "{damaged}");
        assert_eq!(counts(), (before.0 + undecodable, before.1 + misses), "{damaged}");
    }

    // A miss, and then a hit.
    for _ in 0..2 {
        let wrong_value = colours.get(2).await.unwrap_err();
        let missing_column = cache.table::<Weighed>("t").unwrap().get(2).await.unwrap_err();
        for (error, expected) in [(wrong_value, "v"), (missing_column, "grams")] {
            assert!(!format!("{error} {error:?}").contains("confidential"), "{error}");
            let Error::Decode { table, column, .. } = error else { panic!("{error:?}") };
            assert_eq!((&*table, &*column), ("t", expected));
        }
    }
}
