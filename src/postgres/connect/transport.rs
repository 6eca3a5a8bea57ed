//! The socket under a session, encrypted or not. Query and replication connections both start here.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use sha2::{Digest, Sha256, Sha384, Sha512};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912 as oid;

use super::conninfo::{Conninfo, Host};
use super::refusal::TLS;
use super::security::Mode;
use crate::error::{Error, Result};
use crate::net::{Socket, tls};

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// A host, and whether it is spoken to over TLS.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub(super) host: Host,
    pub(super) encrypted: bool,
    /// The setting came with Postgres 17, and older servers refuse it.
    pub has_transaction_timeout: bool,
}

impl Endpoint {
    pub fn is_tcp(&self) -> bool {
        self.host.address.host().is_some()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.fmt(f)
    }
}

pub(crate) struct Transport {
    pub socket: Box<dyn Socket>,
    pub encrypted: bool,
    /// What SCRAM can be bound to.
    pub certificate_hash: Option<Vec<u8>>,
}

impl Conninfo {
    /// Bounds `attempt` by `connect_timeout`, and names the host in its error.
    pub async fn attempt<T>(
        &self,
        host: impl fmt::Display,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let late = |_| Err(Error::postgres(format!("no answer within {:?} (connect_timeout)", self.timeout)));
        let outcome = tokio::time::timeout(self.timeout, attempt).await.unwrap_or_else(late);
        outcome.map_err(|error| error.reword(|why| format!("Postgres at {host}: {why}")))
    }

    pub fn password(&self, endpoint: &Endpoint) -> Option<String> {
        self.password_for(&endpoint.host)
    }

    /// Gives a plain socket for an encrypted endpoint only if the server has no TLS and `sslmode` allows it.
    pub async fn transport(&self, endpoint: &Endpoint) -> Result<Transport> {
        let explain = |error| TLS.explain(&error);
        let plain = |socket| Transport { socket, encrypted: false, certificate_hash: None };
        let mut socket = endpoint.host.address.open(self.keepalive).await.map_err(explain)?;
        if !endpoint.encrypted {
            return Ok(plain(socket));
        }
        if !self.security.direct {
            socket.write_all(&SSL_REQUEST).await.map_err(explain)?;
            // Read unbuffered, so that bytes injected after the answer cannot pass for encrypted ones.
            match socket.read_u8().await.map_err(explain)? {
                b'S' => {}
                b'N' if self.security.mode < Mode::Require => return Ok(plain(socket)),
                b'N' => {
                    let why = "it does not offer TLS, which `sslmode` requires; set `ssl = on` on the server";
                    return Err(Error::postgres(why).definite());
                }
                _ => return Err(Error::postgres("it does not answer as Postgres does; check the port")),
            }
        }
        let stream =
            tls::handshake(self.security.load()?, &endpoint.host.name, socket).await.map_err(explain)?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let certificate_hash = certificate.and_then(|certificate| certificate_hash(certificate));
        Ok(Transport { socket: Box::new(stream), encrypted: true, certificate_hash })
    }
}

/// `tls-server-end-point` (RFC 5929): the hash that the certificate was signed with, at least SHA-256.
fn certificate_hash(certificate: &[u8]) -> Option<Vec<u8>> {
    match Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        oid::SHA_1_WITH_RSA_ENCRYPTION | oid::SHA_256_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_256 => {
            Some(Sha256::digest(certificate).to_vec())
        }
        oid::SHA_384_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_384 => {
            Some(Sha384::digest(certificate).to_vec())
        }
        oid::SHA_512_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_512 => {
            Some(Sha512::digest(certificate).to_vec())
        }
        _ => None,
    }
}

/// Stands in for tokio-postgres's TLS step, which is the only way to give it the channel binding.
pub(super) struct AlreadyNegotiated;

impl TlsConnect<Transport> for AlreadyNegotiated {
    type Stream = Transport;
    type Error = Infallible;
    type Future = Ready<Result<Transport, Infallible>>;

    fn connect(self, transport: Transport) -> Self::Future {
        ready(Ok(transport))
    }
}

impl TlsStream for Transport {
    fn channel_binding(&self) -> ChannelBinding {
        self.certificate_hash.clone().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl AsyncRead for Transport {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buf)
    }
}

impl AsyncWrite for Transport {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
