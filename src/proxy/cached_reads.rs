//! Takes one connection's reads to the statement cache, and asks Postgres what the cache needs to know.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::connection::{Closed, Sockets};
use super::parameters::Arguments;
use super::session::{Answer, Collected, Context, Need, Origin, Read, Session, Standing};
use super::shared::Shared;
use crate::reader::statements::{self, Epoch, Freshness, Lookup, Pass, Route, SessionQuestion, Ticket};

/// A new catalog epoch may begin while the session is being asked about.
const MOST_QUESTIONS: usize = 2;
/// Postgres's timeouts do not run while a read waits here for another's miss.
const LONGEST_LOOKUP: Duration = Duration::from_secs(5);
/// Each failed question is an error in Postgres's log.
const AFTER_FAILURE: Duration = Duration::from_secs(10);
/// How long hits may leave Postgres in silence, with one of its idle timeouts set, and with none. A pooler may have its own.
const SILENCES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(5)];

/// More columns for the session's question. They have no operator and no bare name, which a client could replace.
const SETTINGS: &str = ", pg_catalog.current_setting('default_transaction_isolation'), \
    pg_catalog.current_setting('idle_session_timeout'), \
    pg_catalog.current_setting('idle_in_transaction_session_timeout'), pg_catalog.pg_backend_pid()";
/// A function can deallocate a statement and prepare another under its name, and no command tag shows it.
const HAS_SQL_PREPARED: &str = ", EXISTS (SELECT FROM pg_catalog.pg_prepared_statements WHERE from_sql)";

pub(super) struct CachedReads<'a> {
    shared: &'a Shared,
    described: Option<statements::Session>,
    /// Gives a row in a session like the one described. Only a pooler may give a transaction another.
    check: Option<Rc<str>>,
    /// The last epoch that the session was described in, and a number for it.
    epoch: (Option<Arc<Epoch>>, u64),
    /// A read that Postgres is answering, and when it was sent.
    running: Option<(Running, Instant)>,
    /// Whatever `allow_stale` says, a session reads its own writes.
    wrote_at: Option<Instant>,
    failed_at: Option<Instant>,
    longest_silence: Duration,
}

enum Running {
    /// With its read set.
    Miss(Ticket, Option<String>),
    Pass(Pass),
}

