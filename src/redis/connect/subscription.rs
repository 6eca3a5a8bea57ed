//! A subscription to one channel, on a socket of its own.
//!
//! The `redis` crate's subscriber is not used, because it holds each message in memory whole, and queues them
//! without a bound. Anyone who may publish could then exhaust the daemon's memory.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_buf, sink};
use tokio::time::timeout;

use super::node::Node;
use super::url::RedisUrl;
use crate::error::{Error, Result};
use crate::net::Socket;

/// The code of an error that only a change to Redis's ACL can mend.
pub(crate) const DENIED: &str = "subscription denied";
/// A quiet subscription is tested this often, which also keeps proxies from closing it.
const QUIET: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_LINE: u64 = 4096;

pub(crate) struct Subscription {
    socket: BufReader<Box<dyn Socket>>,
    channel: String,
    largest: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Message {
    Whole(Vec<u8>),
    /// It was skipped as it arrived.
    TooLarge,
}

impl Subscription {
    /// Subscribes on `node`, which on a Cluster hears what is published on any other. `largest` is in bytes.
    pub async fn open(node: &Node, url: &RedisUrl, channel: &str, largest: u64) -> Result<Self> {
        let socket = BufReader::with_capacity(16 << 10, node.open_socket(url).await?);
        let mut subscription = Self { socket, channel: channel.to_owned(), largest };
        subscription.subscribe().await?;
        subscription.reply().await?;
        Ok(subscription)
    }

    /// After an error the subscription is of no more use.
    pub async fn next(&mut self) -> Result<Message> {
        loop {
            if timeout(QUIET, self.socket.fill_buf()).await.is_err() {
                // Subscribing again gets an answer as `PING` would, and needs no permission of its own.
                self.subscribe().await?;
            }
            if let Some(message) = self.reply().await? {
                return Ok(message);
            }
        }
    }

    async fn subscribe(&mut self) -> Result<()> {
        let command = redis::cmd("SUBSCRIBE").arg(&self.channel).get_packed_command();
        in_time(async {
            self.socket.write_all(&command).await?;
            self.socket.flush().await
        })
        .await
    }

    /// `None` for the answer to `SUBSCRIBE`.
    async fn reply(&mut self) -> Result<Option<Message>> {
        let refusal = match in_time(self.read_reply()).await? {
            Ok(message) => return Ok(message),
            Err(refusal) => refusal,
        };
        let channel = &self.channel;
        if !refusal.starts_with("NOPERM") {
            return Err(Error::redis(format!("Redis refuses a subscription to {channel}: {refusal}")));
        }
        let rules = format!("&{channel} +subscribe +publish");
        let message =
            format!("Redis's ACL denies the channel {channel}; allow it with: ACL SETUSER name {rules}");
        Err(Error::redis(message).with_code(DENIED))
    }

    /// Every reply is an error, which is the inner one, or an array of a kind, the channel, and a count or a message.
    async fn read_reply(&mut self) -> io::Result<Result<Option<Message>, String>> {
        match self.line().await? {
            line if line == "*3" => {}
            line if line.starts_with('-') => return Ok(Err(line[1..].to_owned())),
            _ => return Err(unexpected()),
        }
        self.element(0).await?;
        self.element(0).await?;
        self.element(self.largest).await.map(Ok)
    }

    /// `None` for a number.
    async fn element(&mut self, largest: u64) -> io::Result<Option<Message>> {
        let line = self.line().await?;
        if line.starts_with(':') {
            return Ok(None);
        }
        let length: u64 =
            line.strip_prefix('$').and_then(|length| length.parse().ok()).ok_or_else(unexpected)?;
        let mut text = (&mut self.socket).take(length);
        let element = if length <= largest {
            let mut bytes = vec![0; length as usize];
            text.read_exact(&mut bytes).await?;
            Message::Whole(bytes)
        } else {
            copy_buf(&mut text, &mut sink()).await?;
            Message::TooLarge
        };
        if self.line().await?.is_empty() { Ok(Some(element)) } else { Err(unexpected()) }
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        (&mut self.socket).take(LONGEST_LINE).read_line(&mut line).await?;
        let length = line.strip_suffix("\r\n").ok_or_else(|| io::Error::other("it was closed"))?.len();
        line.truncate(length);
        Ok(line)
    }
}

fn unexpected() -> io::Error {
    io::Error::other("its answer is not what walcache expects of Redis")
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> Result<T> {
    let outcome = timeout(ANSWER_TIMEOUT, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    outcome.map_err(|error| Error::redis(format!("the subscription to Redis ended: {error}")))
}
