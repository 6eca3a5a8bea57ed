//! A client that writes Postgres's messages by hand, and keeps the replies as they came.

use std::fmt;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::in_time;

pub const SYNC: &[u8] = b"S\0\0\0\x04";
pub const FLUSH: &[u8] = b"H\0\0\0\x04";

/// Joins messages.
macro_rules! all {
    ($($message:expr),* $(,)?) => { [$(&$message[..]),*].concat() };
}
pub(super) use all;

pub fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    all![[kind], (body.len() as u32 + 4).to_be_bytes(), body]
}

fn text(text: &str) -> Vec<u8> {
    all![text.as_bytes(), [0]]
}

pub fn startup(parameters: &[&str]) -> Vec<u8> {
    message(0, &all![[0, 3, 0, 0], text(&parameters.join("\0")), [0]]).split_off(1)
}

pub fn query(sql: &str) -> Vec<u8> {
    message(b'Q', &text(sql))
}

pub fn parse(name: &str, sql: &str, types: &[u32]) -> Vec<u8> {
    let oids: Vec<u8> = types.iter().flat_map(|oid| oid.to_be_bytes()).collect();
    message(b'P', &all![text(name), text(sql), [0, types.len() as u8], oids])
}

/// `formats` are those of the values and of the result: 0 for text, 1 for binary.
pub fn bind_with(portal: &str, name: &str, values: &[&[u8]], formats: [u8; 2]) -> Vec<u8> {
    let framed: Vec<u8> =
        values.iter().flat_map(|value| all![(value.len() as u32).to_be_bytes(), value]).collect();
    message(
        b'B',
        &all![
            text(portal),
            text(name),
            [0, 1, 0, formats[0], 0, values.len() as u8],
            framed,
            [0, 1, 0, formats[1]]
        ],
    )
}

pub fn bind(name: &str, values: &[&str]) -> Vec<u8> {
    bind_with("", name, &Vec::from_iter(values.iter().map(|value| value.as_bytes())), [0, 0])
}

pub fn describe(what: u8, name: &str) -> Vec<u8> {
    message(b'D', &all![[what], text(name)])
}

pub fn execute(portal: &str, rows: u8) -> Vec<u8> {
    message(b'E', &all![text(portal), [0, 0, 0, rows]])
}

pub fn close(what: u8, name: &str) -> Vec<u8> {
    message(b'C', &all![[what], text(name)])
}

/// What most drivers send for a prepared statement.
pub fn call(name: &str, values: &[&str]) -> Vec<u8> {
    all![bind(name, values), describe(b'P', ""), execute("", 0), SYNC]
}

#[derive(Default, PartialEq)]
pub struct Replies(pub Vec<(u8, Vec<u8>)>);

impl Replies {
    /// The first column of the first row, or else the error's SQLSTATE.
    #[track_caller]
    pub fn value(&self) -> String {
        let found = self.0.iter().find_map(|(kind, body)| match kind {
            b'D' => Some(&body[6..][..u32::from_be_bytes(body[2..6].try_into().unwrap()) as usize]),
            b'E' => body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"C")),
            _ => None,
        });
        String::from_utf8_lossy(found.unwrap_or_else(|| panic!("no value in {self:?}"))).into_owned()
    }
}

impl fmt::Debug for Replies {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(kind, body)| write!(f, "\n  {} {}", *kind as char, body.escape_ascii()))
    }
}

pub struct Wire {
    pub socket: BufReader<TcpStream>,
    /// What a cancel request must quote.
    pub key: Vec<u8>,
}

impl Wire {
    pub async fn open(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket: BufReader::new(socket), key: Vec::new() }
    }

    pub async fn connect(port: u16, user: &str) -> Self {
        Self::connect_with(port, &["user", user, "database", "postgres"]).await
    }

    pub async fn connect_with(port: u16, parameters: &[&str]) -> Self {
        let mut wire = Self::open(port).await;
        let replies = wire.ask(&startup(parameters)).await;
        wire.key =
            replies.0.iter().find(|reply| reply.0 == b'K').unwrap_or_else(|| panic!("{replies:?}")).1.clone();
        wire
    }

    pub async fn send(&mut self, messages: &[u8]) {
        in_time("messages are sent", self.socket.write_all(messages)).await.unwrap();
    }

    /// `None` once the connection has ended.
    pub async fn next(&mut self) -> Option<(u8, Vec<u8>)> {
        let reply = async {
            let kind = self.socket.read_u8().await.ok()?;
            let mut body = vec![0; self.socket.read_u32().await.ok()? as usize - 4];
            self.socket.read_exact(&mut body).await.ok()?;
            Some((kind, body))
        };
        in_time("a reply comes", reply).await
    }

    /// Up to the first of one of these types, or the connection's end.
    pub async fn replies(&mut self, last: &[u8]) -> Replies {
        let mut replies = Replies::default();
        while replies.0.last().is_none_or(|(kind, _)| !last.contains(kind))
            && let Some(reply) = self.next().await
        {
            replies.0.push(reply);
        }
        replies
    }

    pub async fn ask(&mut self, messages: &[u8]) -> Replies {
        self.send(messages).await;
        self.replies(b"Z").await
    }

    pub async fn value(&mut self, sql: &str) -> String {
        self.ask(&query(sql)).await.value()
    }

    /// Runs statements that must succeed.
    pub async fn sql(&mut self, sql: &str) {
        let replies = self.ask(&query(sql)).await;
        assert!(replies.0.iter().all(|reply| reply.0 != b'E') && !replies.0.is_empty(), "{sql}: {replies:?}");
    }

    pub async fn prepare(&mut self, name: &str, sql: &str) {
        assert_eq!(self.ask(&all![parse(name, sql, &[]), SYNC]).await.0[0].0, b'1', "{sql}");
    }
}

/// Returns once the server has closed the connection, as a driver does.
pub async fn cancel(port: u16, key: &[u8]) {
    let mut wire = Wire::open(port).await;
    wire.send(&message(0, &all![80_877_102_u32.to_be_bytes(), key])[1..]).await;
    assert_eq!(wire.next().await, None);
}
