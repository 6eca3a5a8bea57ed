//! The replication stream, framed in place in one buffer.

use std::time::{Duration, SystemTime};

use bytes::{Buf, BytesMut};
use pgwire_replication::protocol::{
    ReplicationCopyData, encode_standby_status_update, parse_copy_data, unix_to_pg_timestamp,
};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::handshake::server_error;
use super::login::open_with;
use super::relay::Relay;
use crate::error::{Error, Result};
use crate::postgres::connect::Conninfo;
use crate::postgres::session::Session;
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::Settings;
use crate::protocol::name::quote;

const TIMEOUT: Duration = Duration::from_secs(10);
/// What is read before it is decoded, unless one message is larger.
const BUFFER: usize = 1 << 20;
const HEADER: usize = 5;

pub(crate) enum Event {
    Data { message: bytes::Bytes, sent_micros: i64 },
    KeepAlive { position: Lsn, wants_reply: bool },
}

pub(crate) struct Stream {
    relay: Relay,
    buffer: BytesMut,
}

impl Stream {
    /// Takes the slot, and streams from where it was last confirmed. With `streaming`, a large transaction comes
    /// in blocks before it commits. `slot_statements` run first, and make the slot if it is temporary.
    pub async fn start(
        conninfo: &Conninfo,
        session: &Session,
        settings: &Settings,
        streaming: bool,
        slot_statements: Vec<String>,
    ) -> Result<Self> {
        let (conninfo, endpoint) = (conninfo.clone(), session.connection.endpoint.clone());
        let is_tcp = endpoint.is_tcp();
        let relay =
            Relay::start(async move { open_with(&conninfo, &endpoint, &slot_statements).await }, is_tcp)
                .await?;
        // A replication command knows no backslash escapes.
        let publication = quote(&settings.publication).replace('\'', "''");
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL 0/0 (proto_version '2', streaming '{streaming}', publication_names '{publication}')",
            quote(&settings.slot)
        );
        let mut stream = Self { relay, buffer: BytesMut::with_capacity(BUFFER) };
        stream.send(|message| frontend::query(&command, message)).await?;
        loop {
            match stream.frame()? {
                Some((b'W', _)) => return Ok(stream),
                Some(_) => {}
                None => timeout(TIMEOUT, stream.receive()).await.map_err(broken)??,
            }
        }
    }

    /// Waits until there may be an event. Safe to cancel.
    pub async fn receive(&mut self) -> Result<()> {
        let wanted = match self.frame_length()? {
            Some(length) if length <= self.buffer.len() => return Ok(()),
            length => length.unwrap_or(0).max(BUFFER),
        };
        if self.buffer.capacity() < wanted || self.buffer.capacity() > 2 * wanted {
            self.renew_buffer(wanted);
        }
        match self.relay.pipe.read_buf(&mut self.buffer).await.map_err(broken)? {
            0 => Err(broken(self.relay.failure())),
            _ => Ok(()),
        }
    }

    /// Says whether Postgres has more to send than it can, so that throughput matters and lag does not.
    pub fn set_backlog(&self, in_backlog: bool) {
        self.relay.set_backlog(in_backlog);
    }

    /// Reuses the memory, unless a huge message needs more or has left too much.
    fn renew_buffer(&mut self, wanted: usize) {
        if !self.buffer.try_reclaim(wanted - self.buffer.len()) || self.buffer.capacity() > 2 * wanted {
            let mut resized = BytesMut::with_capacity(wanted + BUFFER / 2);
            resized.extend_from_slice(&self.buffer);
            self.buffer = resized;
        }
    }

    /// The next event that has been received whole.
    pub fn event(&mut self) -> Result<Option<Event>> {
        loop {
            return match self.frame().map_err(|error| Error { in_stream: true, ..error })? {
                None => Ok(None),
                Some((b'd', payload)) => {
                    Ok(Some(match parse_copy_data(payload.freeze()).map_err(broken)? {
                        ReplicationCopyData::XLogData { data, server_time_micros, .. } => {
                            Event::Data { message: data, sent_micros: server_time_micros }
                        }
                        ReplicationCopyData::KeepAlive { wal_end, reply_requested, .. } => {
                            Event::KeepAlive { position: Lsn(wal_end.as_u64()), wants_reply: reply_requested }
                        }
                    }))
                }
                Some((b'c' | b'C', _)) => Err(broken("Postgres is shutting down")),
                Some(_) => continue,
            };
        }
    }

    /// With `ping`, Postgres answers even while it decodes a long stretch of WAL with nothing for us.
    pub async fn confirm(&mut self, position: Lsn, ping: bool) -> Result<()> {
        let status = encode_standby_status_update(
            pgwire_replication::Lsn::from_u64(position.0),
            postgres_micros(),
            ping,
        );
        self.send(|message| frontend::CopyData::new(&status[..]).map(|data| data.write(message))).await
    }

    /// Waits for Postgres to hang up, by when it has taken the last confirmation and freed the slot.
    pub async fn close(mut self) -> Result<()> {
        self.send(|message| {
            frontend::terminate(message);
            Ok(())
        })
        .await?;
        let _ = timeout(TIMEOUT, tokio::io::copy(&mut self.relay.pipe, &mut tokio::io::sink())).await;
        Ok(())
    }

    async fn send(&mut self, encode: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        encode(&mut message).map_err(broken)?;
        timeout(TIMEOUT, self.relay.pipe.write_all(&message))
            .await
            .map_err(broken)?
            .map_err(|_| broken(self.relay.failure()))
    }

    /// The length of the first frame, with its tag, once its header has arrived.
    fn frame_length(&self) -> Result<Option<usize>> {
        let Some(mut length) = self.buffer.get(1..HEADER) else { return Ok(None) };
        match length.get_i32() {
            length @ 4.. => Ok(Some(length as usize + 1)),
            length => Err(broken(format!("a message claims a length of {length}"))),
        }
    }

    fn frame(&mut self) -> Result<Option<(u8, BytesMut)>> {
        let Some(length) = self.frame_length()?.filter(|&length| length <= self.buffer.len()) else {
            return Ok(None);
        };
        let tag = self.buffer[0];
        self.buffer.advance(HEADER);
        let payload = self.buffer.split_to(length - HEADER);
        if tag == b'E' { Err(server_error(&payload)) } else { Ok(Some((tag, payload))) }
    }
}

/// The time as Postgres counts it.
pub(crate) fn postgres_micros() -> i64 {
    unix_to_pg_timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64)
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::postgres(format!("the replication connection failed: {cause}"))
}
