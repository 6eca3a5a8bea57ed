//! Accepts clients, and waits for them when the proxy stops.

use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::login;
use super::shared::Shared;
use crate::error::{Error, Kind, Result};

const BACKLOG: i32 = 1024;
/// Sockets beyond `max_connections`, so that a full proxy can still cancel a query, or say that it is full.
const SPARE: usize = 256;
/// For cancelling what still runs at the end of a shutdown.
const LAST_PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn bind(address: SocketAddr) -> Result<std::net::TcpListener> {
    let bound = Socket::new(Domain::for_address(address), Type::STREAM, None).and_then(|socket| {
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    });
    bound.map_err(|error| {
        Error::new(
            Kind::Local,
            format!("cannot listen on {address}: {error}; choose another address with --proxy"),
        )
    })
}

pub(super) async fn serve(listener: TcpListener, shared: Rc<Shared>, stop: impl Future) {
    tracing::info!(listen = %shared.settings.listen, tls = shared.certificate.is_some(), "the proxy is serving");
    shared.metrics.set_ready(true);
    let (mut clients, mut stop) = (JoinSet::new(), pin!(stop));
    loop {
        tokio::select! {
            _ = &mut stop => break,
            Some(_) = clients.join_next() => {}
            accepted = listener.accept(), if clients.len() < shared.settings.max_connections + SPARE => match accepted {
                Ok((socket, address)) => drop(clients.spawn_local(serve_client(socket, address, shared.clone()))),
                Err(error) => {
                    tracing::warn!("cannot accept a client: {error}; each needs two file descriptors");
                    sleep(Duration::from_secs(1)).await;
                }
            },
        }
    }
    drop(listener);
    shared.metrics.set_ready(false);
    let _ = shared.stopping.set(());
    if !all_end_within(shared.settings.shutdown_timeout, &mut clients).await {
        tracing::warn!(connections = clients.len(), "closing connections that are still in a transaction");
        let _ = shared.overdue.set(());
        all_end_within(LAST_PATIENCE, &mut clients).await;
    }
}

async fn all_end_within(patience: Duration, clients: &mut JoinSet<()>) -> bool {
    timeout(patience, async { while clients.join_next().await.is_some() {} }).await.is_ok()
}

async fn serve_client(socket: TcpStream, address: SocketAddr, shared: Rc<Shared>) {
    if socket.set_nodelay(true).and_then(|()| SockRef::from(&socket).set_keepalive(true)).is_err() {
        return;
    }
    // In a box, so that an idle connection does not keep the memory that logging in took.
    let logging_in =
        Box::pin(timeout(shared.settings.login_timeout, login::log_in(socket, address, &shared)));
    let outcome = tokio::select! {
        outcome = logging_in => outcome,
        _ = shared.stopping.wait() => return,
    };
    match outcome {
        Ok(Some(logged_in)) => {
            shared.metrics.connections.inc();
            Connection::new(logged_in, &shared).run().await;
            shared.metrics.connections.dec();
        }
        Ok(None) => {}
        Err(_) => shared.metrics.count_login(login::Outcome::TimedOut),
    }
}
