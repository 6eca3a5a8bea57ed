//! Seeded random conversations, held with Postgres and then with the proxy. Every reply must be the same bytes.

use fastrand::Rng;

use super::*;

/// Its columns name no table, since a temporary one has another OID each time.
const READ: &str = "select id + 0 as id, upper(name) as name, coalesce(at) as at from items where g = $1 order by 1 /* counted */";
const DATED: &str = "select count(*) from items where at < '01/02/2026'::date + 10 and g = $1 /* counted */";

/// What to send, and the types of reply that end each answer to wait for.
#[derive(Clone)]
struct Step(Vec<u8>, Vec<&'static [u8]>);

fn step(messages: Vec<u8>) -> Step {
    Step(messages, vec![b"Z"])
}

fn steps(count: usize, messages: Vec<u8>) -> Step {
    Step(messages, vec![b"Z"; count])
}

fn reads() -> Vec<Vec<Step>> {
    let (simple, unnamed, run) = (query(&READ.replace("$1", "1")), parse("", READ, &[]), execute("", 0));
    let begin = all![parse("", "begin", &[]), bind("", &[]), run];
    let mut reads = Vec::from(
        [
            simple.clone(),
            all![unnamed, call("", &["1"])],
            all![unnamed, call("", &["2"])],
            all![unnamed, describe(b'S', ""), bind("", &["1"]), run, FLUSH, SYNC],
            all![unnamed, bind_with("", "", &[b"1"], [0, 1]), run, SYNC],
            all![parse("", READ, &[21]), bind_with("", "", &[b"\0\x01"], [1, 0]), run, SYNC],
            all![unnamed, bind("", &["1"]), execute("", 1), SYNC],
            all![bind_with("", "s", &[b"\0\0\0\x01"], [1, 1]), run, close(b'P', ""), SYNC],
            call("s", &["1"]),
            call("dated", &["1"]),
            call("", &["1"]),
        ]
        .map(|messages| vec![step(messages)]),
    );
    reads.extend([
        vec![step(all![begin, unnamed, call("", &["1"])]), step(simple.clone()), step(query("commit"))],
        vec![steps(2, all![query("BEGIN"), call("s", &["1"])]), step(all![run, SYNC]), step(query("commit"))],
        vec![steps(3, all![simple, simple, call("s", &["2"])])],
    ]);
    reads
}

fn others() -> Vec<Vec<Step>> {
    let (unnamed, run) = (parse("", READ, &[]), execute("", 0));
    let (row, done) = (message(b'd', b"100\t1\n"), message(b'c', b""));
    let copy = all![parse("", "copy items (id, g) from stdin", &[]), bind("", &[]), run, SYNC];
    let single = [
        all![parse("s", READ, &[]), SYNC],
        all![close(b'S', "dated"), parse("dated", DATED, &[]), SYNC],
        all![close(b'S', "s"), parse("s", "select $1::int + 1", &[]), SYNC],
        all![close(b'S', ""), SYNC],
        all![describe(b'S', "s"), describe(b'S', ""), SYNC],
        all![parse("", "selec", &[]), call("", &[])],
        all![bind("absent", &[]), unnamed, call("", &["1"])],
        all![unnamed, bind("", &["x"]), run, call("", &["1"])],
        all![unnamed, call("", &[])],
        all![parse("", "begin", &[]), bind("", &["extra"]), run, unnamed, call("", &["1"])],
        all![
            parse("", "update items set name = name || '!' where id = 1", &[]),
            bind("", &[]),
            run,
            unnamed,
            call("", &["1"])
        ],
        all![unnamed, bind("", &["1"]), execute("", 1), execute("", 1), SYNC],
        all![query("copy items (id, g) from stdin"), row, done],
        all![query("copy items (id, g) from stdin"), message(b'f', b"no\0")],
        all![done, SYNC],
        message(b'Q', b"select '\xff'\0"),
    ];
    let sql = [
        "",
        "-- ping",
        "begin",
        "begin read only",
        "begin isolation level repeatable read",
        "commit",
        "commit",
        "commit",
        "rollback",
        "rollback",
        "savepoint a",
        "rollback to a",
        "select 1 / 0",
        "deallocate s",
        "update items set g = 3 - g where id = 4",
        "set timezone = 'Asia/Tokyo'",
        "set datestyle = 'SQL, DMY'",
        "set local extra_float_digits = 0",
        "select set_config('search_path', 'other', true)",
        "set search_path = other",
        "set role guest",
        "reset role",
        "reset all",
        "discard all",
        "discard plans",
        "set client_encoding = 'LATIN1'",
        "deallocate s; prepare s (int) as select $1",
        "select name from pg_prepared_statements order by 1",
        "copy (table items order by id) to stdout",
        "create temp table items as select 5 as id, 1 as g, 'temp' as name, null::date as at",
        "do $$ begin raise notice 'hello'; perform set_config('datestyle', 'German', false); end $$",
    ];
    let mut others: Vec<_> =
        single.into_iter().chain(sql.map(query)).map(|messages| vec![step(messages)]).collect();
    others.extend([
        vec![Step(all![unnamed, describe(b'S', ""), FLUSH], vec![b"TE"]), step(call("", &["1"]))],
        vec![
            Step(all![unnamed, bind_with("p", "", &[b"1"], [0, 0]), execute("p", 1), FLUSH], vec![b"sCE"]),
            step(all![execute("p", 0), SYNC]),
        ],
        vec![steps(2, all![query("discard all"), unnamed, call("", &["1"])])],
        // Postgres ignores the first Sync if the COPY begins, so only the end of a query shows where the replies end.
        vec![
            step(query("rollback")),
            step(query("reset role; reset search_path; discard temp; delete from items where id = 100")),
            Step(copy, vec![b"G"]),
            step(all![row, done, SYNC]),
        ],
    ]);
    others
}

fn conversation(random: &mut Rng) -> Vec<Step> {
    let (reads, others) = (reads(), others());
    let mut conversation = [others[0].clone(), others[1].clone()].concat();
    for _ in 0..30 {
        let scripts = if random.u8(..10) < 7 { &reads } else { &others };
        conversation.extend(random.choice(scripts).unwrap().clone());
    }
    conversation.push(step(query("rollback")));
    conversation
}

/// Also gives how many of the reads Postgres ran.
async fn hold(
    scene: &Scene,
    port: u16,
    conversations: &[Vec<Step>],
    random: &mut Rng,
) -> (Vec<Vec<Replies>>, usize) {
    scene.rig.pg.sql(ROWS).await;
    let mut wire = scene.wire().await;
    for (sql, values) in [(&*READ.replace("$1", "1"), &[][..]), (READ, &["1"]), (DATED, &["1"])] {
        scene.until_hit(&mut wire, &all![parse("", sql, &[]), call("", values)]).await;
    }
    let counted = || scene.rig.pg.log().matches("/* counted */").count();
    let (before, mut all) = (counted(), Vec::new());
    for conversation in conversations {
        let (mut wire, mut replies) = (Wire::connect(port, "app").await, Vec::new());
        for Step(messages, ends) in conversation {
            let (first, rest) =
                messages.split_at(if random.u8(..5) == 0 { random.usize(..messages.len()) } else { 0 });
            wire.send(first).await;
            wire.send(rest).await;
            let mut answer = Replies::default();
            for end in ends {
                answer.0.extend(wire.replies(end).await.0);
            }
            replies.push(answer);
        }
        all.push(replies);
    }
    (all, counted() - before)
}

/// `WALCACHE_SEED` tries others.
#[tokio::test]
async fn random_conversations_get_the_bytes_that_postgres_sends() {
    let seed = std::env::var("WALCACHE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (scene, mut random) = (Scene::new().await, Rng::with_seed(seed));
    scene
        .rig
        .pg
        .sql("alter role app set log_statement = 'all'; alter role app set log_min_error_statement = 'panic'")
        .await;
    let conversations: Vec<_> = (0..50).map(|_| conversation(&mut random)).collect();
    let (expected, direct) = hold(&scene, scene.rig.pg.port, &conversations, &mut random).await;
    let (actual, through) = hold(&scene, scene.proxy.port, &conversations, &mut random).await;
    for ((conversation, actual), expected) in conversations.iter().zip(actual).zip(expected) {
        let mut said = String::new();
        for ((step, actual), expected) in conversation.iter().zip(actual).zip(expected) {
            said += &format!("\n{}", step.0.escape_ascii());
            assert_eq!(actual, expected, "with seed {seed}, after:{said}");
        }
    }
    assert!(through * 10 < direct * 9, "{through} of {direct} reads reached Postgres");
}
