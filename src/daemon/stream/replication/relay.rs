//! Reads the replication socket on a thread of its own.
//!
//! Postgres sends each row by itself. In a backlog, a reader that wakes for every one doubles the sender's
//! work, and one that stops reading while it writes to Redis soon blocks the sender. So there this thread
//! sleeps between reads, out of reach of the socket's wake-ups, and never waits for anything but room.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::net::Socket;

const CAPACITY: usize = 1 << 20;
/// A read of this much shows that Postgres is not waiting for us.
const LARGE_READ: usize = 256 << 10;
const TCP_PAUSE: Duration = Duration::from_millis(10);
/// A Unix socket holds only a few hundred messages.
const UNIX_PAUSE: Duration = Duration::from_micros(300);

/// The thread ends when this is dropped.
pub(super) struct Relay {
    pub pipe: DuplexStream,
    shared: Arc<Shared>,
    _alive: oneshot::Sender<()>,
}

#[derive(Default)]
struct Shared {
    in_backlog: AtomicBool,
    failure: OnceLock<String>,
}

impl Relay {
    /// A socket belongs to the runtime that opens it, so `open` runs on the new thread.
    pub async fn start(
        open: impl Future<Output = Result<Box<dyn Socket>>> + Send + 'static,
        is_tcp: bool,
    ) -> Result<Self> {
        let ((pipe, far_end), shared) = (tokio::io::duplex(CAPACITY), Arc::new(Shared::default()));
        let ((opened, outcome), (alive, dropped)) = (oneshot::channel(), oneshot::channel());
        let relay = Self { pipe, shared: shared.clone(), _alive: alive };
        let work = async move {
            let socket = match open.await {
                Ok(socket) => socket,
                Err(error) => return drop(opened.send(Err(error))),
            };
            let _ = opened.send(Ok(()));
            let (from_postgres, mut to_postgres) = tokio::io::split(socket);
            let (mut from_leader, mut to_leader) = tokio::io::split(far_end);
            let pause = if is_tcp { TCP_PAUSE } else { UNIX_PAUSE };
            // A failed write shows as a failed read too, after whatever Postgres said last.
            let send =
                tokio::io::copy(&mut from_leader, &mut to_postgres).then(|_| std::future::pending::<()>());
            tokio::select! {
                ended = forward(from_postgres, &mut to_leader, &shared.in_backlog, pause) => if let Err(error) = ended {
                    let _ = shared.failure.set(error.to_string());
                },
                () = send => {}
            }
        };
        std::thread::Builder::new().name("replication".into()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(futures_util::future::select(Box::pin(work), dropped));
            io::Result::Ok(())
        })?;
        outcome.await.map_err(|_| Error::postgres("cannot start the replication thread"))?.map(|()| relay)
    }

    pub fn set_backlog(&self, in_backlog: bool) {
        self.shared.in_backlog.store(in_backlog, Relaxed);
    }

    /// Why the pipe has ended.
    pub fn failure(&self) -> &str {
        self.shared.failure.get().map_or("Postgres closed it", String::as_str)
    }
}

async fn forward(
    mut postgres: impl AsyncRead + Unpin,
    leader: &mut (impl AsyncWrite + Unpin),
    in_backlog: &AtomicBool,
    pause: Duration,
) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(CAPACITY / 2);
    while postgres.read_buf(&mut bytes).await? > 0 {
        // TLS hands over a record at a time. An error here will show again at the next wait.
        while bytes.len() < bytes.capacity()
            && matches!(postgres.read_buf(&mut bytes).now_or_never(), Some(Ok(1..)))
        {}
        leader.write_all(&bytes).await?;
        if bytes.len() < LARGE_READ && in_backlog.load(Relaxed) {
            std::thread::sleep(pause);
        }
        bytes.clear();
    }
    Ok(())
}
