//! What reaching Postgres and reaching Redis have in common: URLs, sockets and TLS.

mod candidates;
pub(crate) mod dialect;
mod socket;
pub(crate) mod tls;
pub(crate) mod url;
pub(crate) mod url_file;
#[cfg(test)]
pub(crate) mod vectors;
mod verifier;

pub(crate) use self::candidates::{first_success, summarise};
pub(crate) use self::socket::{Address, Driver, Keepalive, Socket};
