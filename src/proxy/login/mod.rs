//! From a new socket to Postgres's AuthenticationOk. Postgres decides who logs in.

mod authentication;
mod certificate;
mod startup;

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;

use tokio::net::TcpStream;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use self::authentication::{Exchange, Side};
pub(super) use self::certificate::Certificate;
use self::startup::{Opening, Startup};
use super::link::Link;
use super::session::Session;
use super::shared::Shared;
use super::wire::message::{error_field, fatal};
use crate::postgres::connect::Endpoint;

pub(super) struct LoggedIn<'a> {
    pub client: Link,
    pub server: Link,
    pub session: Session,
    pub endpoint: Endpoint,
    pub permit: SemaphorePermit<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Accepted,
    /// By Postgres.
    Refused,
    NoPassword,
    NoTls,
    Full,
    PostgresDown,
    TimedOut,
    Abandoned,
}

impl Outcome {
    pub const NAMES: [&str; 8] =
        ["accepted", "refused", "no_password", "no_tls", "full", "postgres_down", "timed_out", "abandoned"];
}

/// Why a login has ended, and what the client is still to be told.
struct Failure(Outcome, Option<(&'static str, String)>);

impl Failure {
    fn new(outcome: Outcome, sqlstate: &'static str, text: impl Into<String>) -> Self {
        Self(outcome, Some((sqlstate, text.into())))
    }

    /// The cause names hosts and files, which are not for someone who has not logged in.
    fn postgres_down(cause: impl Display) -> Self {
        tracing::warn!("the proxy cannot connect for a client: {cause}");
        Self::new(Outcome::PostgresDown, "08006", "the proxy cannot reach Postgres: see its log")
    }
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self(Outcome::Abandoned, None)
    }
}

/// `None` if the connection is over.
pub(super) async fn log_in(socket: TcpStream, address: SocketAddr, shared: &Shared) -> Option<LoggedIn<'_>> {
    // A health check connects and leaves, so what is not yet a login is not counted.
    let Opening { socket, is_encrypted, packet } =
        startup::open(socket, shared.certificate.as_ref()).await.ok()?;
    if startup::is_cancel(&packet) {
        let _ = shared.cancellable.cancel(&packet, &shared.upstream).await;
        return None;
    }
    let mut client = Side::new(socket, is_encrypted);
    let is_local = address.ip().to_canonical().is_loopback();
    match authenticate(&mut client, &packet, is_local, shared).await {
        Ok((server, endpoint, permit)) => {
            shared.metrics.count_login(Outcome::Accepted);
            // Another database could have a function of its own by the name of ours.
            let is_cached = Startup::read(&packet).is_plain_session_in(shared.upstream.database());
            let session = Session::new(client.received, server.received, is_cached);
            Some(LoggedIn { client: client.link, server: server.link, session, endpoint, permit })
        }
        Err(Failure(outcome, error)) => {
            shared.metrics.count_login(outcome);
            if let Some((sqlstate, text)) = error {
                tracing::debug!(client = %address, "a login has failed: {text}");
                let _ = client.link.send(&fatal(sqlstate, &text)).await;
            }
            None
        }
    }
}

async fn authenticate<'a>(
    client: &mut Side,
    packet: &[u8],
    is_local: bool,
    shared: &'a Shared,
) -> Result<(Side, Endpoint, SemaphorePermit<'a>), Failure> {
    if !client.is_encrypted && !is_local && !shared.settings.allow_plaintext {
        return Err(Failure::new(
            Outcome::NoTls,
            "28000",
            "the proxy requires TLS: connect with sslmode=require or stricter",
        ));
    }
    let permit = shared.sessions.try_acquire().map_err(|_| {
        let most = shared.settings.max_connections;
        Failure::new(
            Outcome::Full,
            "53300",
            format!("the proxy has its {most} clients already: close some, or raise its max_connections"),
        )
    })?;
    // Well within the whole login's time, so that the client can still be told why.
    let patience = shared.settings.login_timeout / 2;
    let silent = |_| Failure::postgres_down(format!("Postgres did not answer within {patience:?}"));
    let (mut server, endpoint) = timeout(patience, start(packet, shared)).await.map_err(silent)??;
    let was_challenged = Exchange { client, server: &mut server }.relay().await?;
    if !(was_challenged || (is_local && endpoint.is_loopback_tcp().await)) {
        let why = "Postgres asked for no password, so it was trusting the proxy and not this client: \
                   have pg_hba.conf ask for scram-sha-256 on the proxy's connections";
        return Err(Failure::new(Outcome::NoPassword, "28000", why));
    }
    Ok((server, endpoint, permit))
}

/// Sends the client's own startup packet. As in libpq, a refusal by pg_hba.conf may be tried again the other way.
async fn start(packet: &[u8], shared: &Shared) -> Result<(Side, Endpoint), Failure> {
    let (mut opened, mut may_retry) = (shared.upstream.open().await, true);
    loop {
        let (endpoint, transport) = opened.map_err(Failure::postgres_down)?;
        let mut server = Side::new(transport.socket, transport.encrypted);
        server.link.send(packet).await?;
        let (kind, body) = server.peek().await?;
        let is_refused = kind == b'E'
            && error_field(body, b'C') == Some(b"28000")
            && error_field(body, b'M').is_some_and(|text| text.windows(6).any(|word| word == b"pg_hba"));
        match shared.upstream.other_way(&endpoint).filter(|_| is_refused && may_retry) {
            Some(other) => (opened, may_retry) = (shared.upstream.open_at(other).await, false),
            None => return Ok((server, endpoint)),
        }
    }
}
