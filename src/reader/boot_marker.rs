//! The boot marker of the reader's own database. A fresh key with another one is for some other
//! database, as when an application for staging is given the Redis of production.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::postgres::session::Query;
use crate::postgres::source::Database;
use crate::protocol::name::quote;

/// How long a marker that turned out to be foreign is taken for foreign without asking again.
const RECHECK: Duration = Duration::from_millis(250);

pub(super) struct BootMarker {
    database: Arc<Database>,
    known: ArcSwap<Option<String>>,
    /// Held while Postgres is asked, so that the reads which meet a new marker together ask once.
    foreign: Mutex<Option<(String, Instant)>>,
}

impl BootMarker {
    pub fn new(database: Arc<Database>) -> Self {
        Self { database, known: ArcSwap::default(), foreign: Mutex::default() }
    }

    /// The statement that gives the marker, or null after a crash.
    pub fn sql(schema: &str) -> String {
        format!("SELECT (SELECT marker FROM {}.marker)", quote(schema))
    }

    /// A failure leaves the last answer in place, so that hits go on while Postgres is down.
    pub async fn read(&self) {
        let Some(schema) = &self.database.schema else { return };
        if let Ok(marker) = self.database.pool.value(&Self::sql(schema), &[]).await {
            self.known.store(Arc::new(marker));
        }
    }

    /// Asks Postgres only about a marker other than the one that it gave last.
    pub async fn is(&self, marker: &str) -> bool {
        self.was(marker) || self.has_become(marker).boxed().await
    }

    fn was(&self, marker: &str) -> bool {
        self.known.load().as_deref() == Some(marker)
    }

    async fn has_become(&self, marker: &str) -> bool {
        let mut foreign = self.foreign.lock().await;
        let just_asked =
            foreign.as_ref().is_some_and(|(other, at)| other == marker && at.elapsed() < RECHECK);
        if !self.was(marker) && !just_asked {
            self.read().await;
            *foreign = Some((marker.to_owned(), Instant::now()));
        }
        self.was(marker)
    }
}