impl<'a> CachedReads<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        let longest_silence = SILENCES[0];
        Self {
            shared,
            described: None,
            check: None,
            epoch: (None, 0),
            running: None,
            wrote_at: None,
            failed_at: None,
            longest_silence,
        }
    }

    /// Lets the session go as far as it can.
    pub fn advance(&mut self, session: &mut Session) -> Option<Need> {
        let (cache, described) = (&self.shared.cache, self.described.as_ref());
        let need = session.advance(&|statement| described.is_some_and(|it| cache.is_planned(statement, it)));
        self.follow(session);
        need
    }

    /// Acts on what the session has seen. The client must not learn of a commit before this has run.
    fn follow(&mut self, session: &mut Session) {
        let (events, Shared { cache, metrics, .. }) = (std::mem::take(&mut session.events), self.shared);
        if events.wrote {
            cache.note_write();
            self.wrote_at = Some(Instant::now());
        }
        if events.defined {
            cache.note_ddl();
        }
        if events.set {
            self.described = None;
        } else if let (None, Some(described)) = (session.context(), &mut self.described) {
            described.doubt();
        }
        metrics.count_unheld(&events);
        let collected = session.take_collected();
        let has_ended = |running: &Running| matches!(running, Running::Pass(_)) && session.is_answered();
        let Some((running, sent)) =
            self.running.take_if(|(running, _)| collected.is_some() || has_ended(running))
        else {
            return;
        };
        match (running, collected) {
            (Running::Miss(ticket, marks), Some(Collected::Whole(reply))) => {
                ticket.store(&reply, marks.as_deref(), sent.elapsed());
            }
            (Running::Miss(ticket, _), Some(Collected::TooLarge)) => ticket.too_large(sent.elapsed()),
            (Running::Miss(..), _) => {}
            (Running::Pass(pass), _) => pass.finish(sent.elapsed()),
        }
    }

    pub async fn serve(&mut self, sockets: &mut Sockets<'_>, read: Read) -> Result<(), Closed> {
        let arrived = Instant::now();
        let mut questions = 0;
        let found = loop {
            match self.look_up(sockets, &read, arrived).await {
                Ok(Lookup::NeedSession(question)) if questions < MOST_QUESTIONS => {
                    questions += 1;
                    Box::pin(self.describe(sockets, &question)).await?;
                }
                found => break found,
            }
        };
        let is_usable = matches!(found, Ok(Lookup::Hit(_) | Lookup::Miss(_)))
            && self.is_as_parsed(sockets, &read).await?;
        let route = match found {
            Ok(Lookup::Hit(hit)) if is_usable => {
                sockets.session.hit(read, hit.result);
                if arrived > sockets.last_sent + self.longest_silence {
                    sockets.session.keep_alive();
                }
                hit.route
            }
            Ok(Lookup::Miss(ticket)) if is_usable => Box::pin(self.miss(sockets, read, ticket)).await?,
            Ok(Lookup::Pass(pass)) => {
                let route = pass.route;
                if route == Route::Transaction {
                    sockets.session.leave_transaction_uncached();
                }
                sockets.session.pass(read, pass.is_planned);
                self.running = Some((Running::Pass(pass), Instant::now()));
                route
            }
            other => {
                sockets.session.pass(read, false);
                other.err().unwrap_or(Route::Session)
            }
        };
        self.shared.metrics.count_read(route);
        Ok(())
    }

    async fn look_up(&self, sockets: &Sockets<'_>, read: &Read, arrived: Instant) -> Result<Lookup, Route> {
        let is_known = sockets.session.still_knows(read) && !self.has_just_failed(arrived);
        let statement = read.prepared.statement().filter(|_| is_known).ok_or(Route::Session)?;
        let oldest = arrived.checked_sub(self.shared.settings.allow_stale).unwrap_or(arrived);
        let arguments = Arguments::new(read.arguments(), &read.prepared.declared, read.prepared.types.get());
        let lookup = self.shared.cache.lookup(statements::Read {
            statement,
            session: self.described.as_ref(),
            key: &read.key,
            parameters: &arguments,
            arrived,
            freshness: Freshness::Exact {
                asked_after: self.wrote_at.map_or(oldest, |at| at.max(oldest)),
                token: None,
            },
            may_join: !sockets.session.is_in_transaction(),
        });
        tokio::select! {
            biased;
            found = lookup => Ok(found),
            // In a block, so that a hit makes no timer.
            _ = async { timeout(LONGEST_LOOKUP, sockets.registration.hurried()).await } => Err(Route::Token),
        }
    }

    fn has_just_failed(&self, now: Instant) -> bool {
        self.failed_at.is_some_and(|at| now < at + AFTER_FAILURE)
    }

    async fn describe(
        &mut self,
        sockets: &mut Sockets<'_>,
        question: &SessionQuestion,
    ) -> Result<(), Closed> {
        let has_named = sockets.session.has_named_statements();
        sockets
            .session
            .ask(&[question.sql(), SETTINGS, if has_named { HAS_SQL_PREPARED } else { "" }].concat(), &[]);
        let answer = self.answer(sockets).await?;
        self.shared.metrics.session_questions.inc();
        let row = answer.as_ref().and_then(Answer::row).unwrap_or_default();
        let [Some(json), level, idle, idle_in_transaction, Some(pid), ref has_sql_prepared @ ..] = row[..]
        else {
            (self.described, self.failed_at) = (None, Some(Instant::now()));
            return Ok(());
        };
        if has_sql_prepared != [Some("f")] {
            sockets.session.forget_named_statements();
        }
        self.longest_silence = SILENCES[usize::from([idle, idle_in_transaction] == [Some("0"); 2])];
        self.check = (!sockets.registration.has_backend(pid)).then(|| {
            let (answer, same) =
                (format!("pg_catalog.convert_to(({}), 'UTF8')", question.sql()), hex::encode(json));
            format!("SELECT WHERE {answer} OPERATOR(pg_catalog.=) pg_catalog.decode('{same}', 'hex')").into()
        });
        let described = self.described.insert(question.answer(Some(json)));
        if self.epoch.0.as_ref() != Some(described.epoch()) {
            self.epoch = (Some(described.epoch().clone()), self.epoch.1 + 1);
        }
        sockets.session.set_context(
            Context { digest: described.digest().into(), epoch: self.epoch.1 },
            level == Some("read committed"),
        );
        Ok(())
    }

    /// Whether a statement that was prepared earlier still means what its text would mean now.
    async fn is_as_parsed(&mut self, sockets: &mut Sockets<'_>, read: &Read) -> Result<bool, Closed> {
        let (Origin::Earlier(name), prepared) = (&read.origin, &read.prepared) else { return Ok(true) };
        let Some(context) = sockets.session.context().cloned() else { return Ok(false) };
        let types = match prepared.standing(&context) {
            Standing::Current => return Ok(true),
            Standing::Unverified => match Box::pin(self.compare(sockets, name, read)).await? {
                Some(answer) => answer.agreed_types(),
                None => return Ok(false),
            },
            Standing::Outdated => None,
        };
        match types {
            Some(types) => prepared.verify(&context, types),
            None => sockets.session.forget(name),
        }
        Ok(sockets.session.still_knows(read) && sockets.session.context().is_some())
    }

    async fn compare(
        &mut self,
        sockets: &mut Sockets<'_>,
        name: &[u8],
        read: &Read,
    ) -> Result<Option<Answer>, Closed> {
        sockets.session.compare(name, &read.prepared.source);
        self.answer(sockets).await
    }

    async fn miss(&mut self, sockets: &mut Sockets<'_>, read: Read, ticket: Ticket) -> Result<Route, Closed> {
        let arguments = Arguments::new(read.arguments(), &read.prepared.declared, None);
        if arguments.declares_a_name() {
            sockets.session.pass(read, true);
            return Ok(Route::Volatile);
        }
        // The next read set can then be taken with these values as text.
        if let Origin::Earlier(name) = &read.origin
            && read.prepared.types.get().is_none()
            && arguments.has_untyped_binary()
            && let Some(answer) = self.compare(sockets, name, &read).await?
        {
            let _ = read.prepared.types.set(answer.agreed_types().unwrap_or_default());
        }
        let mut marks = None;
        if let Some(call) = ticket.read_set() {
            sockets.session.ask(&call.sql, &[&call.scans, &call.inputs, &call.tables]);
            let answer = self.answer(sockets).await?;
            marks = answer.as_ref().and_then(|answer| Some(answer.row()?.pop()??.to_owned()));
        }
        let route = ticket.route();
        // A reload of Postgres's configuration may have been reported meanwhile.
        if sockets.session.context().is_some() {
            sockets.session.collect(read, ticket.max_size(), self.check.clone());
            self.running = Some((Running::Miss(ticket, marks), Instant::now()));
        } else {
            sockets.session.pass(read, false);
        }
        Ok(route)
    }

    /// `None` if the question has failed.
    async fn answer(&mut self, sockets: &mut Sockets<'_>) -> Result<Option<Answer>, Closed> {
        loop {
            sockets.exchange().await?;
            sockets.session.take_replies();
            self.follow(&mut sockets.session);
            if let Some(answer) = sockets.session.take_answer() {
                return Ok(answer);
            }
        }
    }
}
