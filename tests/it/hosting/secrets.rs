//! URLs in files that change under a running daemon.

use super::*;

async fn rotate(rig: &Rig, password: &str) {
    rig.pg.sql(&format!("set password_encryption = md5; alter role app password '{password}'")).await;
    rig.redis
        .run(&["ACL", "SETUSER", "app", "on", "resetpass", &format!(">{password}"), "~*", "&*", "+@all"])
        .await;
    let write = |file: &str, url: String| std::fs::write(rig.folder.path().join(file), url + "\n").unwrap();
    write("postgres", rig.pg.url_as(&format!("app:{password}")));
    write("redis", format!("redis://app:{password}@127.0.0.1:{}", rig.redis.port));
}

/// Ends the daemon's connections, and waits until it streams again.
async fn reconnect(rig: &Rig) {
    rig.redis.run(&["CLIENT", "KILL", "USER", "app"]).await;
    rig.pg.sql("select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = 'app'").await;
    rig.settle().await;
}

#[tokio::test]
async fn each_connection_reads_the_files_again() {
    let rig = Rig::new().await;
    rig.pg.sql("create role app superuser login").await;
    rig.pg.write_file("pg_hba.conf", "host all postgres 127.0.0.1/32 trust\nhost all app all password\n");
    rig.pg.reload().await;
    rotate(&rig, "first-secret").await;
    let files = ["postgres", "redis"].map(|server| (server, rig.folder.path().join(server)));
    let config = files.iter().fold(Config::from(["t"]), |config, (server, file)| {
        config.set(server, Value::Null).set(&format!("{server}_file"), file.to_str())
    });
    let daemon = rig.start(config).await;

    // A file that is half written or gone leaves the first URL in use.
    std::fs::write(&files[0].1, "").unwrap();
    std::fs::remove_file(&files[1].1).unwrap();
    reconnect(&rig).await;

    rotate(&rig, "second-secret").await;
    reconnect(&rig).await;
    assert!(!daemon.log().contains("-secret"), "{}", daemon.log());
}

#[tokio::test]
async fn a_pipe_is_read_only_once() {
    let rig = Rig::new().await;
    let pipe = rig.folder.path().join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    rig.configure(Config::from(["t"]).set("postgres", Value::Null).set("postgres_file", pipe.to_str()));
    let url = rig.postgres_url.clone();
    std::thread::spawn(move || std::fs::write(pipe, url));
    rig.cli(&["check"]).await.success();
}
