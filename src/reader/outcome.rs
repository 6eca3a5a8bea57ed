use std::fmt;

use super::route::Route;

/// How one list or query was answered, from [`Query::with_outcome`](crate::Query::with_outcome).
/// It displays as a sentence for a developer, which holds none of the read's values.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub(super) route: Route,
    /// Says more than the route alone.
    pub(super) detail: Option<String>,
}

impl Outcome {
    /// Whether the cache answered.
    pub fn is_hit(&self) -> bool {
        self.route.is_hit()
    }

    /// `None` for a hit. Otherwise `cold`, `outdated`, or the name of one of the [`Fallbacks`](crate::Fallbacks).
    pub fn reason(&self) -> Option<&'static str> {
        (!self.is_hit()).then(|| self.route.name())
    }
}

impl From<Route> for Outcome {
    fn from(route: Route) -> Self {
        Self { route, detail: None }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let usual = match self.route {
            Route::Local => "it was kept in the process",
            Route::Hit => "it was in Redis",
            Route::Miss => "no result was cached for these values",
            Route::Outdated => "the catalog, the configuration or the daemon has changed since it was cached",
            Route::RedisDown => "Redis failed, or is slower than Postgres",
            Route::NotFresh => {
                "a table is paused or suspended, or no daemon keeps it fresh: see `walcache status`"
            }
            Route::Token => "the daemon has not reached the read's token",
            Route::NoToken => "Postgres did not give its position, which an exact read needs",
            Route::Unmanaged => "no daemon of this version has set the database up",
            Route::Undecodable => "the cached result does not fit the type that it is read into",
            Route::TooLarge => "its result is over max_row_size, or its text is over 64 KiB",
            Route::Volatile => "a date or time among its values has a word such as `now`",
            Route::Unsupported => "it is not one SELECT, or it has a rare form of constant",
            Route::NoPlan => "the daemon has not planned it yet",
            Route::BackedOff => "its results have kept going unread, so the cache is left out for now",
            Route::Session | Route::Transaction => "the session has temporary tables or unusual settings",
            Route::Restricted | Route::NoTable | Route::Locking => "see `walcache explain`",
        };
        write!(f, "{}: {}", self.route.name(), self.detail.as_deref().unwrap_or(usual))
    }
}
