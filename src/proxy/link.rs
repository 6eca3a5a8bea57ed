//! A socket that a [`Pipe`] is read from or written to.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::wire::pipe::Pipe;
use crate::net::Socket;

pub(super) struct Link {
    socket: Box<dyn Socket>,
    /// TLS may hold what has been written.
    needs_flush: bool,
}

impl Link {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, needs_flush: false }
    }

    /// The end of the stream is an error.
    pub fn poll_read(&mut self, cx: &mut Context, pipe: &mut Pipe) -> Poll<io::Result<()>> {
        let outcome = pin!(self.socket.read_buf(pipe.room())).poll(cx);
        pipe.note_read();
        outcome.map(|count| if count? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
    }

    pub fn has_written(&self, pipe: &Pipe) -> bool {
        pipe.is_written() && !self.needs_flush
    }

    pub fn poll_write(&mut self, cx: &mut Context, pipe: &mut Pipe) -> Poll<io::Result<()>> {
        while !pipe.is_written() {
            let (mut slices, socket) = ([IoSlice::new(&[]); 8], Pin::new(&mut self.socket));
            let written = match pipe.to_write(&mut slices) {
                1 => ready!(socket.poll_write(cx, &slices[0]))?,
                count => ready!(socket.poll_write_vectored(cx, &slices[..count]))?,
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            pipe.note_written(written);
            self.needs_flush = true;
        }
        ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
        self.needs_flush = false;
        Poll::Ready(Ok(()))
    }

    pub fn poll_shutdown(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }

    pub async fn read(&mut self, pipe: &mut Pipe) -> io::Result<()> {
        poll_fn(|cx| self.poll_read(cx, pipe)).await
    }

    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.write_all(bytes).await?;
        self.socket.flush().await
    }

    /// Sends what is left in `pipe`, and then `last`.
    pub async fn close(&mut self, pipe: &mut Pipe, last: Bytes) -> io::Result<()> {
        pipe.insert(last);
        poll_fn(|cx| self.poll_write(cx, pipe)).await?;
        self.socket.shutdown().await
    }
}
