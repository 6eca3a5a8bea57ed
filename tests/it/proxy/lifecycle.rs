//! Starting, stopping, and several proxies side by side.

use super::*;

#[tokio::test]
async fn a_new_proxy_starts_warm_from_anothers_entries() {
    let scene = Scene::new().await;
    scene.until_hit(&mut scene.wire().await, &query(NAME)).await;
    until("the entry is in Redis", || async { !scene.rig.redis.keys("walcache:~query:*").await.is_empty() })
        .await;
    let scene = Scene { proxy: scene.rig.proxy(&[]).await, ..scene };
    assert_eq!(scene.until_hit(&mut scene.wire().await, &query(NAME)).await.value(), "n1");
    assert_eq!((scene.proxy.reads("hit").await, scene.proxy.reads("cold").await), (1, 0));
}

#[tokio::test]
async fn sigterm_lets_transactions_end_but_not_for_ever() {
    let scene = Scene::with(&["--proxy-shutdown-timeout", "5s"]).await;
    let (mut idle, mut writing, mut stuck) = (scene.wire().await, scene.wire().await, scene.wire().await);
    writing.sql("begin; update items set name = 'kept'").await;
    stuck.send(&query("insert into items select 10 from pg_sleep(60)")).await;
    let sleeping =
        || scene.rig.pg.number("select count(*) from pg_stat_activity where wait_event = 'PgSleep'");
    until_eq(1, sleeping).await;
    scene.proxy.process.signal(Signal::SIGTERM);
    assert_eq!(idle.replies(b"Z").await.value(), "57P01");
    assert!(!scene.proxy.process.is_ready().await);
    assert!(tokio::net::TcpStream::connect(("127.0.0.1", scene.proxy.port)).await.is_err());
    writing.sql("commit").await;
    assert_eq!(writing.replies(b"Z").await.value(), "57P01");
    assert_eq!(scene.rig.pg.one(NAME).await, "kept");
    assert!(scene.proxy.process.exited().await.success());
    assert_eq!(stuck.replies(b"Z").await.value(), "57P01");
    until_eq(0, sleeping).await;
}

#[tokio::test]
async fn with_several_hosts_a_client_gets_none_that_is_not_known_to_be_the_primary() {
    let scene = Scene::new().await;
    let port = scene.rig.pg.port;
    let url = format!("postgres://nobody@127.0.0.1:{port},localhost:{port}/postgres");
    let proxy = scene.rig.proxy(&["--postgres", &url]).await;
    assert_eq!(Wire::open(proxy.port).await.ask(&startup(&["user", "app"])).await.value(), "08006");
    proxy.process.until_logged("cannot connect for a client").await;
}

#[tokio::test]
async fn the_log_says_why_nothing_is_cached() {
    let scene = Scene::new().await;
    let url = scene.rig.postgres_url.replace("postgres@", "nobody@");
    for (flags, cause) in
        [(["--postgres", &url], "\"nobody\" does not exist"), (["--name", "other"], "the schema other")]
    {
        let proxy = scene.rig.proxy(&flags).await;
        assert_eq!(Wire::connect(proxy.port, "app").await.value(NAME).await, "n1");
        proxy.process.until_logged(cause).await;
    }
}

#[tokio::test]
async fn a_client_is_told_when_postgres_does_not_answer_its_login() {
    let scene = Scene::new().await;
    let postgres = Proxy::to(scene.rig.pg.port).await;
    let url = scene.rig.pg.url_via(postgres.port) + "?sslmode=disable";
    let proxy = scene.rig.proxy(&["--postgres", &url, "--proxy-login-timeout", "4s"]).await;
    postgres.silence();
    assert_eq!(Wire::open(proxy.port).await.ask(&startup(&["user", "app"])).await.value(), "08006");
}

#[tokio::test]
async fn clients_outlive_the_daemon_and_redis_but_not_postgres() {
    let scene = Scene::new().await;
    let mut wire = scene.wire().await;
    scene.until_hit(&mut wire, &query(NAME)).await;
    scene.daemon.kill();
    scene.rig.pg.sql("update items set name = 'unseen'").await;
    assert_eq!(wire.value(NAME).await, "unseen");
    scene.rig.redis.kill();
    assert_eq!(wire.value(NAME).await, "unseen");

    scene.rig.pg.stop().await;
    assert_eq!(wire.replies(b"Z").await.value(), "57P01");
    let scene = Scene { proxy: scene.rig.proxy(&[]).await, ..scene };
    assert_eq!(Wire::open(scene.proxy.port).await.ask(&startup(&["user", "app"])).await.value(), "08006");
    scene.rig.pg.start().await;
    let mut wire = scene.wire().await;
    assert_eq!(wire.value(NAME).await, "unseen");
    scene.rig.redis.start().await;
    let _daemon = scene.rig.start(scene.rig.config()).await;
    scene.until_hit(&mut wire, &query(NAME)).await;
}

#[tokio::test]
async fn run_serves_as_a_proxy_with_settings_from_the_file_and_the_environment() {
    let (rig, port) = (Rig::new().await, Port::reserve().unwrap());
    let path = rig.configure(["t"]);
    let section = format!("[proxy]\nlisten = '{}'\nmax_connections = 5\n", port.address());
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap() + &section).unwrap();
    let mut command = rig.command(&["run", "--proxy"]);
    command.env("WALCACHE_PROXY_MAX_CONNECTIONS", "7");
    let both = Daemon::spawn(command, rig.folder.path());
    both.until_ready().await;
    assert_eq!(both.metric("walcache_proxy_max_connections", &[]).await, 7.0);
    let client = Session::connect(&rig.pg.url_via(port.number)).await.unwrap();
    until("a read hits", || async {
        assert_eq!(client.number("select count(*) from t").await, 0);
        both.metric("walcache_proxy_reads_total", &[("outcome", "local")]).await > 0.0
    })
    .await;

    rig.cli(&["proxy"]).await.failure(1, &["cannot listen", "--proxy"]);
    rig.cli(&["proxy", "--proxy", "6543"]).await.failure(2, &["not an address"]);
    rig.cli(&["proxy", "--proxy-tls-key", "key.pem"]).await.failure(2, &["tls_certificate"]);
    rig.cli(&["proxy", "--proxy-allow-stale", "1h"]).await.failure(2, &["above max_staleness"]);
    let mut through_itself = rig.command(&["proxy", "--postgres", &rig.pg.url_via(1), "--proxy"]);
    through_itself.env("WALCACHE_PROXY", "127.0.0.1:1");
    run(through_itself, "").await.failure(2, &["the proxy's own address, 127.0.0.1:1"]);
    assert!(both.terminate().await.success());
}

/// A variable that is misspelled would be ignored.
#[tokio::test]
async fn the_deployment_files_use_only_settings_that_exist() {
    let mut command = walcache();
    command.args(["proxy", "--help"]);
    let help = run(command, "").await.success();
    for text in [
        include_str!("../../../docker-compose.yml"),
        include_str!("../../../deploy/kubernetes/proxy.yaml"),
        include_str!("../../../deploy/kubernetes/proxy-sidecar.yaml"),
    ] {
        let words = text.split(|c: char| !c.is_ascii_uppercase() && c != '_');
        let variables: Vec<_> = words.filter(|word| word.starts_with("WALCACHE_PROXY")).collect();
        assert!(!variables.is_empty());
        variables.iter().for_each(|variable| assert_mentions(&help, &[&format!("{variable}=")]));
    }
}
