//! TLS to Redis. Each server keeps a plain port too, for the test's own use.

use super::certificates::Authority;
use super::*;

/// A server whose certificate is for `localhost`, and its TLS port.
pub(super) async fn with_tls(authority: &Authority, arguments: &[&str]) -> (Redis, Port) {
    let (identity, port) = (authority.issue("server", &["localhost"]), Port::reserve().unwrap());
    let tls = [
        ["--tls-port", &port.number.to_string()],
        ["--tls-cert-file", &identity.certificate],
        ["--tls-key-file", &identity.key],
        ["--tls-ca-cert-file", &authority.root],
        ["--tls-auth-clients", "no"],
    ];
    (Redis::with(&[tls.as_flattened(), arguments].concat()).await, port)
}

async fn rig_with_tls(arguments: &[&str]) -> (Rig, Authority, Port) {
    let authority = Authority::named("Test root");
    let (pg, (redis, port)) = tokio::join!(Postgres::new(), with_tls(&authority, arguments));
    (Rig::on(pg, redis).await, authority, port)
}

#[tokio::test]
async fn the_certificate_is_checked_against_private_or_system_roots() {
    let (rig, Authority { root, .. }, port) = &rig_with_tls(&[]).await;
    let stranger = Authority::named("Another root");
    let route =
        |host: &str, query: &str| Route::redis(rig, &format!("rediss://{host}:{}?{query}", port.number));

    route("localhost", &format!("cacert={root}")).works().await;
    route("localhost", "").env("SSL_CERT_FILE", root).works().await;
    route("localhost", "")
        .env("SSL_CERT_FILE", &stranger.root)
        .is_refused(1, &["not trusted", "cacert", "verify=none"])
        .await;
    route("127.0.0.1", &format!("cacert={root}")).is_refused(1, &["for another name"]).await;

    route("127.0.0.1", &format!("cacert={root}&verify=ca")).works().await;
    route("127.0.0.1", &format!("cacert={}&verify=ca", stranger.root)).is_refused(1, &["not trusted"]).await;
    route("127.0.0.1", "verify=none").works().await;

    let plain = Route::redis(rig, &format!("redis://127.0.0.1:{}", port.number));
    plain.fails_check(&["rediss://"]).await;
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let (rig, authority, port) = rig_with_tls(&["--tls-auth-clients", "yes"]).await;
    let url = format!("rediss://localhost:{}?cacert={}", port.number, authority.root);
    let client = authority.issue("app", &[]);
    Route::redis(&rig, &format!("{url}&cert={}&key={}", client.certificate, client.key)).works().await;
    Route::redis(&rig, &url).is_refused(1, &["wants a client certificate", "`cert` and `key`"]).await;
}

#[tokio::test]
async fn a_cluster_node_that_is_announced_by_address_may_carry_the_seeds_name() {
    let cluster = ["--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-announce-ip", "127.0.0.1"];
    let (rig, authority, port) = rig_with_tls(&cluster).await;
    rig.redis.run(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await;
    Route::redis(&rig, &format!("rediss://localhost:{}?cacert={}", port.number, authority.root))
        .works()
        .await;
    assert!(rig.redis.exists(&Cluster::tagged("walcache:t:1")).await);
}

#[tokio::test]
async fn sentinels_can_have_tls_and_a_login_of_their_own() {
    let (rig, authority, port) = rig_with_tls(&[]).await;
    let (sentinel, sentinel_port) = with_tls(&authority, &["--tls-replication", "yes", "--sentinel"]).await;
    sentinel.run(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &port.number.to_string(), "1"]).await;
    let password = format!(">{SECRET}");
    sentinel.run(&["ACL", "SETUSER", "asker", "on", &password, "+sentinel|get-master-addr-by-name"]).await;
    sentinel.run(&["ACL", "SETUSER", "default", "off"]).await;

    let url =
        format!("rediss+sentinel://localhost:{}/main/2?cacert={}", sentinel_port.number, authority.root);
    Route::redis(&rig, &format!("{url}&sentinel_user=asker&sentinel_password={SECRET}")).works().await;
    Route::redis(&rig, &url).is_refused(1, &["sentinel_password"]).await;
}

#[tokio::test]
async fn wants_arrive_over_tls_and_behind_a_password() {
    let (rig, Authority { root, .. }, port) = &rig_with_tls(&[]).await;
    rig.pg.sql("insert into t values (7, 'wanted')").await;
    rig.redis.run(&["ACL", "SETUSER", "daemon", "on", ">pw", "+@all", "~*", "&*"]).await;
    let url = format!("rediss://daemon:pw@localhost:{}?cacert={root}", port.number);
    let _daemon = Route::redis(rig, &url).start().await;
    until("the wanted row is cached", || async {
        rig.redis.run(&["PUBLISH", "walcache:~want", r#"{"table": "t", "keys": [["7"]]}"#]).await;
        rig.raw("t:7").await.is_some()
    })
    .await;
    assert_mentions(
        &rig.redis.query::<String>(&["CLIENT", "LIST", "TYPE", "pubsub"]).await,
        &["user=daemon"],
    );
}
