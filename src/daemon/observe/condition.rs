//! The one word for a table's state, which `status`, `/readyz` and the metrics all take from here.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Serving,
    Paused,
    /// Its keys cannot be trusted, or the table cannot be cached as it is.
    Suspended,
    /// Nothing is wrong with the table, but it has no fresh key.
    Stale,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Facts {
    /// The manifest names a problem with it.
    pub is_unservable: bool,
    pub is_paused: bool,
    pub is_suspended: bool,
}

impl Facts {
    pub fn condition(self, has_fresh_key: bool) -> Condition {
        match self {
            Self { is_unservable: true, .. } => Condition::Suspended,
            Self { is_paused: true, .. } => Condition::Paused,
            _ if has_fresh_key => Condition::Serving,
            Self { is_suspended: true, .. } => Condition::Suspended,
            _ => Condition::Stale,
        }
    }

    /// Whether it will stay unserved however well the daemon works.
    pub fn is_set_aside(self) -> bool {
        self.is_unservable || self.is_paused
    }
}

impl Condition {
    pub const ALL: [Self; 4] = [Self::Serving, Self::Paused, Self::Suspended, Self::Stale];

    pub fn word(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::Paused => "paused",
            Self::Suspended => "suspended",
            Self::Stale => "stale",
        }
    }
}
