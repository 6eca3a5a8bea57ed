//! How a read was answered.

/// All but the first three are the reasons for a fallback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// A hit in the process.
    Local,
    Hit,
    Miss,
    RedisDown,
    NotFresh,
    Token,
    Unmanaged,
    Undecodable,
    TooLarge,
    NoTable,
    Restricted,
    Locking,
    Volatile,
}

impl Route {
    pub const COUNT: usize = Self::Volatile as usize + 1;

    pub fn is_hit(self) -> bool {
        matches!(self, Self::Local | Self::Hit)
    }

    pub fn fallback_reason(self) -> Option<&'static str> {
        Some(match self {
            Self::Local | Self::Hit | Self::Miss => return None,
            Self::RedisDown => "redis_down",
            Self::NotFresh => "not_fresh",
            Self::Token => "token",
            Self::Unmanaged => "unmanaged",
            Self::Undecodable => "undecodable",
            Self::TooLarge => "too_large",
            Self::NoTable => "no_table",
            Self::Restricted => "restricted",
            Self::Locking => "locking",
            Self::Volatile => "volatile",
        })
    }
}

pub(crate) struct Answer<T> {
    pub value: T,
    pub(super) route: Route,
}

impl<T> Answer<T> {
    pub fn is_hit(&self) -> bool {
        self.route.is_hit()
    }
}
