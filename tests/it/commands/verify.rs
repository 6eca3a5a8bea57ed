//! The `verify` command and the daemon's sampler.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use super::*;

fn reported_keys(output: &Output) -> Vec<&str> {
    let words = output.stdout.split_whitespace().map(|word| word.trim_end_matches(':'));
    let mut keys: Vec<_> = words.filter(|word| word.starts_with("walcache:")).collect();
    keys.sort();
    keys
}

#[tokio::test]
async fn it_finds_a_wrong_value_and_a_key_with_no_row_and_repairs_them() {
    let (rig, _daemon) = cached_rows(2500).await;
    rig.redis.run(&["DEL", "walcache:t:5"]).await;
    rig.cli(&["verify"]).await.success();

    plant_wrong_row(&rig, 2222).await;
    plant_wrong_row(&rig, 9999).await;
    let output = rig.cli(&["verify", "t"]).await.failure(1, &[]);
    assert_eq!(reported_keys(&output), ["walcache:t:2222", "walcache:t:9999"]);
    assert!(!all_text(&output).contains("planted"), "values are shown only on request");
    let output = rig.cli(&["verify", "t", "--values"]).await.failure(1, &[]);
    assert_mentions(&output.stdout, &["planted", "value 2222"]);

    rig.cli(&["verify", "t", "--repair"]).await.failure(1, &[]);
    rig.cli(&["verify", "t"]).await.success();
    assert_eq!(rig.raw("t:9999").await, None);
    assert_eq!(rig.get(&["t", "2222"]).await.1["v"], "value 2222");
    assert!(count_keys(&rig, "t").await >= 2499, "the repair removed sound rows");
}

#[tokio::test]
async fn it_compares_hashed_templated_and_narrowed_rows() {
    let rig = Rig::new().await;
    rig.pg.sql("create table pairs (a text, b int, secret text, primary key (a, b))").await;
    let config =
        Config::new().table("t", "hash_key = true").table("pairs", "key = 'p:{b}:{a}'\nexclude = ['secret']");
    let _daemon = rig.start(config).await;
    rig.pg.sql("insert into t values (1, 'a'); insert into pairs values ('x:*%', 1, 's')").await;
    rig.settle().await;
    rig.cli(&["verify"]).await.success();

    for pattern in ["walcache:t:*", "p:*"] {
        let key = rig.redis.keys(pattern).await.remove(0);
        rig.redis.run(&["SET", &key, "not even JSON", "KEEPTTL"]).await;
        assert_mentions(&rig.cli(&["verify"]).await.failure(1, &[]).stdout, &[&key]);
        assert_mentions(&rig.cli(&["verify", "--sample", "1"]).await.failure(1, &[]).stdout, &[&key]);
    }

    let without_row = format!("walcache:t:{}", "0".repeat(64));
    rig.redis.run(&["SET", &without_row, r#"{"v":"gone"}"#]).await;
    let output = rig.cli(&["verify", "t", "--repair"]).await.failure(1, &[]).stdout;
    assert_mentions(&output, &[&format!("{without_row} has no row"), "2 different"]);
    rig.cli(&["verify", "t"]).await.success();
}

#[tokio::test]
async fn the_daemon_samples_hashed_rows() {
    let rig = Rig::new().await;
    let daemon = rig.start(Config::new().table("t", "hash_key = true")).await;
    rig.pg.sql("insert into t values (1, 'a'); delete from tick").await;
    until_eq(1, || count_keys(&rig, "t")).await;
    rig.redis.run(&["SET", &rig.redis.keys("walcache:t:*").await[0], r#"{"v":"wrong"}"#]).await;
    until("the sample finds it", || async {
        // An idle database is sampled seldom.
        rig.pg.sql("select pg_current_xact_id()").await;
        daemon.metric("walcache_differences_total", &[("table", "t")]).await > 0.0
    })
    .await;
}

#[tokio::test]
async fn a_sample_stops_early() {
    let (rig, _daemon) = cached_rows(300).await;
    for id in 1..=300 {
        plant_wrong_row(&rig, id).await;
    }
    let output = rig.cli(&["verify", "t", "--sample", "10"]).await.failure(1, &[]);
    assert_eq!(reported_keys(&output).len(), 10);
}

#[tokio::test]
async fn rows_in_flight_are_never_reported() {
    let (rig, daemon) = cached_rows(100).await;
    let sampled = || daemon.metric("walcache_sampled_rows_total", &[("table", "t")]);
    let before = sampled().await;
    beside_writes(&rig, 100, async {
        for _ in 0..3 {
            rig.cli(&["verify", "t"]).await.success();
        }
        until("the daemon samples", || async { sampled().await > before }).await;
    })
    .await;
    assert_eq!(daemon.metric("walcache_differences_total", &[]).await, 0.0);
}

#[tokio::test]
async fn it_cannot_compare_while_the_stream_stands_still() {
    let (rig, daemon) = cached_rows(3).await;
    daemon.signal(Signal::SIGSTOP);
    rig.pg.sql("update t set v = 'not applied yet'").await;
    let output = rig.cli(&["verify", "t"]).await.failure(2, &["walcache status"]);
    assert_eq!(reported_keys(&output), [""; 0]);
}

#[tokio::test]
async fn the_daemon_samples_by_itself_and_counts_differences() {
    let (rig, daemon) = cached_rows(3).await;
    let count = async |name| daemon.metric(name, &[("table", "t")]).await;
    until("the daemon samples", || async { count("walcache_sampled_rows_total").await > 0.0 }).await;
    assert_eq!(count("walcache_differences_total").await, 0.0);

    plant_wrong_row(&rig, 2).await;
    until("the daemon finds it", || async { count("walcache_differences_total").await > 0.0 }).await;
    assert!(!daemon.log().contains("planted"));
}

#[tokio::test]
async fn an_interrupted_run_removes_its_marks() {
    let rig = Rig::new().await;
    let daemon = rig.start(Config::from(["t"]).set("max_staleness", "10m")).await;
    insert_rows(&rig, 3).await;
    rig.settle().await;
    daemon.signal(Signal::SIGSTOP);
    rig.pg.sql("update t set v = 'not applied yet'").await;
    let verify = Daemon::spawn(rig.command(&["verify", "t"]), rig.folder.path());
    let marks = || async { rig.redis.keys("walcache:~guard:*").await.len() };
    until_eq(3, marks).await;
    verify.signal(Signal::SIGINT);
    assert_eq!(verify.exited().await.code(), Some(2));
    assert_eq!(marks().await, 0);
}

#[tokio::test]
async fn the_progress_bar_moves_in_both_passes() {
    let (rig, _daemon) = cached_rows(100).await;
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut verify = rig.command(&["verify", "t", "--rate", "100"]);
    verify.env("TERM", "xterm").stdout(Stdio::null()).stderr(terminal.slave);
    let drawn = blocking(move || {
        let mut child = verify.spawn().unwrap();
        drop(verify);
        let mut drawn = Vec::new();
        // On Linux a terminal ends with an error.
        let _ = File::from(terminal.master).read_to_end(&mut drawn);
        assert!(child.wait().unwrap().success());
        String::from_utf8_lossy(&drawn).into_owned()
    });
    let drawn = in_time("verify ends", drawn).await;
    let frames: HashSet<_> =
        drawn.split('\r').map(str::trim).filter(|frame| frame.contains(" rows")).collect();
    let in_second_pass = frames.iter().filter(|frame| frame.contains("t in Redis")).count();
    assert!(in_second_pass > 2 && frames.len() - in_second_pass > 2, "{frames:?}");
}
