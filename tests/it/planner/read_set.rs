//! `walcache.read_set`, called as a reader calls it.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use super::*;

const SCHEMA: &str = "create type mood as enum ('low', 'high');
    create domain code as varchar(5);
    create table parents (id int primary key, code code, mood mood, at timestamptz, flag bool, raw bytea, uid uuid);
    create table \"Kids; --\" (\"a b\" int, day date, parent int, primary key (day, \"a b\")) partition by hash (day);
    create table kids_0 partition of \"Kids; --\" for values with (modulus 1, remainder 0);
    create table crowd (id int primary key, team int, seat int);
    create index on crowd (team);
    create table private (id int primary key);
    insert into parents values (1, 'a', 'low', '2020-01-02 03:00Z', true, 'x', '6ba7b810-9dad-11d1-80b4-00c04fd430c8'), (2, 'b', null, null, null, null, null);
    insert into \"Kids; --\" values (5, '2020-01-02', 1), (6, '2020-01-03', 2);
    insert into crowd select i, least(i, 3), i from generate_series(1, 2000) i;
    create role app login";
const KIDS: &str = "Kids; --";
const FAMILY: &str = "select 1 from parents p join \"Kids; --\" k on k.parent = p.id where p.code = $1";

struct Scene {
    database: Database,
    salt: String,
}

impl Scene {
    async fn new() -> Self {
        let database = Database::new(SCHEMA, Config::from(["parents", "\"Kids; --\"", "crowd"])).await;
        Self { salt: database.pg.one("select salt from walcache.manifest").await, database }
    }

    async fn scans(&self, sql: &str) -> Value {
        self.database.explain(&[sql]).await["plan"]["read_set"]["scans"].take()
    }

    async fn read_set(&self, sql: &str, inputs: Value) -> Value {
        let session = self.database.pg.session().await;
        call(&session, &self.scans(sql).await.to_string(), &inputs.to_string()).await
    }

    /// `column=value` stands for its digest, and anything else for itself.
    fn marks(&self, marks: &[&str]) -> Value {
        let mark = |mark: &&str| match mark.split_once('=') {
            Some((column, value)) => {
                hex::encode(&Sha256::digest(format!("{} {column} {value}", self.salt))[..8])
            }
            None => mark.to_string(),
        };
        json!(marks.iter().map(mark).collect::<BTreeSet<_>>())
    }
}

async fn call(session: &Session, scans: &str, inputs: &str) -> Value {
    let sql = format!("select walcache.read_set({}, {})", literal(scans), literal(inputs));
    serde_json::from_str(&session.one(&sql).await).unwrap()
}

