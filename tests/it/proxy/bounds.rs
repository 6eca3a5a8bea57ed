//! Bad input ends at most its own connection, and nothing that a client does takes memory without bound.

use std::time::Duration;

use super::*;

#[tokio::test]
async fn bad_input_gets_what_postgres_would_give() {
    let scene = Scene::with(&["--proxy-login-timeout", "2s"]).await;
    let openings: [&[u8]; 5] =
        [b"GET / HTTP/1.1\r\n\r\n", b"\x7f\xff\xff\xff\0\x03\0\0", b"\0\0\0\x01", b"\0\0\0\x20\0\x03", b""];
    for opening in openings {
        let mut wire = Wire::open(scene.proxy.port).await;
        wire.send(opening).await;
        assert_eq!(wire.next().await, None, "{opening:?}");
    }
    let deep = format!("select {}id{} from items", "(".repeat(20_000), ")".repeat(20_000));
    let long = format!("select length('{}') from items", "x".repeat(300_000));
    for messages in [
        b"Q\0\0\0\x01".to_vec(),
        b"Q\xff\xff\xff\xff".to_vec(),
        b"?\0\0\0\x04".to_vec(),
        message(b'S', b"junk"),
        message(b'Q', NAME.as_bytes()),
        message(b'Q', &all![NAME.as_bytes(), b"\0junk"]),
        all![message(b'B', b"\0"), SYNC],
        all![message(b'P', b"\0select 1\0\0"), call("", &[])],
        query(&deep),
        query(&long),
        all![parse("", &long, &[]), call("", &[])],
    ] {
        let (mut direct, mut through) = (Wire::connect(scene.rig.pg.port, "app").await, scene.wire().await);
        scene.until_hit(&mut through, &query(NAME)).await;
        assert_eq!(
            through.ask(&messages).await,
            direct.ask(&messages).await,
            "{:.80}",
            messages.escape_ascii().to_string()
        );
    }
}

#[tokio::test]
async fn a_full_proxy_says_so_and_still_cancels() {
    let scene = Scene::with(&["--proxy-max-connections", "1"]).await;
    let mut wire = scene.wire().await;
    let refusal = Wire::open(scene.proxy.port).await.ask(&startup(&["user", "app"])).await;
    assert_mentions(&format!("{refusal:?}"), &["53300", "max_connections"]);
    wire.send(&query("select pg_sleep(600)")).await;
    until_eq(1, || scene.rig.pg.number("select count(*) from pg_stat_activity where wait_event = 'PgSleep'"))
        .await;
    cancel(scene.proxy.port, &wire.key).await;
    assert_eq!(wire.replies(b"Z").await.value(), "57014");
    drop(wire);
    until_eq(0.0, || scene.proxy.process.metric("walcache_proxy_connections", &[])).await;
    assert_eq!(scene.wire().await.value(NAME).await, "n1");
}

#[tokio::test]
async fn neither_a_large_result_nor_a_client_that_does_not_read_takes_memory() {
    let scene = Scene::new().await;
    let (mut large, mut deaf) = (scene.wire().await, scene.wire().await);
    let repeated =
        |rows| query(&format!("select repeat(name, 50000) from items, generate_series(1, {rows})"));
    scene.until_hit(&mut large, &repeated(1)).await;
    scene.until_hit(&mut deaf, &repeated(1)).await;
    let before = scene.proxy.process.peak_memory_mib();

    // 90 MB each: of one result, and of hits.
    large.send(&repeated(100)).await;
    deaf.send(&repeated(1).repeat(100)).await;
    let blocked = "select count(*) > 0 from pg_stat_activity where wait_event = 'ClientWrite'";
    until("Postgres waits for the client", || scene.rig.pg.holds(blocked)).await;
    stays(Duration::from_millis(500), "others are served", || async {
        scene.wire().await.value(NAME).await == "n1"
    })
    .await;
    for wire in [&mut large, &mut deaf] {
        for _ in 0..900 {
            assert_eq!(wire.replies(b"D").await.0.last().unwrap().1.len(), 100_006);
        }
    }
    let grown = scene.proxy.process.peak_memory_mib() - before;
    assert!(grown < 20.0, "it grew by {grown} MiB");
}
