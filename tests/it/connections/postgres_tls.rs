//! TLS to Postgres. Where pg_hba.conf says `hostssl`, working proves that both connections are encrypted.

use super::certificates::{Authority, Identity};
use super::*;

const ONLY_TLS: &str = "hostssl all app all scram-sha-256";
const ONLY_PLAIN: &str = "hostnossl all app all scram-sha-256";

/// A server whose certificate is for `localhost`.
pub(super) async fn rig_with_tls(rules: &str) -> (Rig, Authority) {
    let (rig, authority) = (Rig::new().await, Authority::named("Test root"));
    rig.pg.write_file("root.crt", std::fs::read(&authority.root).unwrap());
    rig.pg.sql("alter system set ssl_ca_file = 'root.crt'").await;
    rig.pg.sql("alter system set ssl = on").await;
    present(&rig, &authority.issue("server", &["localhost"])).await;
    admit_app(&rig.pg, rules).await;
    (rig, authority)
}

async fn present(rig: &Rig, identity: &Identity) {
    rig.pg.write_file("server.crt", std::fs::read(&identity.certificate).unwrap());
    rig.pg.write_file("server.key", std::fs::read(&identity.key).unwrap());
    rig.pg.reload().await;
}

fn route<'a>(rig: &'a Rig, name: &str, parameters: &str) -> Route<'a> {
    let port = rig.pg.port;
    Route::postgres(
        rig,
        &format!("postgres://app:{SECRET}@{name}:{port}/postgres?hostaddr=127.0.0.1&{parameters}"),
    )
}

#[tokio::test]
async fn the_weak_modes_do_what_the_server_demands() {
    let (rig, _authority) = rig_with_tls(ONLY_TLS).await;
    for mode in ["allow", "prefer", "require"] {
        route(&rig, "other.test", &format!("sslmode={mode}")).works().await;
    }
    route(&rig, "localhost", "sslmode=disable").is_refused(1, &["pg_hba.conf"]).await;

    admit_app(&rig.pg, ONLY_PLAIN).await;
    for mode in ["disable", "prefer"] {
        route(&rig, "localhost", &format!("sslmode={mode}")).works().await;
    }
    route(&rig, "localhost", "sslmode=require").is_refused(1, &["pg_hba.conf"]).await;
}

#[tokio::test]
async fn only_verify_full_checks_the_name() {
    let (rig, authority) = rig_with_tls(ONLY_TLS).await;
    let with = |name, mode| route(&rig, name, &format!("sslmode={mode}&sslrootcert={}", authority.root));
    with("localhost", "verify-full").works().await;
    with("other.test", "verify-ca").works().await;
    with("other.test", "verify-full").is_refused(1, &["other.test", "for another name"]).await;
}

#[tokio::test]
async fn an_untrusted_certificate_never_leads_to_a_weaker_connection() {
    let (rig, _authority) = rig_with_tls("host all app all scram-sha-256").await;
    let stranger = Authority::named("Another root");
    for mode in ["prefer", "require", "verify-ca", "verify-full"] {
        let parameters = format!("sslmode={mode}&sslrootcert={}", stranger.root);
        route(&rig, "other.test", &parameters).is_refused(1, &["not trusted", "sslrootcert"]).await;
    }
    let missing = format!("sslmode=require&sslrootcert={}.missing", stranger.root);
    route(&rig, "localhost", &missing).is_refused(2, &["cannot read the root certificate"]).await;
    route(&rig, "localhost", "sslmode=verify-ca").is_refused(2, &["no root certificate"]).await;
}

#[tokio::test]
async fn the_systems_roots_imply_verify_full() {
    let (rig, authority) = rig_with_tls(ONLY_TLS).await;
    let trusting = |name| route(&rig, name, "sslrootcert=system").env("SSL_CERT_FILE", &authority.root);
    trusting("localhost").works().await;
    trusting("other.test").is_refused(1, &["for another name"]).await;
    let stranger = Authority::named("Another root");
    trusting("localhost").env("SSL_CERT_FILE", &stranger.root).is_refused(1, &["not trusted"]).await;
}

#[tokio::test]
async fn a_self_signed_certificate_with_only_a_common_name_can_be_its_own_root() {
    let (rig, _authority) = rig_with_tls(ONLY_TLS).await;
    let own = Authority::named("localhost");
    present(&rig, &own.itself()).await;
    let parameters = format!("sslmode=verify-full&sslrootcert={}", own.root);
    route(&rig, "localhost", &parameters).works().await;
    route(&rig, "other.test", &parameters).is_refused(1, &["for another name"]).await;

    present(&rig, &Authority::named("localhost").itself()).await;
    route(&rig, "localhost", &parameters).is_refused(1, &["not trusted"]).await;
}

#[tokio::test]
async fn expired_and_revoked_certificates_are_refused() {
    let (rig, authority) = rig_with_tls(ONLY_TLS).await;
    let revoked = authority.issue("server", &["localhost"]);
    let parameters =
        format!("sslmode=verify-ca&sslrootcert={}&sslcrl={}", authority.root, authority.revoke(&revoked));
    route(&rig, "localhost", &parameters).works().await;
    for identity in [revoked, authority.issue_expired("localhost")] {
        present(&rig, &identity).await;
        route(&rig, "other.test", &parameters).is_refused(1, &["no longer or not yet valid"]).await;
    }
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let (rig, authority) = rig_with_tls("hostssl all app all cert").await;
    let with = |certificate: &Identity, key: &Identity| {
        route(&rig, "localhost", &format!("sslcert={}&sslkey={}", certificate.certificate, key.key))
    };
    let stranger = Authority::named("Another root");
    let (ours, foreign) = (authority.issue("app", &[]), stranger.issue("app", &[]));
    with(&ours, &ours).works().await;
    with(&foreign, &foreign).is_refused(1, &["client certificate", "sslcert"]).await;
    with(&ours, &foreign).is_refused(2, &["does not belong to"]).await;
    route(&rig, "localhost", "sslmode=require").is_refused(1, &["client certificate", "sslcert"]).await;
}

#[tokio::test]
async fn channel_binding_can_be_required() {
    let (rig, _authority) = rig_with_tls(ONLY_TLS).await;
    route(&rig, "localhost", "channel_binding=require").works().await;
    route(&rig, "localhost", "channel_binding=disable").works().await;
    admit_app(&rig.pg, "hostssl all app all password").await;
    route(&rig, "localhost", "channel_binding=require").is_refused(1, &["did not use channel binding"]).await;
}

#[tokio::test]
async fn the_protocol_version_and_negotiation_can_be_chosen() {
    let (rig, _authority) = rig_with_tls(ONLY_TLS).await;
    let direct = route(&rig, "localhost", "sslmode=require&sslnegotiation=direct");
    if rig.pg.major_version().await >= 17 {
        direct.works().await;
    } else {
        direct.cli(&["get", "t", "1"]).await.failure(1, &[&format!("localhost:{}", rig.pg.port)]);
    }
    rig.pg.set("ssl_max_protocol_version", "TLSv1.2").await;
    route(&rig, "localhost", "sslmode=require").works().await;
    let too_new = route(&rig, "localhost", "ssl_min_protocol_version=TLSv1.3");
    too_new.cli(&["get", "t", "1"]).await.failure(1, &["TLS handshake failed"]);
}
