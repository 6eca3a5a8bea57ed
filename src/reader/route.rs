//! How a read was answered.

use crate::protocol::plan::Reason;

/// All but the hits and the misses are the reasons for a fallback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// A hit in the process.
    Local,
    Hit,
    /// There was no entry.
    Miss,
    RedisDown,
    NotFresh,
    Token,
    NoToken,
    Unmanaged,
    Undecodable,
    Restricted,
    TooLarge,
    NoTable,
    Locking,
    Volatile,
    Unsupported,
    NoPlan,
    BackedOff,
    Session,
    /// Only the proxy reads inside its caller's transaction.
    Transaction,
    /// A miss that found an entry.
    Outdated,
}

impl Route {
    pub const COUNT: usize = Self::Outdated as usize + 1;
    pub const ALL: [Self; Self::COUNT] = [
        Self::Local,
        Self::Hit,
        Self::Miss,
        Self::RedisDown,
        Self::NotFresh,
        Self::Token,
        Self::NoToken,
        Self::Unmanaged,
        Self::Undecodable,
        Self::Restricted,
        Self::TooLarge,
        Self::NoTable,
        Self::Locking,
        Self::Volatile,
        Self::Unsupported,
        Self::NoPlan,
        Self::BackedOff,
        Self::Session,
        Self::Transaction,
        Self::Outdated,
    ];

    pub fn is_hit(self) -> bool {
        matches!(self, Self::Local | Self::Hit)
    }

    pub fn is_miss(self) -> bool {
        matches!(self, Self::Miss | Self::Outdated)
    }

    pub fn fallback_reason(self) -> Option<&'static str> {
        (!self.is_hit() && !self.is_miss()).then(|| self.name())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Hit => "hit",
            Self::Miss => "cold",
            Self::RedisDown => "redis_down",
            Self::NotFresh => "not_fresh",
            Self::Token => "token",
            Self::NoToken => "no_token",
            Self::Unmanaged => "unmanaged",
            Self::Undecodable => "undecodable",
            Self::Restricted => "restricted",
            Self::TooLarge => "too_large",
            Self::NoTable => "no_table",
            Self::Locking => "locking",
            Self::Volatile => "volatile",
            Self::Unsupported => "unsupported",
            Self::NoPlan => "no_plan",
            Self::BackedOff => "backed_off",
            Self::Session => "session",
            Self::Transaction => "transaction",
            Self::Outdated => "outdated",
        }
    }
}

impl From<Reason> for Route {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::NoTable => Self::NoTable,
            Reason::Unmanaged => Self::Unmanaged,
            Reason::Restricted => Self::Restricted,
            Reason::Locking => Self::Locking,
            Reason::Volatile => Self::Volatile,
            Reason::TooLarge => Self::TooLarge,
            Reason::Unsupported => Self::Unsupported,
        }
    }
}

pub(crate) struct Answer<T> {
    pub value: T,
    pub route: Route,
}

impl<T> Answer<T> {
    pub fn is_hit(&self) -> bool {
        self.route.is_hit()
    }
}
