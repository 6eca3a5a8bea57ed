//! A client's first packets, which have no type byte.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::certificate::Certificate;
use crate::net::Socket;
use crate::proxy::wire::message::{CANCEL, Fields};

/// Postgres's own limit.
const LONGEST_PACKET: usize = 10_004;
const TLS: [u8; 4] = 80_877_103_u32.to_be_bytes();
const GSS_ENCRYPTION: [u8; 4] = 80_877_104_u32.to_be_bytes();
const TLS_HANDSHAKE: u8 = 0x16;

pub(super) struct Opening {
    pub socket: Box<dyn Socket>,
    pub is_encrypted: bool,
    /// A startup message or a cancel request, with its length.
    pub packet: Vec<u8>,
}

/// Nothing is read ahead, so bytes that were sent before a TLS handshake cannot pass for encrypted ones.
pub(super) async fn open(socket: TcpStream, certificate: Option<&Certificate>) -> io::Result<Opening> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    let (mut socket, mut is_encrypted): (Box<dyn Socket>, _) = match certificate {
        Some(certificate) if first == [TLS_HANDSHAKE] => (certificate.accept(Box::new(socket)).await?, true),
        _ => (Box::new(socket), false),
    };
    // Each kind of encryption may be asked for once.
    for _ in 0..3 {
        let packet = read_packet(&mut socket).await?;
        match (code(&packet), certificate) {
            (TLS, Some(certificate)) if !is_encrypted => {
                socket.write_u8(b'S').await?;
                (socket, is_encrypted) = (certificate.accept(socket).await?, true);
            }
            (TLS | GSS_ENCRYPTION, _) if !is_encrypted => socket.write_u8(b'N').await?,
            (CANCEL | [0, 3, ..], _) => return Ok(Opening { socket, is_encrypted, packet }),
            _ => break,
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

async fn read_packet(socket: &mut Box<dyn Socket>) -> io::Result<Vec<u8>> {
    let length = socket.read_u32().await?;
    if !(8..=LONGEST_PACKET).contains(&(length as usize)) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut packet = length.to_be_bytes().to_vec();
    packet.resize(length as usize, 0);
    socket.read_exact(&mut packet[4..]).await?;
    Ok(packet)
}

fn code(packet: &[u8]) -> [u8; 4] {
    packet.get(4..8).and_then(|code| code.try_into().ok()).unwrap_or_default()
}

pub(super) fn is_cancel(packet: &[u8]) -> bool {
    code(packet) == CANCEL
}

pub(super) struct Startup<'a>(Vec<(&'a [u8], &'a [u8])>);

impl<'a> Startup<'a> {
    pub fn read(packet: &'a [u8]) -> Self {
        let mut fields = Fields(packet.get(8..).unwrap_or_default());
        let pairs =
            std::iter::from_fn(|| Some((fields.text().filter(|name| !name.is_empty())?, fields.text()?)));
        Self(pairs.collect())
    }

    /// Of a name that is given twice, Postgres and a pooler may take different values. So both must be right.
    pub fn is_plain_session_in(&self, database: &str) -> bool {
        let values =
            |name: &'static [u8]| self.0.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1);
        let is_ours = |value: &[u8]| value == database.as_bytes();
        let defaults_to_ours = values(b"user").all(is_ours);
        values(b"replication").next().is_none()
            && (defaults_to_ours || values(b"database").next().is_some())
            && values(b"database").all(|value| is_ours(value) || (value.is_empty() && defaults_to_ours))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_session_in_our_database_is_cached() {
        for (parameters, expected) in [
            ("user app database shop", true),
            ("user shop", true),
            ("user shop database ", true),
            ("user app", false),
            ("user app database ", false),
            ("user shop database other", false),
            ("user shop user app", false),
            ("user app database shop database other", false),
            ("user app database other database shop", false),
            ("user app database shop replication database", false),
        ] {
            let packet = format!("\0\0\0\0\0\x03\0\0{}\0\0", parameters.replace(' ', "\0"));
            assert_eq!(
                Startup::read(packet.as_bytes()).is_plain_session_in("shop"),
                expected,
                "{parameters}"
            );
        }
    }
}
