//! Postgres decides who logs in. The client is psql, since libpq is the strictest about SCRAM and TLS.

use tokio::net::TcpSocket;

use super::*;
use crate::connections::certificates::{Authority, Identity};
use crate::connections::{SECRET, STORED_SECRET};

async fn rig_with(rules: &str) -> Rig {
    let rig = Rig::new().await;
    rig.pg.sql(&format!("create role app login password '{STORED_SECRET}'")).await;
    rig.pg.sql(&format!("set password_encryption = md5; create role old login password '{SECRET}'")).await;
    admit(&rig, rules).await;
    rig.configure(["t"]);
    rig
}

async fn admit(rig: &Rig, rules: &str) {
    rig.pg.write_file("pg_hba.conf", format!("host all postgres 127.0.0.1/32 trust\n{rules}\n"));
    rig.pg.reload().await;
}

async fn offer_tls(rig: &Rig, authority: &Authority) {
    let identity = authority.issue("server", &["localhost"]);
    rig.pg.write_file("server.crt", std::fs::read(identity.certificate).unwrap());
    rig.pg.write_file("server.key", std::fs::read(identity.key).unwrap());
    rig.pg.write_file("root.crt", std::fs::read(&authority.root).unwrap());
    rig.pg.sql("alter system set ssl_ca_file = 'root.crt'").await;
    rig.pg.set("ssl", "on").await;
}

fn tls_flags(identity: &Identity) -> [&str; 4] {
    ["--proxy-tls-certificate", &identity.certificate, "--proxy-tls-key", &identity.key]
}

/// Gives the role, and whether Postgres's side is encrypted.
async fn psql(rig: &Rig, proxy: &WireProxy, login: &str, parameters: &str) -> Output {
    let mut command = std::process::Command::new(rig.pg.command("psql").get_program());
    let url = format!("postgres://{login}@localhost:{}/postgres?hostaddr=127.0.0.1&{parameters}", proxy.port);
    command.args([
        "-XAtw",
        &url,
        "-c",
        "select current_user, ssl from pg_stat_ssl where pid = pg_backend_pid()",
    ]);
    run(command, "").await
}

#[tokio::test]
async fn passwords_are_checked_with_tls_on_either_side_or_both() {
    let (rig, authority) = (rig_with("host all all all md5").await, Authority::named("Test root"));
    let identity = authority.issue("proxy", &["localhost"]);
    let proxy = rig.proxy(&tls_flags(&identity)).await;
    let verified = format!("sslmode=verify-full&sslrootcert={}", authority.root);
    for upstream in ["f", "t"] {
        for (role, parameters) in
            ["app", "old"].iter().flat_map(|role| [(role, "sslmode=disable"), (role, &verified)])
        {
            let right = psql(&rig, &proxy, &format!("{role}:{SECRET}"), parameters).await;
            assert_eq!(right.success(), format!("{role}|{upstream}\n"));
            psql(&rig, &proxy, &format!("{role}:wrong"), parameters)
                .await
                .failure(2, &["password authentication failed"]);
        }
        offer_tls(&rig, &authority).await;
    }
    admit(&rig, "hostnossl all all all password").await;
    assert_eq!(psql(&rig, &proxy, &format!("app:{SECRET}"), &verified).await.success(), "app|f\n");

    let renewed = Authority::named("Next root");
    let next = renewed.issue("proxy", &["localhost"]);
    for (from, to) in [(&next.certificate, &identity.certificate), (&next.key, &identity.key)] {
        std::fs::copy(from, to).unwrap();
    }
    psql(
        &rig,
        &proxy,
        &format!("app:{SECRET}"),
        &format!("sslmode=verify-full&sslrootcert={}", renewed.root),
    )
    .await
    .success();
    assert!(!proxy.process.log().contains(SECRET));
}

#[tokio::test]
async fn the_daemons_own_credentials_log_no_client_in() {
    let (rig, authority) = (rig_with("host all all all md5").await, Authority::named("Test root"));
    offer_tls(&rig, &authority).await;
    admit(&rig, "hostssl all app all cert\nhost all all all md5").await;
    let ours = authority.issue("app", &[]);
    let url = format!(
        "{}?sslcert={}&sslkey={}",
        rig.pg.url_as(&format!("app:{SECRET}")),
        ours.certificate,
        ours.key
    );
    rig.configure(Config::from(["t"]).set("postgres", url + "&sslmode=require"));
    let proxy = rig.proxy(&[]).await;
    psql(&rig, &proxy, "app", "sslmode=disable").await.failure(2, &["requires a valid client certificate"]);
    psql(&rig, &proxy, "old", "sslmode=disable").await.failure(2, &["no password supplied"]);
}

#[tokio::test]
async fn trust_does_not_reach_through_a_unix_socket() {
    let rig = rig_with("local all all trust").await;
    let folder = rig.pg.data.to_str().unwrap();
    rig.pg.sql(&format!("alter system set unix_socket_directories = {}", literal(folder))).await;
    rig.pg.restart().await;
    rig.configure(
        Config::from(["t"]).set("postgres", format!("host={folder} port={} user=postgres", rig.pg.port)),
    );
    let proxy = rig.proxy(&[]).await;
    let mut wire = Wire::open(proxy.port).await;
    let replies = wire.ask(&all![startup(&["user", "postgres"]), query("create table made ()")]).await;
    assert_eq!((replies.0.len(), replies.value().as_str()), (1, "28000"));
    assert!(rig.pg.holds("select to_regclass('made') is null").await);
    assert_eq!(proxy.process.metric("walcache_proxy_logins_total", &[("outcome", "no_password")]).await, 1.0);
}

#[tokio::test]
async fn another_machine_needs_tls_and_a_password() {
    let (rig, authority) = (rig_with("host all app all md5").await, Authority::named("Test root"));
    rig.cli(&["proxy", "--proxy", "0.0.0.0:0"]).await.failure(2, &["needs TLS", "--proxy-allow-plaintext"]);
    let interfaces = nix::ifaddrs::getifaddrs().unwrap();
    let mut addresses = interfaces.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()));
    let own = addresses
        .find(|address| !address.is_loopback())
        .expect("this test needs an address other than loopback");
    // To loopback, from this machine's other address.
    let first_reply = async |proxy: &WireProxy, user| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((own, 0).into()).unwrap();
        let socket = socket.connect(([127, 0, 0, 1], proxy.port).into()).await.unwrap();
        let mut wire = Wire { socket: tokio::io::BufReader::new(socket), key: Vec::new() };
        wire.send(&startup(&["user", user, "database", "postgres"])).await;
        format!("{:?}", wire.replies(b"RE").await)
    };
    let identity = authority.issue("proxy", &["localhost"]);
    assert_mentions(&first_reply(&rig.proxy(&tls_flags(&identity)).await, "app").await, &["requires TLS"]);
    let plain = rig.proxy(&["--proxy-allow-plaintext"]).await;
    assert_mentions(&first_reply(&plain, "app").await, &["SCRAM-SHA-256"]);
    assert_mentions(&first_reply(&plain, "postgres").await, &["asked for no password"]);
}

#[tokio::test]
async fn clients_reach_the_primary_among_several_hosts() {
    let rig = Rig::new().await;
    let standby = rig.pg.standby().await;
    let url = format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres", standby.port, rig.pg.port);
    rig.configure(Config::from(["t"]).set("postgres", url));
    assert!(rig.proxy(&[]).await.connect().await.holds("select not pg_is_in_recovery()").await);
}
