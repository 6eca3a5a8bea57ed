//! How the planner says no.

use crate::protocol::plan::{Reason, Refusal};

pub(super) type Allowed<T> = Result<T, Refusal>;

pub(super) fn refuse(reason: Reason, detail: impl Into<String>) -> Refusal {
    Refusal { reason, detail: detail.into() }
}

pub(super) fn unsupported(what: &str) -> Refusal {
    refuse(Reason::Unsupported, format!("walcache cannot judge {what}: write the statement without it"))
}

pub(super) fn volatile(what: &str) -> Refusal {
    refuse(
        Reason::Volatile,
        format!("{what} depends on more than rows: where you can, pass its value as a parameter"),
    )
}
