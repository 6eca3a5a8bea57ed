//! A daemon starts from each configuration in `deploy/` and the Compose file. Only hosts and passwords are changed.

use super::postgres_tls::rig_with_tls;
use super::redis_tls::with_tls;
use super::*;

const SAMPLE: &str = include_str!("../../../deploy/walcache.toml");

/// The rest of the line on which `start` stands.
fn after<'a>(text: &'a str, start: &str) -> &'a str {
    text.split_once(start).unwrap_or_else(|| panic!("no {start:?}")).1.lines().next().unwrap()
}

#[tokio::test]
async fn each_one_starts_a_daemon() {
    let (rig, authority) = rig_with_tls("host all all 127.0.0.1/32 trust\nhost all all ::1/128 trust").await;
    let (redis, tls) =
        with_tls(&authority, &["--user", "walcache", "on", ">PASSWORD", "~*", "&*", "+@all"]).await;
    rig.pg.sql("create role walcache superuser login").await;
    rig.pg.sql("create database shop").await;
    let shop =
        Session::connect(&format!("postgres://postgres@127.0.0.1:{}/shop", rig.pg.port)).await.unwrap();
    shop.sql(include_str!("../../../sql/shop.sql")).await;

    let folder = rig.folder.path();
    let here = |text: &str| {
        let postgres = format!("@localhost:{}/", rig.pg.port);
        let text = text.replace("@db/", &postgres).replace("@postgres/", &postgres);
        let text = text.replace("//cache", &format!("//localhost:{}", tls.number));
        text.replace("@cache", &format!("@localhost:{}", tls.number)).replace("redis://redis", &redis.url)
    };
    let write = |name: &str, text: &str| std::fs::write(folder.join(name), here(text)).unwrap();
    let starts = async |mut command: Command| {
        // The test's authority stands in for a public one.
        command.current_dir(folder).env("HOME", folder).env("SSL_CERT_FILE", &authority.root);
        let daemon = Daemon::spawn(command, folder);
        daemon.until_ready().await;
        assert!(daemon.terminate().await.success());
    };
    let run = || {
        let mut command = walcache();
        command.arg("run");
        command
    };

    let sample = SAMPLE.replace("# postgres =", "postgres =").replace("# redis =", "redis =");
    write("walcache.toml", &sample.replace("warm = true", ""));
    starts(run()).await;

    // Kubernetes, in which each entry of the Secret is a file that a variable names.
    write("walcache.toml", &SAMPLE.replace("warm = true", ""));
    let deployment = include_str!("../../../deploy/kubernetes/deployment.yaml");
    let mut pod = run();
    for server in ["postgres", "redis"] {
        write(
            server,
            after(include_str!("../../../deploy/kubernetes/secret.yaml"), &format!("\n  {server}: ")),
        );
        let variable = format!("WALCACHE_{}_FILE", server.to_uppercase());
        let path = after(deployment.split_once(&variable).unwrap().1, "value: ");
        pod.env(variable, path.replace("/run/secrets/walcache", "."));
    }
    starts(pod).await;

    let unit = include_str!("../../../deploy/walcache.service").replace("\\\n", "");
    let arguments = after(&unit, "ExecStart=/usr/local/bin/walcache");
    let mut service = walcache();
    service.args(
        arguments.replace("/etc/walcache", ".").replace("${CREDENTIALS_DIRECTORY}", ".").split_whitespace(),
    );
    starts(service).await;

    let mut container = run();
    for variable in ["WALCACHE_POSTGRES", "WALCACHE_REDIS"] {
        container.env(
            variable,
            here(after(include_str!("../../../docker-compose.yml"), &format!("{variable}: "))),
        );
    }
    starts(container).await;
}
