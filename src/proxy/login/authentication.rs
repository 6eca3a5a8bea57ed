//! Relays Postgres's challenges and the client's responses.

use std::io;

use bytes::Bytes;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};

use super::{Failure, Outcome};
use crate::net::Socket;
use crate::proxy::link::Link;
use crate::proxy::wire::message::{Fields, HEADER, Header, build};
use crate::proxy::wire::pipe::Pipe;

/// Postgres's own limit for a password or a token, with the header.
const LONGEST_MESSAGE: usize = 65_536;

const OK: u32 = 0;
const CLEARTEXT_PASSWORD: u32 = 3;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

pub(super) struct Side {
    pub link: Link,
    pub received: Pipe,
    pub is_encrypted: bool,
}

impl Side {
    pub fn new(socket: Box<dyn Socket>, is_encrypted: bool) -> Self {
        Self { link: Link::new(socket), received: Pipe::default(), is_encrypted }
    }

    /// The next message's type and body. It is safe to cancel.
    pub async fn peek(&mut self) -> io::Result<(u8, &[u8])> {
        loop {
            match Header::of(self.received.unread()) {
                Some(Header { size, .. }) if !(HEADER..=LONGEST_MESSAGE).contains(&size) => {
                    return Err(invalid());
                }
                Some(Header { kind, size }) if size <= self.received.unread().len() => {
                    return Ok((kind, &self.received.unread()[HEADER..size]));
                }
                _ => self.link.read(&mut self.received).await?,
            }
        }
    }

    async fn take(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let (kind, body) = self.peek().await.map(|(kind, body)| (kind, body.to_vec()))?;
        self.received.discard(HEADER + body.len());
        Ok((kind, body))
    }

    async fn take_response(&mut self) -> io::Result<Vec<u8>> {
        let (kind, body) = self.take().await?;
        if kind == b'p' { Ok(body) } else { Err(invalid()) }
    }
}

pub(super) struct Exchange<'a> {
    pub client: &'a mut Side,
    pub server: &'a mut Side,
}

impl Exchange<'_> {
    /// Whether Postgres asked the client to prove anything. Its AuthenticationOk is not written yet.
    pub async fn relay(mut self) -> Result<bool, Failure> {
        let (mut was_challenged, mut may_respond) = (false, false);
        loop {
            // The last step of GSSAPI may or may not get a response, so either side can be next.
            tokio::select! {
                biased;
                next = self.server.peek() => next.map(drop)?,
                response = self.client.take_response(), if may_respond => {
                    self.server.link.send(&build(b'p', &[&response?])).await?;
                    may_respond = false;
                    continue;
                }
            };
            let Some((step, data)) = self.next_request().await? else { continue };
            match step {
                OK => {
                    self.server.received.insert(challenge(OK, b""));
                    return Ok(was_challenged);
                }
                SASL if self.client.is_encrypted && offers(&data).any(is_bound) => {
                    self.scram_for_client().await?
                }
                SASL => {
                    let unbound = offers(&data).filter(|offer| !is_bound(offer));
                    let mut offers: Vec<u8> = unbound.flat_map(|offer| [offer, b"\0"].concat()).collect();
                    offers.push(0);
                    self.client.link.send(&challenge(SASL, &offers)).await?;
                    may_respond = true;
                }
                _ => {
                    self.client.link.send(&challenge(step, &data)).await?;
                    may_respond = step != SASL_FINAL;
                }
            }
            was_challenged = true;
        }
    }

    /// `None` for another kind of message, which has been passed on.
    async fn next_request(&mut self) -> Result<Option<(u32, Vec<u8>)>, Failure> {
        let (kind, body) = self.server.take().await?;
        if kind == b'R' {
            let mut fields = Fields(&body);
            return Ok(Some((fields.number().ok_or_else(invalid)?, fields.0.to_vec())));
        }
        self.client.link.send(&build(kind, &[&body])).await?;
        if kind == b'E' { Err(Failure(Outcome::Refused, None)) } else { Ok(None) }
    }

    /// A client on TLS would tell Postgres that it could have bound SCRAM to its channel, which is not Postgres's, and
    /// be refused. So the password is taken inside TLS, and SCRAM is done from here.
    async fn scram_for_client(&mut self) -> Result<(), Failure> {
        self.client.link.send(&challenge(CLEARTEXT_PASSWORD, b"")).await?;
        let response = self.client.take_response().await?;
        let password = Fields(&response).text().ok_or_else(invalid)?;
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        let length = (scram.message().len() as u32).to_be_bytes();
        self.server
            .link
            .send(&build(b'p', &[SCRAM_SHA_256.as_bytes(), b"\0", &length, scram.message()]))
            .await?;
        let salt = self.expect(SASL_CONTINUE).await?;
        // Deriving the key takes milliseconds, for which every other client would wait.
        let deriving = tokio::task::spawn_blocking(move || scram.update(&salt).map(|()| scram));
        let mut scram = deriving.await.map_err(io::Error::other)??;
        self.server.link.send(&build(b'p', &[scram.message()])).await?;
        Ok(scram.finish(&self.expect(SASL_FINAL).await?)?)
    }

    async fn expect(&mut self, wanted: u32) -> Result<Vec<u8>, Failure> {
        loop {
            if let Some((step, data)) = self.next_request().await? {
                return if step == wanted { Ok(data) } else { Err(invalid().into()) };
            }
        }
    }
}

fn challenge(step: u32, data: &[u8]) -> Bytes {
    build(b'R', &[&step.to_be_bytes(), data])
}

fn offers(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    data.split(|&byte| byte == 0).filter(|offer| !offer.is_empty())
}

fn is_bound(mechanism: &[u8]) -> bool {
    mechanism == SCRAM_SHA_256_PLUS.as_bytes()
}

fn invalid() -> io::Error {
    io::ErrorKind::InvalidData.into()
}