#[tokio::test]
async fn only_the_tables_that_are_asked_for_get_marks_and_only_what_leads_to_them_is_read() {
    let scene = Scene::new().await;
    let (session, scans) = (scene.database.pg.connect().await, scene.scans(FAMILY).await.to_string());
    let only = async |table: &str| {
        let arguments = [&*scans, r#"[[0, "a"]]"#, &json!([table]).to_string()].map(literal).join(", ");
        serde_json::from_str::<Value>(&session.one(&format!("select walcache.read_set({arguments})")).await)
            .unwrap()
    };
    session.sql("begin").await;
    assert_eq!(only("parents").await, json!({"parents": scene.marks(&["from:code", "code=a", "=1"])}));
    let locks = "select count(*) from pg_locks where relation = '\"Kids; --\"'::regclass";
    assert_eq!(session.number(locks).await, 0);
    assert_eq!(only(KIDS).await, json!({KIDS: scene.marks(&["from:parent", "parent=1", "=2020-01-02 5"])}));
}

#[tokio::test]
async fn values_are_read_as_the_caller_would_but_spelled_as_the_stream_does() {
    let scene = Scene::new().await;
    let pg = &scene.database.pg;
    pg.sql("set datestyle = 'SQL, DMY'; set timezone = 'Asia/Tokyo'; set bytea_output = escape").await;
    pg.sql("create function public.encode(bytea, text) returns text language sql as 'select null'").await;
    pg.sql("create temp table tables (); set search_path = public, pg_catalog").await;
    let family = json!({
        "parents": scene.marks(&["from:code", "code=a", "=1"]),
        KIDS: scene.marks(&["from:parent", "parent=1", "=2020-01-02 5"]),
    });
    assert_eq!(scene.read_set(FAMILY, json!([[0, "a"]])).await, family);
    for (condition, input, marks) in [
        ("id = $1", json!([21, " 001"]), &["from:id", "id=1", "=1"][..]),
        ("id = $1", json!([0, null]), &["from:id"]),
        ("id = any($1)", json!([1016, "{{1,NULL},{9,9}}"]), &["from:id", "id=1", "=1", "id=9", "=9"]),
        ("at = $1", json!([0, "2/1/2020 12:00"]), &["from:at", "at=2020-01-02 03:00:00+00", "=1"]),
        ("flag = $1", json!([16, "yes"]), &["from:flag", "flag=t", "=1"]),
        ("raw = $1", json!([0, "x"]), &["from:raw", "raw=\\x78", "=1"]),
        ("mood = $1::text::mood", json!([25, "high"]), &["from:mood", "mood=high"]),
        ("code = $1", json!([1043, "too long"]), &["from:code", "code=too long"]),
        ("mood is null", json!(null), &["from:mood", "mood is null=", "=2"]),
        (
            "uid = $1",
            json!([0, "6BA7B8109DAD11D180B400C04FD430C8"]),
            &["from:uid", "uid=6ba7b810-9dad-11d1-80b4-00c04fd430c8", "=1"],
        ),
    ] {
        let actual =
            scene.read_set(&format!("select 1 from parents where {condition}"), json!([input])).await;
        assert_eq!(actual, json!({"parents": scene.marks(marks)}), "{condition}");
    }
    for (column, input) in [
        ("id", json!([0, "x"])),
        ("id", json!([700, "1"])),
        ("id", json!(null)),
        ("code", json!([1042, "a "])),
        ("at", json!([1082, "2020-01-02 03:00"])),
    ] {
        let actual =
            scene.read_set(&format!("select 1 from parents where {column} = $1"), json!([input])).await;
        assert_eq!(actual, json!({}), "{column} = {input}");
    }
}

#[tokio::test]
async fn members_that_cannot_be_had_cheaply_give_way_to_rewritten() {
    let scene = Scene::new().await;
    let pg = &scene.database.pg;
    let team = "select 1 from crowd c join parents p on p.id = c.seat where team = $1";
    assert_eq!(
        scene.read_set(team, json!([[0, "1"]])).await["parents"],
        scene.marks(&["from:id", "id=1", "=1"])
    );
    let crowded = json!({"crowd": scene.marks(&["from:team", "team=3", "rewritten"])});
    assert_eq!(scene.read_set(team, json!([[0, "3"]])).await, crowded);
    let session = pg.connect().await;
    session.sql("set array_nulls = off").await;
    assert_eq!(call(&session, &scene.scans(team).await.to_string(), r#"[[0, "3"]]"#).await, crowded);

    let many = |count: i32| {
        json!([[0, format!("{{{}}}", Vec::from_iter((1..=count).map(|n| n.to_string())).join(","))]])
    };
    assert_eq!(scene.read_set("select 1 from crowd where id = any($1)", many(1001)).await, json!({}));
    let chain = "select 1 from crowd a join crowd b using (seat) join parents on parents.id = b.id where a.id = any($1)";
    let marks = scene.read_set(chain, many(999)).await;
    assert!(marks["crowd"].is_array() && marks["parents"].is_null(), "past 4,000 marks a scan is whole");

    let (scans, unread) =
        (scene.scans(FAMILY).await.to_string(), scene.marks(&["from:code", "code=a", "rewritten"]));
    let app = Session::connect(&pg.url_as("app")).await.unwrap();
    assert_eq!(call(&app, &scans, r#"[[0, "a"]]"#).await, json!({"parents": unread}), "with no privilege");
    let holder = pg.connect().await;
    holder.sql("begin; lock parents").await;
    assert_eq!(scene.read_set(FAMILY, json!([[0, "a"]])).await, json!({"parents": unread}), "behind a lock");
    holder.sql("rollback").await;

    let seat = "select 1 from crowd where seat = $1";
    assert_eq!(
        scene.read_set(seat, json!([[0, "7"]])).await["crowd"],
        scene.marks(&["from:seat", "seat=7", "=7"])
    );
    pg.sql("analyze crowd; update pg_class set reltuples = 1e7 where relname = 'crowd'; delete from pg_statistic").await;
    pg.sql("set seq_page_cost = 1e5").await;
    let costly = scene.marks(&["from:seat", "seat=7", "rewritten"]);
    assert_eq!(scene.read_set(seat, json!([[0, "7"]])).await["crowd"], costly);
}

#[tokio::test]
async fn scans_from_redis_are_only_names() {
    let scene = Scene::new().await;
    let session = scene.database.pg.connect().await;
    let scan = |table: &str, column: &str, value: &str| json!({"table": table, "limits": [{"column": column, "values": [value], "marks": true}], "gives": []});
    session.sql("create sequence touched; begin").await;
    let attack = "id = nextval('public.touched') or id";
    let slot =
        |slot: i64| json!([{"table": "parents", "limits": [{"column": "id", "slot": slot, "marks": true}]}]);
    let mut hostile = vec![
        json!([scan("private", "id", "1")]),
        json!([scan("pg_authid", "oid", "10")]),
        json!([scan("parents where nextval('public.touched') > 0 --", "id", "1")]),
        json!([scan("parents", attack, "1")]),
        json!([scan("parents", "xmin", "1")]),
        json!([scan("parents", "id", "1}') or nextval('public.touched') > 0 --")]),
        json!([scan("parents", "id", "1"), scan("parents", "missing", "1")]),
        json!(vec![scan("parents", "id", "1"); 33]),
    ];
    hostile.extend([
        slot(1),
        slot(-1),
        slot(1 << 40),
        json!(null),
        json!({}),
        json!([1]),
        json!([{"table": "parents"}]),
    ]);
    let texts = ["", "{", &"[".repeat(200_000), &" ".repeat(300_000)].map(String::from);
    for scans in hostile.iter().map(Value::to_string).chain(texts) {
        assert_eq!(call(&session, &scans, "[]").await, json!({}), "{:.200}", scans);
    }
    for inputs in ["", "{}", "[]", "[[]]", "[[0]]", "[7]", r#"[["x", "a"]]"#, r#"[[null, "a"]]"#] {
        assert_eq!(
            call(&session, &scene.scans(FAMILY).await.to_string(), inputs).await,
            json!({}),
            "{inputs}"
        );
    }
    let quoted = "a'}\" \\ or nextval('public.touched') > 0";
    let marks = json!({"parents": scene.marks(&["from:code", &format!("code={quoted}")])});
    assert_eq!(call(&session, &json!([scan("parents", "code", quoted)]).to_string(), "[]").await, marks);
    for gives in [json!({"column": attack, "slot": 1}), json!({"column": "id", "slot": 100_000_000})] {
        let mut scan = scan("parents", "id", "1");
        scan["gives"] = json!([gives]);
        assert!(call(&session, &json!([scan]).to_string(), "[]").await["parents"].is_array());
    }
    assert!(session.holds("select not is_called from touched").await);
}
