//! Moves a session's bytes between its two sockets.
//!
//! A side is read only once what it last sent has been written on, so a slow reader holds up its peer and takes no memory.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep_until, timeout};

use super::cached_reads::CachedReads;
use super::cancel::Registration;
use super::link::Link;
use super::login::LoggedIn;
use super::session::{LONGEST_READ, Need, Session};
use super::shared::Shared;
use super::wire::message::fatal;

/// How long the start of a read waits for its other messages, which a driver may write one by one.
const REST_PATIENCE: Duration = Duration::from_millis(5);
/// For last bytes, once either side has closed.
const CLOSING_PATIENCE: Duration = Duration::from_secs(5);

/// The connection is over.
pub(super) struct Closed;

pub(super) struct Sockets<'a> {
    pub session: Session,
    pub registration: Registration<'a>,
    client: Link,
    server: Link,
    /// When the client stopped sending. It may still be reading.
    client_ended: Option<Instant>,
    /// Postgres takes no more, but may have an error to give.
    is_server_deaf: bool,
    pub last_sent: Instant,
}

pub(super) struct Connection<'a> {
    sockets: Sockets<'a>,
    reads: CachedReads<'a>,
    shared: &'a Shared,
    _permit: SemaphorePermit<'a>,
}

impl<'a> Connection<'a> {
    pub fn new(logged_in: LoggedIn<'a>, shared: &'a Shared) -> Self {
        let LoggedIn { client, server, session, endpoint, permit } = logged_in;
        let registration = shared.cancellable.registration(endpoint);
        let last_sent = Instant::now();
        let sockets = Sockets {
            session,
            registration,
            client,
            server,
            client_ended: None,
            is_server_deaf: false,
            last_sent,
        };
        Self { sockets, reads: CachedReads::new(shared), shared, _permit: permit }
    }

    pub async fn run(mut self) {
        let last = self.converse().await.unwrap_or_default();
        let Self { mut sockets, reads, .. } = self;
        // Others may be waiting for its miss.
        drop(reads);
        let _ = timeout(CLOSING_PATIENCE, sockets.client.close(&mut sockets.session.downstream, last)).await;
    }

    /// Gives the last message for the client.
    async fn converse(&mut self) -> Result<Bytes, Closed> {
        let Self { sockets, reads, shared, .. } = self;
        let mut stopped = std::pin::pin!(shared.stopping.wait());
        let mut rest_deadline = None;
        loop {
            let need = reads.advance(&mut sockets.session);
            sockets.registration.follow(&mut sockets.session);
            rest_deadline = matches!(need, Some(Need::Rest))
                .then(|| rest_deadline.unwrap_or_else(|| Instant::now() + REST_PATIENCE));
            let is_stopping = shared.stopping.initialized();
            match need {
                Some(Need::Read(read)) => reads.serve(sockets, read).await?,
                _ if is_stopping && (sockets.session.is_idle() || shared.overdue.initialized()) => {
                    return timeout(CLOSING_PATIENCE, sockets.stop(shared)).await.map_err(|_| Closed)?;
                }
                _ => {
                    let is_stuck = !sockets.session.upstream.unread().is_empty();
                    let deadline = rest_deadline
                        .or(sockets.client_ended.filter(|_| is_stuck).map(|at| at + CLOSING_PATIENCE));
                    tokio::select! {
                        biased;
                        moved = sockets.exchange() => moved?,
                        _ = &mut stopped, if !is_stopping => {}
                        _ = shared.overdue.wait(), if is_stopping => {}
                        () = until(deadline), if deadline.is_some() => match rest_deadline {
                            Some(_) => sockets.session.release(),
                            None => return Err(Closed),
                        },
                    }
                }
            }
        }
    }
}

const TERMINATE: Bytes = Bytes::from_static(b"X\0\0\0\x04");

/// Makes no timer until it is polled.
async fn until(deadline: Option<Instant>) {
    if let Some(deadline) = deadline {
        sleep_until(deadline).await;
    }
}

impl Sockets<'_> {
    /// Gives the last message for the client.
    async fn stop(&mut self, shared: &Shared) -> Result<Bytes, Closed> {
        if self.session.is_answered() {
            let _ = self.server.close(&mut self.session.upstream, TERMINATE).await;
        } else {
            // Postgres would notice the closed connection only after the statement, which may commit.
            self.registration.cancel(&shared.upstream).await;
        }
        let message = fatal("57P01", "terminating connection because the proxy is stopping");
        self.session.is_between_replies().then_some(message).ok_or(Closed)
    }

    /// Completes when the session may be able to go on.
    pub async fn exchange(&mut self) -> Result<(), Closed> {
        poll_fn(|cx| self.poll_exchange(cx)).await
    }

    fn poll_exchange(&mut self, cx: &mut Context) -> Poll<Result<(), Closed>> {
        let Session { upstream, downstream, .. } = &mut self.session;
        let mut has_moved = false;
        if !self.is_server_deaf && !self.server.has_written(upstream) {
            self.last_sent = Instant::now();
            self.is_server_deaf = matches!(self.server.poll_write(cx, upstream), Poll::Ready(Err(_)));
        }
        if !self.client.has_written(downstream) {
            let written = self.client.poll_write(cx, downstream).map_err(|_| Closed)?;
            // A read may have been waiting for this.
            has_moved |= written.is_ready() && !upstream.unread().is_empty();
        }
        if self.client.has_written(downstream) {
            has_moved |= self.server.poll_read(cx, downstream).map_err(|_| Closed)?.is_ready();
        }
        if !self.is_server_deaf && self.server.has_written(upstream) {
            if self.client_ended.is_some() && upstream.unread().is_empty() {
                self.is_server_deaf = self.server.poll_shutdown(cx).is_ready();
            } else if self.client_ended.is_none()
                && upstream.unread().len() < LONGEST_READ
                && let Poll::Ready(read) = self.client.poll_read(cx, upstream)
            {
                self.client_ended = read.is_err().then(Instant::now);
                has_moved = true;
            }
        }
        if has_moved { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}
