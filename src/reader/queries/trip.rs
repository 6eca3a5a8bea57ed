//! Asks Postgres for a list or a query, and stores the result if the read has a ticket.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::time::Instant;
use tokio_postgres::Row;

use crate::error::Result;
use crate::postgres::application::{Guard, Job};
use crate::postgres::session::Params;
use crate::reader::route::Route;
use crate::reader::servers::Servers;
use crate::reader::single_flight::Loaded;
use crate::reader::statements::{Session, Ticket};

const IN_FAILED_TRANSACTION: &str = "25P02";

pub(super) struct Trip {
    pub servers: Arc<Servers>,
    /// The answer that hits go by.
    pub session: Arc<ArcSwapOption<Session>>,
    pub is_harmless: bool,
    pub ticket: Option<(Ticket, Arc<Session>)>,
}

/// What Postgres answered.
pub(super) struct Ran {
    pub rows: Vec<Row>,
    asked_at: Instant,
    took: Duration,
    marks: Option<String>,
    may_store: bool,
}

impl Trip {
    /// For a statement other than the one that was looked up.
    pub fn without_ticket(&self) -> Self {
        Self {
            servers: self.servers.clone(),
            session: self.session.clone(),
            is_harmless: self.is_harmless,
            ticket: None,
        }
    }

    pub async fn run(&self, sql: &str, params: Params<'_>, guard: Guard) -> Result<Ran> {
        let (pool, asked_at) = (&self.servers.database.pool, Instant::now());
        let plain = Job { sql, params, guard, describe: None, read_set: None };
        if let Some((ticket, session)) = &self.ticket {
            let (question, epoch) = (session.question(), session.epoch().to_string());
            let read_set =
                ticket.read_set().map(|call| (&*call.sql, [&*call.scans, &call.inputs, &call.tables]));
            match pool.run(Job { describe: Some((question.sql(), &epoch)), read_set, ..plain }).await {
                // Through a pooler they share a transaction, and the cache's trouble must not be the caller's.
                Err(error) if error.has_code(IN_FAILED_TRANSACTION) => {}
                answer => {
                    let answer = answer?;
                    let own = question.answer(answer.description.as_deref());
                    let may_store = own.is_like(session);
                    if !may_store {
                        self.session.store(Some(Arc::new(own)));
                    }
                    return Ok(Ran {
                        rows: answer.rows,
                        asked_at,
                        took: answer.took,
                        marks: answer.marks,
                        may_store,
                    });
                }
            }
        }
        let answer = pool.run(plain).await?;
        Ok(Ran { rows: answer.rows, asked_at, took: answer.took, marks: None, may_store: false })
    }

    /// `json` is the result in `ran`.
    pub fn finish(self, ran: &Ran, json: Vec<u8>) -> Loaded {
        let mut route = Route::Miss;
        if let Some((ticket, _)) = self.ticket.filter(|_| ran.may_store) {
            if json.len() > ticket.max_size() {
                route = Route::TooLarge;
            }
            ticket.store(&json, ran.marks.as_deref(), ran.took);
        }
        Loaded { json: Some(json), route, asked_at: ran.asked_at }
    }
}
