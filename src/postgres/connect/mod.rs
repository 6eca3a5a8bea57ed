//! Connects to a Postgres primary, given a connection string with libpq's meanings.

mod conninfo;
mod dialect;
mod for_client;
mod parameters;
mod passfile;
mod refusal;
mod security;
mod session;
#[cfg(test)]
mod tests;
mod transport;

pub(crate) use self::conninfo::Conninfo;
pub(crate) use self::session::Connection;
pub(crate) use self::{
    refusal::{NO_CHANNEL_BINDING, NO_PASSWORD, UNSUPPORTED_METHOD, explain_refusal},
    transport::{Endpoint, Transport},
};
