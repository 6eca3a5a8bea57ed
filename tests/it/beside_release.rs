//! This build beside the last release, as in a rolling upgrade and a rollback. `make test-upgrade` runs it.

use std::process::Command;

use crate::support::*;

const TABLES: &str = "create table people (id int primary key, email text unique, secret text);
    create table sessions (token text primary key, person int);
    create table lines (invoice int, line int, amount numeric, primary key (invoice, line));
    create table orders (id int primary key, customer int)";
const ROWS: &str = "insert into people values (1, 'one@example.com', 'classified');
    insert into sessions values ('abc', 1); insert into lines values (7, 2, 1.5); insert into orders values (1, 7)";
const COUNT: &str = "select count(*) as n from orders where customer = $1";

/// A command, what it is asked, and the query for the right answer.
const READS: [(&[&str], &str, &str); 6] = [
    (&["get", "people"], "1", "select json_build_object('id', id, 'email', email) from people where id = 1"),
    (
        &["get", "--by", "email", "people"],
        "one@example.com",
        "select json_build_object('id', id, 'email', email) from people where email = 'one@example.com'",
    ),
    (&["get", "lines"], "7\t2", "select to_json(l) from lines l"),
    (&["get", "sessions"], "abc", "select to_json(s) from sessions s"),
    (
        &["list", "orders", "--where", "customer"],
        "7",
        "select coalesce(json_agg(o order by id), '[]') from orders o where customer = 7",
    ),
    (
        &["query", COUNT],
        "7",
        "select json_agg(c) from (select count(*) as n from orders where customer = 7) c",
    ),
];
/// The first of [`READS`] are those whose keys are the same in both versions.
const UNCHANGED: usize = 3;

/// Between them they change each answer, and leave none as it was before.
fn changes(round: i32) -> [String; 6] {
    [
        format!("insert into orders values ({round}1, 7), ({round}2, 7), ({round}3, 7)"),
        format!("update orders set customer = 8 where id = {round}1"),
        format!("delete from orders where id = {round}2"),
        "update people set email = 'other@example.com'".into(),
        "update people set email = 'one@example.com'".into(),
        "update sessions set person = person + 1; update lines set amount = amount + 1".into(),
    ]
}

fn released(rig: &Rig, arguments: &[&str]) -> Command {
    let mut command =
        Command::new(std::env::var_os("BASELINE").expect("BASELINE names the release's binary"));
    command.env_clear().args(rig.command(arguments).get_args());
    command
}

async fn start_released(rig: &Rig) -> Daemon {
    let daemon = Daemon::spawn(released(rig, &["run"]), rig.folder.path());
    daemon.until_ready().await;
    rig.settle().await;
    daemon
}

/// One long-lived reader for each of [`READS`].
struct Readers(tokio::sync::Mutex<Vec<Reader>>);

impl Readers {
    fn spawn(command: impl Fn(&[&str]) -> Command) -> Self {
        let spawn = |(arguments, ..): (&[&str], _, _)| {
            Reader::spawn(command(&[arguments, &["-", "--show-source"]].concat()))
        };
        Self(Vec::from(READS.map(spawn)).into())
    }

    /// Asserts that every answer is Postgres's, and says which were hits.
    async fn read(&self, rig: &Rig) -> Vec<bool> {
        let mut hits = Vec::new();
        for (reader, (arguments, asked, oracle)) in self.0.lock().await.iter_mut().zip(READS) {
            let expected = rig.pg.one(&format!("select coalesce(({oracle}), 'null')")).await;
            let (source, answer) = reader.get(asked).await;
            assert_eq!(
                answer,
                serde_json::from_str::<Value>(&expected).unwrap(),
                "{arguments:?} from {source:?}"
            );
            hits.push(source == Source::Cache);
        }
        hits
    }

    async fn until_all_hit(&self, rig: &Rig) {
        until_eq(vec![true; READS.len()], || self.read(rig)).await;
    }
}

/// Each reads several times, so that whatever it would cache is there for the next change to outdate.
async fn change_and_read(rig: &Rig, round: i32, all: [&Readers; 2]) {
    for change in changes(round) {
        rig.pg.sql(&change).await;
        rig.settle().await;
        for readers in all.repeat(3) {
            readers.read(rig).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs a build of the release"]
async fn what_it_stored_opens_whole_and_no_reader_is_stale_under_either_daemon() {
    let rig = Rig::new().await;
    rig.pg.sql(TABLES).await;
    // A bound so long that nothing comes right by expiring.
    let config = Config::new()
        .table("people", "lookups = ['email']\nexclude = ['secret']")
        .table("sessions", "hash_key = true")
        .table("lines", "key = 'line:{invoice}:{line}'")
        .table("orders", "lists = ['customer']")
        .set("max_staleness", "5m");
    rig.configure(config.clone());
    let release = start_released(&rig).await;
    rig.pg.sql(ROWS).await;
    rig.settle().await;
    let token = rig.pg.one("select walcache.token()").await;
    let old = Readers::spawn(|arguments| released(&rig, arguments));
    old.until_all_hit(&rig).await;
    let versions =
        "select string_agg(name || version, ' ' order by name) from walcache.tables where name <> 'sessions'";
    let stored_versions = rig.pg.one(versions).await;

    release.terminate().await;
    let daemon = rig.start(config.clone()).await;
    let new = Readers::spawn(|arguments| rig.command(arguments));
    assert_eq!(rig.pg.one(versions).await, stored_versions);
    assert_eq!(daemon.metric("walcache_resets_total", &[]).await, 0.0);
    for readers in [&new, &old] {
        assert_eq!(readers.read(&rig).await[..UNCHANGED], [true; UNCHANGED]);
    }
    assert_eq!(rig.get(&["--after", &token, "people", "1"]).await.0, Source::Cache);
    new.until_all_hit(&rig).await;
    change_and_read(&rig, 1, [&old, &new]).await;
    assert_mentions(&run(released(&rig, &["status"]), "").await.success(), &["serving"]);

    daemon.terminate().await;
    let release = start_released(&rig).await;
    change_and_read(&rig, 2, [&old, &new]).await;

    release.terminate().await;
    let _daemon = rig.start(config).await;
    old.read(&rig).await;
    change_and_read(&rig, 3, [&old, &new]).await;
    new.until_all_hit(&rig).await;
}
