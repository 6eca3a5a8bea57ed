//! What Postgres says of the session that would run a statement, and for how long that holds.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use crate::protocol::key::binary_digest;
use crate::reader::route::Route;

/// For this long, an answer that may be out of date is good enough to leave the cache out on.
const GOOD_AS_A_HINT: Duration = Duration::from_secs(1);

/// The life of the database and the catalog epoch, under which plans and sessions' answers hold.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub(super) marker: String,
    pub(super) catalog: String,
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.marker, self.catalog)
    }
}

#[derive(Clone)]
pub(crate) struct SessionQuestion {
    pub(super) sql: Arc<str>,
    /// As it was read before the question is sent.
    pub(super) epoch: Arc<Epoch>,
}

#[derive(Clone)]
pub(crate) struct Session {
    question: SessionQuestion,
    digest: Arc<str>,
    pub(super) schemas: Schemas,
    pub(super) refusal: Option<Route>,
    /// It belongs to the database that the daemon follows.
    is_followed: bool,
    is_doubted: bool,
    answered_at: Instant,
}

#[derive(Clone)]
pub(super) struct Schemas {
    pub names: Arc<[String]>,
    pub id: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Holds,
    /// No entry may be read or stored on it. But a statement that its schemas cannot cache is not worth a question.
    Hint,
    /// Nothing can be cached for this session just now.
    Foreign,
    Void,
}

#[derive(Default, Deserialize)]
struct Answer {
    marker: Option<String>,
    digest: String,
    schemas: Vec<String>,
    refusal: Option<String>,
}

impl SessionQuestion {
    /// It has no parameter, and gives one text.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    pub fn epoch(&self) -> &Epoch {
        &self.epoch
    }

    /// `None` stands for a failure.
    pub fn answer(&self, json: Option<&str>) -> Session {
        let answer = json.and_then(|json| serde_json::from_str::<Answer>(json).ok());
        let refusal = match answer.as_ref().map(|answer| answer.refusal.as_deref()) {
            Some(None) => None,
            Some(Some("transaction")) => Some(Route::Transaction),
            _ => Some(Route::Session),
        };
        let Answer { marker, digest, schemas, .. } = answer.unwrap_or_default();
        Session {
            is_followed: marker.as_ref() == Some(&self.epoch.marker),
            question: self.clone(),
            digest: digest.into(),
            schemas: Schemas { id: binary_digest(schemas.iter().map(Some)), names: schemas.into() },
            refusal,
            is_doubted: false,
            answered_at: Instant::now(),
        }
    }
}

impl Session {
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn epoch(&self) -> &Arc<Epoch> {
        &self.question.epoch
    }

    pub fn question(&self) -> &SessionQuestion {
        &self.question
    }

    /// Call it after any statement that was not a planned read.
    pub fn doubt(&mut self) {
        self.is_doubted = true;
    }

    /// Whether a result from the one session may be stored for the other.
    pub fn is_like(&self, other: &Self) -> bool {
        let traits = |one: &Self| (one.refusal, one.is_followed);
        self.epoch() == other.epoch() && self.digest == other.digest && traits(self) == traits(other)
    }

    pub(super) fn standing(&self, current: &Arc<Epoch>, now: Instant) -> Standing {
        let is_young = now < self.answered_at + GOOD_AS_A_HINT;
        match (self.epoch() == current, self.is_followed) {
            (true, true) if !self.is_doubted => Standing::Holds,
            (_, true) if is_young && self.epoch().marker == current.marker => Standing::Hint,
            (true, false) if is_young => Standing::Foreign,
            _ => Standing::Void,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = r#"{"marker": "m", "digest": "d", "schemas": ["pg_catalog"], "refusal": null}"#;

    fn epoch(catalog: &str) -> Arc<Epoch> {
        Arc::new(Epoch { marker: "m".to_owned(), catalog: catalog.to_owned() })
    }

    fn answer(json: Option<&str>) -> Session {
        SessionQuestion { sql: "".into(), epoch: epoch("1") }.answer(json)
    }

    #[test]
    fn an_answer_holds_only_in_its_epoch_and_until_it_is_doubted() {
        let mut session = answer(Some(PLAIN));
        let (now, later) = (session.answered_at, session.answered_at + GOOD_AS_A_HINT);
        assert_eq!(session.standing(&epoch("1"), later), Standing::Holds);
        assert_eq!(session.standing(&epoch("2"), now), Standing::Hint);
        session.doubt();
        assert_eq!(session.standing(&epoch("1"), now), Standing::Hint);
        assert_eq!(session.standing(&epoch("1"), later), Standing::Void);
    }

    #[test]
    fn a_failure_or_another_database_caches_nothing_and_is_asked_again() {
        for json in [None, Some("junk"), Some(&*PLAIN.replace(r#""m""#, r#""other""#))] {
            let session = answer(json);
            assert_eq!(session.standing(&epoch("1"), session.answered_at), Standing::Foreign);
            assert_eq!(session.standing(&epoch("1"), session.answered_at + GOOD_AS_A_HINT), Standing::Void);
        }
        assert_eq!(answer(Some(&PLAIN.replace("null", r#""a later reason""#))).refusal, Some(Route::Session));
    }
}
