//! Sockets on which the proxy's clients log in as themselves.

use std::net::{SocketAddr, ToSocketAddrs};

use tokio::net::lookup_host;

use super::conninfo::Conninfo;
use super::security::Mode;
use super::transport::{Endpoint, Transport};
use crate::error::Result;
use crate::net::Address;

impl Conninfo {
    /// Whether one of its hosts is a socket that listens at `listen` on this machine.
    pub fn leads_to(&self, listen: SocketAddr) -> bool {
        let hosts = self.hosts.iter().filter(|host| host.port == listen.port());
        let addresses = hosts.filter_map(|host| (host.address.host()?, host.port).to_socket_addrs().ok());
        addresses.flatten().any(|at| at == listen || at.ip().is_loopback() && listen.ip().is_unspecified())
    }

    /// `None` if there are several hosts.
    pub fn only_endpoint(&self) -> Option<Endpoint> {
        let [host] = &self.hosts[..] else { return None };
        let encrypted = host.address.host().is_some() && self.security.mode >= Mode::Prefer;
        Some(Endpoint { host: host.clone(), encrypted, has_transaction_timeout: false })
    }

    /// It shows no certificate, since ours would log the client in.
    pub async fn open_for_client(&self, mut endpoint: Endpoint) -> Result<(Endpoint, Transport)> {
        let mut anonymous = self.clone();
        anonymous.security.send_certificate = false;
        let transport = self.attempt(&endpoint, anonymous.transport(&endpoint)).await?;
        endpoint.encrypted = transport.encrypted;
        Ok((endpoint, transport))
    }

    /// With TLS in place of none, or the reverse, if `sslmode` leaves the choice open.
    pub fn other_way(&self, endpoint: &Endpoint) -> Option<Endpoint> {
        let open_mode = if endpoint.encrypted { Mode::Prefer } else { Mode::Allow };
        (endpoint.is_tcp() && self.security.mode == open_mode)
            .then(|| Endpoint { encrypted: !endpoint.encrypted, ..endpoint.clone() })
    }
}

impl Endpoint {
    pub async fn is_loopback_tcp(&self) -> bool {
        let Address::Tcp { host, port } = &self.host.address else { return false };
        let found = lookup_host((host.as_str(), *port)).await;
        found.is_ok_and(|mut found| found.all(|address| address.ip().to_canonical().is_loopback()))
    }
}
