//! The requests that Postgres has not finished, in order, so that each reply is matched to its own.

use std::collections::VecDeque;

/// More than Postgres can answer without flushing its 8 KiB of output, so a full queue always drains.
const MOST: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Client,
    /// Ours, among the client's. Its replies are dropped, but an error is the client's.
    Silent,
    /// Ours, in a batch of its own. Its replies are kept for us.
    Question,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Request {
    /// With the name of the client's statement.
    Parse(Option<Vec<u8>>),
    Bind,
    Describe,
    Close,
    /// A Close whose reply is waited for.
    Checkpoint,
    Execute {
        is_harmless: bool,
    },
    /// An Execute that gives a row if the reply that is being collected may be stored.
    Verify,
    /// A simple query, or a function call.
    Query {
        is_harmless: bool,
    },
    Sync,
    /// CopyDone or CopyFail, which has no reply of its own.
    CopyEnd,
}

#[derive(Default)]
pub(super) struct Pending {
    queue: VecDeque<(Owner, Request)>,
    of_client: usize,
    /// After an error in the extended protocol, Postgres ignores all up to a Sync, which has not been sent yet.
    is_skipping: bool,
    /// The first request is a `COPY FROM STDIN` under way.
    is_copying: bool,
    /// Replies can no longer be matched. Nothing more is queued, and nothing may be served.
    is_lost: bool,
    /// Statements whose Parse failed or was skipped.
    pub unparsed: Vec<Vec<u8>>,
}

impl Pending {
    pub fn push(&mut self, owner: Owner, request: Request) {
        self.is_skipping &= request != Request::Sync;
        if self.is_skipping || self.is_lost {
            return self.note_failure(request);
        }
        // Outside a COPY, Postgres ignores it.
        if request != Request::CopyEnd || !self.queue.is_empty() {
            self.of_client += usize::from(owner == Owner::Client);
            self.queue.push_back((owner, request));
        }
        if self.is_copying && self.is_full() {
            self.clear();
        }
    }

    pub fn is_full(&self) -> bool {
        self.queue.len() >= MOST
    }

    pub fn awaits_client_reply(&self) -> bool {
        self.of_client > 0 || self.is_skipping
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// For a request whose replies cannot be foreseen. Those before it are still matched.
    pub fn lose(&mut self) {
        self.is_lost = true;
    }

    fn clear(&mut self) {
        *self = Self { is_lost: true, ..Self::default() };
    }

    /// Whose the next reply is.
    pub fn owner(&self) -> Owner {
        self.queue.front().map_or(Owner::Client, |(owner, _)| *owner)
    }

    pub fn is_skipping(&self) -> bool {
        self.is_skipping
    }

    pub fn is_running_harmless(&self) -> bool {
        use Request::{Execute, Query};
        matches!(self.queue.front(), Some((_, Execute { is_harmless: true } | Query { is_harmless: true })))
    }

    /// The one that the next reply answers.
    pub fn running(&self) -> Option<&Request> {
        self.queue.front().map(|(_, request)| request)
    }

    /// Takes a reply of this type. It must not be one that can come at any time, such as a notice.
    pub fn note_reply(&mut self, kind: u8) {
        use Request::{Bind, Checkpoint, Close, Describe, Execute, Parse, Query, Sync, Verify};
        if self.is_copying && matches!(kind, b'C' | b'E') {
            self.end_copy(kind == b'C');
        }
        let Some((_, first)) = self.queue.front() else { return self.clear() };
        match (first, kind) {
            (Execute { .. } | Query { .. }, b'D' | b'd' | b'c' | b'H') | (Describe, b't') => {}
            (Verify, b'T' | b'D') | (Execute { .. }, b'T') => {}
            (Execute { .. } | Query { .. }, b'G') => self.is_copying = true,
            (Query { .. }, b'T' | b'C' | b'I' | b'V' | b'E') | (Sync, b'E') => {}
            (Parse(_), b'1')
            | (Bind, b'2')
            | (Verify, b'C')
            | (Close | Checkpoint, b'3')
            | (Describe, b'T' | b'n')
            | (Execute { .. }, b'C' | b'I' | b's')
            | (Query { .. } | Sync, b'Z') => {
                self.remove(0);
                while matches!(self.queue.front(), Some((_, Request::CopyEnd))) {
                    self.remove(0);
                }
            }
            (_, b'E') => self.skip_to_sync(),
            _ => self.clear(),
        }
    }

    fn skip_to_sync(&mut self) {
        while self.queue.front().is_some_and(|(_, request)| *request != Request::Sync) {
            if let Some(request) = self.remove(0) {
                self.note_failure(request);
            }
        }
        self.is_skipping = self.queue.is_empty();
    }

    /// Postgres ignores a Sync during a COPY. If the COPY fails, nothing shows whether it had got as far as that Sync.
    fn end_copy(&mut self, has_succeeded: bool) {
        self.is_copying = false;
        while matches!(self.queue.get(1), Some((_, Request::Sync))) {
            if !has_succeeded {
                return self.clear();
            }
            self.remove(1);
        }
        match self.queue.get(1) {
            Some((_, Request::CopyEnd)) => drop(self.remove(1)),
            None if !has_succeeded => {}
            _ => self.clear(),
        }
    }

    fn remove(&mut self, index: usize) -> Option<Request> {
        let (owner, request) = self.queue.remove(index)?;
        self.of_client -= usize::from(owner == Owner::Client);
        Some(request)
    }

    fn note_failure(&mut self, request: Request) {
        if let Request::Parse(Some(name)) = request {
            self.unparsed.push(name);
        }
    }
}
