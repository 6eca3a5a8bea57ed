//! Passes cancel requests on. Clients get Postgres's own keys, so any proxy can pass on any client's request.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::link::Link;
use super::session::Session;
use super::upstream::Upstream;
use super::wire::message::CANCEL;
use super::wire::pipe::Pipe;
use crate::error::Result;
use crate::postgres::connect::{Endpoint, Transport};

/// Long enough for Postgres to begin a statement that has just been sent.
const PAUSE: Duration = Duration::from_millis(10);
/// The length and the code come before the key.
const KEY_START: usize = 8;

/// This proxy's sessions, by their keys.
#[derive(Default)]
pub(super) struct Cancellable(RefCell<HashMap<Vec<u8>, Rc<Target>>>);

struct Target {
    endpoint: Endpoint,
    is_delaying: Cell<bool>,
    hurry: Notify,
}

pub(super) struct Registration<'a> {
    all: &'a Cancellable,
    target: Rc<Target>,
    key: Vec<u8>,
}

impl Cancellable {
    pub fn registration(&self, endpoint: Endpoint) -> Registration<'_> {
        let target = Rc::new(Target { endpoint, is_delaying: Cell::new(false), hurry: Notify::new() });
        Registration { all: self, target, key: Vec::new() }
    }

    /// Returns once Postgres has acted, since that is what the client waits for.
    pub async fn cancel(&self, request: &[u8], upstream: &Upstream) -> io::Result<()> {
        let target = request.get(KEY_START..).and_then(|key| self.0.borrow().get(key).cloned());
        // Postgres ignores a request that comes before the statement.
        if let Some(target) = target.as_ref().filter(|target| target.is_delaying.get()) {
            while target.is_delaying.get() {
                target.hurry.notify_waiters();
                sleep(PAUSE).await;
            }
            sleep(PAUSE).await;
        }
        let opened = match target {
            Some(target) => upstream.open_at(target.endpoint.clone()).await,
            None => upstream.open().await,
        };
        send(request, opened).await
    }
}

async fn send(request: &[u8], opened: Result<(Endpoint, Transport)>) -> io::Result<()> {
    let mut server = Link::new(opened.map_err(io::Error::other)?.1.socket);
    server.send(request).await?;
    server.read(&mut Pipe::default()).await
}

impl Registration<'_> {
    /// Cancels this session's own statement.
    pub async fn cancel(&self, upstream: &Upstream) {
        let length = ((KEY_START + self.key.len()) as u32).to_be_bytes();
        let request = [&length[..], &CANCEL, &self.key].concat();
        let _ = send(&request, upstream.open_at(self.target.endpoint.clone()).await).await;
    }

    /// Whether the client's key names that backend. A pooler gives keys of its own.
    pub fn has_backend(&self, pid: &str) -> bool {
        pid.parse().is_ok_and(|pid: u32| self.key.starts_with(&pid.to_be_bytes()))
    }

    pub fn follow(&mut self, session: &mut Session) {
        self.target.is_delaying.set(session.is_delaying());
        if let Some(key) = session.take_cancel_key().filter(|_| self.key.is_empty()) {
            self.all.0.borrow_mut().insert(key.clone(), self.target.clone());
            self.key = key;
        }
    }

    /// Completes when a cancel request is waiting for the statement to be sent.
    pub async fn hurried(&self) {
        self.target.hurry.notified().await;
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.target.is_delaying.set(false);
        self.all.0.borrow_mut().remove(&self.key);
    }
}
