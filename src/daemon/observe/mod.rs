//! What an operator sees of a running daemon: health, metrics and their HTTP routes.

pub(crate) mod condition;
pub(crate) mod health;
pub(crate) mod http;
pub(crate) mod metrics;
pub(crate) mod reason;
pub(crate) mod statements;
pub(crate) mod wants;
