//! Runs an application's statement on the pool, under its role's own `search_path` and policies.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join3};
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::pool::{Pool, Pooled, User};
use super::session::Params;
use crate::error::{Error, Result};
use crate::lock;

/// What keeps the statement from leaving anything behind. Every session is read-only besides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guard {
    /// It is known to depend on rows alone, and to change no setting.
    None,
    RolledBack,
    /// A read-only transaction refuses a locking clause, but only as the statement starts. So a cursor is opened
    /// before the transaction turns read-only, and any write still fails.
    MayLockRows,
}

/// Sent in one round trip, with the statement last.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub sql: &'a str,
    pub params: Params<'a>,
    pub guard: Guard,
    /// The query that describes the session, and the epoch for which a connection may remember its answer.
    pub describe: Option<(&'a str, &'a str)>,
    pub read_set: Option<(&'a str, [&'a str; 3])>,
}

pub(crate) struct Answer {
    pub rows: Vec<Row>,
    pub description: Option<Arc<str>>,
    pub marks: Option<String>,
    /// Without the wait for a connection.
    pub took: Duration,
}

impl Pool {
    pub(crate) async fn describe(&self, sql: &str, epoch: &str) -> Result<Arc<str>> {
        self.with_session(User::Application, |pooled| async move {
            // A failure may have passed, and a marker may have come.
            *lock(&pooled.description) = None;
            self.within(&pooled, Guard::None, description(&pooled, sql, epoch)).await
        })
        .await
    }

    pub(crate) async fn run(&self, job: Job<'_>) -> Result<Answer> {
        self.with_session(User::Application, |pooled| async move {
            let began = Instant::now();
            let describing = job.describe.map(|(sql, epoch)| description(&pooled, sql, epoch));
            let reading_set = job.read_set.map(|(sql, arguments)| {
                let pooled = &pooled;
                async move { text(pooled, sql, &arguments.each_ref().map(|it| (it as _, Type::TEXT))).await }
            });
            let work = async {
                let (description, marks, rows) = join3(
                    OptionFuture::from(describing),
                    OptionFuture::from(reading_set),
                    rows(&pooled, job),
                )
                .await;
                let (description, marks) = (description.and_then(Result::ok), marks.and_then(Result::ok));
                Ok(Answer { rows: rows?, description, marks, took: began.elapsed() })
            };
            self.within(&pooled, job.guard, work).await
        })
        .await
    }

    /// Each future sends its message when it is first polled, so they go out in order and together.
    async fn within<T>(
        &self,
        pooled: &Pooled,
        guard: Guard,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut begin = match (pooled.connection.direct, guard) {
            (true, Guard::None) => return work.await,
            (true, _) => "BEGIN".to_owned(),
            (false, _) => format!("{}; {}", self.begin, User::Application.settings("SET LOCAL")),
        };
        if guard == Guard::MayLockRows {
            begin += "; SET TRANSACTION READ WRITE";
        }
        let (begun, answer, ended) = join3(pooled.execute(&begin), work, pooled.execute("ROLLBACK")).await;
        begun.and(ended).and(answer)
    }
}

async fn rows(pooled: &Pooled, job: Job<'_>) -> Result<Vec<Row>> {
    if job.guard != Guard::MayLockRows {
        return pooled.query_unnamed(job.sql, job.params).await;
    }
    let (declared, restricted, rows) = join3(
        pooled.query_unnamed(&format!("DECLARE query NO SCROLL CURSOR FOR {}", job.sql), job.params),
        pooled.execute("SET TRANSACTION READ ONLY"),
        pooled.query_unnamed("FETCH ALL FROM query", &[]),
    )
    .await;
    declared.and(restricted).and(rows)
}

async fn description(pooled: &Pooled, sql: &str, epoch: &str) -> Result<Arc<str>> {
    let known = lock(&pooled.description).clone();
    if let Some((_, description)) = known.filter(|(under, _)| **under == *epoch) {
        return Ok(description);
    }
    let description: Arc<str> = text(pooled, sql, &[]).await?.into();
    // A pooler may give the next transaction another session.
    if pooled.connection.direct {
        *lock(&pooled.description) = Some((epoch.into(), description.clone()));
    }
    Ok(description)
}

async fn text(pooled: &Pooled, sql: &str, params: Params<'_>) -> Result<String> {
    let row = pooled.query_unnamed(sql, params).await?.pop();
    Ok(row.ok_or_else(|| Error::postgres("Postgres returned no row where one was expected"))?.try_get(0)?)
}
