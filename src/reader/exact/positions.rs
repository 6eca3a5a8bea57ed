//! Takes tokens, on a connection of its own so that they never queue behind queries.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_postgres::types::Type;

use super::rule::{Position, TokenRule};
use crate::error::{Error, Result};
use crate::postgres::connect::Conninfo;
use crate::postgres::session::{Query, Session};
use crate::protocol::lsn::Lsn;
use crate::protocol::name::quote;
use crate::reader::batcher::{Batcher, Responder};
use crate::reader::route::Route;
use crate::reader::token::Token;

const TIMEOUT: Duration = Duration::from_secs(1);
/// After a failure, reads go to Postgres for this long without asking.
const PAUSE: Duration = Duration::from_millis(500);

pub(in crate::reader) struct Taken {
    pub token: Token,
    /// Where this process last changed the catalog. Only a probe that began beyond it has seen the change.
    pub own_ddl: Option<Lsn>,
    sent_at: Instant,
    ddl_count: u64,
}

pub(in crate::reader) struct Positions {
    shared: Arc<Shared>,
    batcher: Batcher<Asker>,
    /// A read has asked for a token since the last write.
    is_in_use: AtomicBool,
}

#[derive(Default)]
struct Shared {
    last: ArcSwapOption<Taken>,
    /// Cleared by a success, so that only the first failure of a series is logged.
    failed_at: ArcSwapOption<Instant>,
    write_count: AtomicU64,
    ddl_count: AtomicU64,
}

impl Positions {
    /// It connects when the first token is needed.
    pub fn start(conninfo: Conninfo, schema: &str) -> Self {
        let shared = Arc::new(Shared::default());
        let sql = format!(
            "SELECT CASE WHEN pg_catalog.pg_current_snapshot()::pg_catalog.text OPERATOR(pg_catalog.=) $1 THEN NULL \
             ELSE {}.position() END",
            quote(schema)
        );
        let rule = TokenRule::default();
        let asker = Asker {
            shared: shared.clone(),
            conninfo,
            sql,
            session: None,
            settled: None,
            rule,
            write_count: 0,
        };
        Self { shared, batcher: Batcher::start(asker, TIMEOUT), is_in_use: false.into() }
    }

    pub fn note_write(&self) {
        self.shared.write_count.fetch_add(1, SeqCst);
        // The next token must cover all WAL that is written by then. Even a read writes some, when it prunes a
        // page, and the stream would not reach that until Postgres next flushes.
        if self.is_in_use.swap(false, Relaxed) {
            self.batcher.ask_without_waiting(());
        }
    }

    pub fn note_ddl(&self) {
        self.note_write();
        self.shared.ddl_count.fetch_add(1, SeqCst);
    }

    /// Where this process last changed the catalog. The error is for a Postgres that does not say.
    pub async fn own_ddl(&self) -> Result<Option<Lsn>, Route> {
        let count = self.shared.ddl_count.load(SeqCst);
        match self.shared.last.load_full().filter(|last| last.ddl_count == count) {
            _ if count == 0 => Ok(None),
            Some(last) => Ok(last.own_ddl),
            None => Ok(self.take(Instant::now()).await.ok_or(Route::NoToken)?.own_ddl),
        }
    }

    /// The last token, if it was asked for after `moment`.
    pub fn at_hand(&self, moment: Instant) -> Option<Arc<Taken>> {
        let last = self.shared.last.load();
        let suits = |last: &&Arc<Taken>| {
            last.sent_at > moment && last.ddl_count == self.shared.ddl_count.load(SeqCst)
        };
        last.as_ref().filter(suits).cloned()
    }

    /// A token that was asked for after `moment`. `None` if Postgres gives none.
    pub async fn take(&self, moment: Instant) -> Option<Arc<Taken>> {
        if let Some(taken) = self.at_hand(moment) {
            return Some(taken);
        }
        if self.shared.failed_at.load().as_ref().is_some_and(|at| at.elapsed() < PAUSE) {
            return None;
        }
        self.is_in_use.store(true, Relaxed);
        self.batcher.ask(()).await.unwrap_or_else(|| {
            self.shared.fail(&Error::postgres(format!("no answer within {TIMEOUT:?}")));
            None
        })
    }
}

impl Shared {
    fn fail(&self, error: &Error) {
        if self.failed_at.swap(Some(Arc::new(Instant::now()))).is_none() {
            tracing::warn!("exact reads go to Postgres while it does not give its position: {error}");
        }
    }
}

struct Asker {
    shared: Arc<Shared>,
    conninfo: Conninfo,
    sql: String,
    session: Option<Session>,
    /// The session's last answer, if nothing can change it but a commit. Seeing that there was none costs far less.
    settled: Option<String>,
    rule: TokenRule,
    /// How many of the process's writes the tokens so far have covered.
    write_count: u64,
}

impl Responder for Asker {
    type Question = ();
    type Answer = Option<Arc<Taken>>;

    async fn answer(&mut self, questions: Vec<()>) -> Vec<Self::Answer> {
        let taken = self.take().await.inspect_err(|error| self.shared.fail(error)).ok().map(Arc::new);
        if taken.is_some() {
            self.shared.last.store(taken.clone());
            if self.shared.failed_at.load().is_some() {
                self.shared.failed_at.store(None);
            }
        }
        vec![taken; questions.len()]
    }
}

impl Asker {
    async fn take(&mut self) -> Result<Taken> {
        // In this order: a read that follows a write takes only a token whose `sent_at` follows that write's note.
        let sent_at = Instant::now();
        let ddl_count = self.shared.ddl_count.load(SeqCst);
        let write_count = self.shared.write_count.load(SeqCst);
        let text = self.ask().await?;
        let position = Position::parse(&text)
            .ok_or_else(|| Error::postgres("Postgres gave a position of a later format: upgrade walcache"))?;
        let token =
            Token::exact(position.marker, self.rule.token(&position, write_count != self.write_count));
        self.write_count = write_count;

        let last = self.shared.last.load();
        let own_ddl = if ddl_count == last.as_ref().map_or(0, |last| last.ddl_count) {
            last.as_ref().filter(|last| last.token.marker() == position.marker).and_then(|last| last.own_ddl)
        } else {
            Some(position.insert)
        };
        Ok(Taken { token, own_ddl, sent_at, ddl_count })
    }

    async fn ask(&mut self) -> Result<String> {
        // Postgres may have closed an idle connection, so a failure on an old one does not count.
        if let Some(session) = self.session.take()
            && let Ok(text) = self.ask_on(session).await
        {
            return Ok(text);
        }
        self.settled = None;
        self.ask_on(Session::new(self.conninfo.connect(&[]).boxed().await?, TIMEOUT)).await
    }

    async fn ask_on(&mut self, session: Session) -> Result<String> {
        let snapshot = self.settled.as_deref().and_then(Position::parse).map(|position| position.snapshot);
        let text: Option<String> = session.value(&self.sql, &[(&snapshot, Type::TEXT)]).await?;
        let text = text.or(self.settled.take()).unwrap_or_default();
        // Behind a pooler, Postgres can restart with no end to our connection.
        let is_settled =
            session.connection.direct && Position::parse(&text).is_some_and(|it| it.safe == it.insert);
        (self.settled, self.session) = (is_settled.then(|| text.clone()), Some(session));
        Ok(text)
    }
}
