//! One connection to one server.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, Value};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::refusal::{TLS, explain, explain_reply};
use super::url::Login;
use crate::error::{Error, Result};
use crate::net::tls::{self, Settings};
use crate::net::{Address, Driver, Keepalive, Socket};

const OLDEST_MAJOR_VERSION: u32 = 7;

/// Opening takes several round trips and perhaps a TLS handshake, which a timeout meant for one `GET` would cut short.
const SHORTEST_OPENING: Duration = Duration::from_secs(3);

/// Commands that can wait for the socket before their senders have to.
const QUEUED_COMMANDS: usize = 512;

/// The socket closes when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Node(Arc<Shared>);

struct Shared {
    address: String,
    connection: MultiplexedConnection,
    sampling_cursor: AtomicU64,
    /// How to reach the same server again.
    route: (Dialer, Address),
    _driver: Driver,
}

impl Node {
    pub fn address(&self) -> &str {
        &self.0.address
    }

    /// The `SCAN` cursor at which sampling goes on. It is of no use on another connection.
    pub fn sampling_cursor(&self) -> &AtomicU64 {
        &self.0.sampling_cursor
    }

    pub async fn query<T: FromRedisValue>(&self, cmd: &Cmd) -> Result<T> {
        cmd.query_async(&mut self.0.connection.clone())
            .await
            .map_err(|error| self.with_address(explain(error)))
    }

    /// If several commands fail, the error is the first one's.
    pub async fn pipeline<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T> {
        pipeline
            .query_async(&mut self.0.connection.clone())
            .await
            .map_err(|error| self.with_address(explain(error)))
    }

    /// Each command's own reply or error.
    pub async fn each_of(&self, pipeline: &mut Pipeline) -> Result<Vec<Result<Value>>> {
        let replies: Vec<Value> = self.pipeline(pipeline.ignore_errors()).await?;
        let checked = |reply| match reply {
            Value::ServerError(reply) => Err(self.with_address(explain_reply(&reply))),
            value => Ok(value),
        };
        Ok(replies.into_iter().map(checked).collect())
    }

    /// Another socket to this server, logged in with what `url` holds now.
    pub(super) async fn open_socket(&self, url: &super::url::RedisUrl) -> Result<Box<dyn Socket>> {
        let (dialer, address) = &self.0.route;
        let dialer = Dialer { login: url.current().login.clone(), ..dialer.clone() };
        let opening = async {
            let mut socket = dialer.socket(address).await?;
            dialer.greet(&mut socket).await.map(|_| socket)
        };
        let late = |_| Err(Error::redis("no answer in time"));
        let opened = tokio::time::timeout(dialer.timeout.max(SHORTEST_OPENING), opening).await;
        opened.unwrap_or_else(late).map_err(|error| self.with_address(error))
    }

    pub(super) fn with_address(&self, error: Error) -> Error {
        with_address(self.address(), error)
    }
}

fn with_address(address: &str, error: Error) -> Error {
    error.reword(|why| format!("Redis at {address}: {why}"))
}

/// What a server says of itself in answer to `HELLO`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ServerRole {
    pub cluster: bool,
    pub sentinel: bool,
    pub replica: bool,
}

/// How to reach and log in to any server of one URL.
#[derive(Clone)]
pub(super) struct Dialer {
    pub login: Login,
    pub tls: Option<Settings>,
    pub timeout: Duration,
}

impl Dialer {
    /// For a server that `seed` named. Servers name each other by IP address, so its certificate may be for
    /// the host in the URL instead.
    pub fn introduced_by(&self, seed: &Address) -> Self {
        let alias = seed.host().map(str::to_owned);
        Self { tls: self.tls.clone().map(|tls| Settings { alias, ..tls }), ..self.clone() }
    }

    pub async fn open(&self, address: &Address) -> Result<(Node, ServerRole)> {
        // A server without TLS never answers a handshake, so a timeout has to mention TLS.
        let over = if self.tls.is_some() { " over TLS" } else { "" };
        let patience = self.timeout.max(SHORTEST_OPENING);
        let late = |_| Err(Error::redis(format!("no answer{over} within {patience:?}")));
        let outcome = tokio::time::timeout(patience, self.try_open(address)).await.unwrap_or_else(late);
        outcome.map_err(|error| with_address(&address.to_string(), error))
    }

    async fn try_open(&self, address: &Address) -> Result<(Node, ServerRole)> {
        let mut socket = self.socket(address).await?;
        let role = self.greet(&mut socket).await?;
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(Some(self.timeout))
            .set_pipeline_buffer_size(QUEUED_COMMANDS);
        // The login is done, so the crate is to send nothing of its own.
        let silent = RedisConnectionInfo::default().set_skip_set_lib_name();
        let (connection, task) =
            MultiplexedConnection::new_with_config(&silent, socket, config).await.map_err(explain)?;
        let shared = Shared {
            address: address.to_string(),
            connection,
            sampling_cursor: AtomicU64::new(0),

            route: (self.clone(), address.clone()),
            _driver: Driver::spawn(task),
        };
        Ok((Node(Arc::new(shared)), role))
    }

    async fn socket(&self, address: &Address) -> Result<Box<dyn Socket>> {
        let socket = address.open(Keepalive::default()).await.map_err(|error| TLS.explain(&error))?;
        let Some(tls) = &self.tls else { return Ok(socket) };
        let handshake = tls::handshake(tls.load()?, address.host().unwrap_or_default(), socket);
        Ok(Box::new(handshake.await.map_err(|error| TLS.explain(&error))?))
    }

    /// Logs in before the `redis` crate takes the socket over. That would report a refused client certificate
    /// only as a closed connection.
    async fn greet(&self, socket: &mut Box<dyn Socket>) -> Result<ServerRole> {
        let Login { user, password, database } = &self.login;
        if !user.is_empty() || !password.is_empty() {
            let user = Some(user).filter(|user| !user.is_empty());
            if let Value::ServerError(reply) =
                self.ask(socket, redis::cmd("AUTH").arg(user).arg(password)).await?
            {
                let needless = reply.details().is_some_and(|why| why.contains("without any password"));
                let why = "it has no password, but the Redis URL gives one; remove it";
                return Err(if needless { Error::redis(why).definite() } else { explain_reply(&reply) });
            }
        }
        let role = match self.ask(socket, redis::cmd("HELLO").arg(2)).await? {
            Value::ServerError(reply)
                if reply.details().is_some_and(|why| why.starts_with("unknown command")) =>
            {
                let info = self.ask(socket, redis::cmd("INFO").arg("server")).await?;
                let info: String = redis::from_redis_value(info).unwrap_or_default();
                check_version(info.lines().find_map(|line| line.strip_prefix("redis_version:")))?;
                return Err(
                    Error::redis("it lacks HELLO, as a proxy might; connect to Redis itself").definite()
                );
            }
            Value::ServerError(reply) => return Err(explain_reply(&reply)),
            fields => ServerRole::read(fields)?,
        };
        if *database != 0
            && let Value::ServerError(reply) = self.ask(socket, redis::cmd("SELECT").arg(database)).await?
        {
            let error = explain_reply(&reply).reword(|why| format!("cannot use database {database}: {why}"));
            return Err(if reply.code() == "ERR" { error.definite() } else { error });
        }
        Ok(role)
    }

    async fn ask(&self, socket: &mut Box<dyn Socket>, command: &Cmd) -> Result<Value> {
        // If the write fails, the read says why.
        let _ = socket.write_all(&command.get_packed_command()).await;
        let _ = socket.flush().await;
        let mut reader = BufReader::new(socket);
        let closed = match reader.fill_buf().await {
            Ok([_, ..]) => {
                return redis::parse_redis_value_async(&mut Default::default(), &mut reader)
                    .await
                    .map_err(explain);
            }
            Ok([]) => Error::redis("it closed the connection"),
            Err(error) => TLS.explain(&error),
        };
        Err(if self.tls.is_some() {
            closed
        } else {
            closed.reword(|why| format!("{why}; if it wants TLS, use rediss://"))
        })
    }
}

impl ServerRole {
    fn read(fields: Value) -> Result<Self> {
        let fields: HashMap<String, Value> =
            redis::from_redis_value(fields).map_err(|error| explain(error.into()))?;
        let field = |name: &str| match fields.get(name) {
            Some(Value::BulkString(text)) => str::from_utf8(text).ok(),
            Some(Value::SimpleString(text)) => Some(text.as_str()),
            _ => None,
        };
        check_version(field("version"))?;
        Ok(Self {
            cluster: field("mode") == Some("cluster"),
            sentinel: field("mode") == Some("sentinel"),
            replica: matches!(field("role"), Some("replica" | "slave")),
        })
    }
}

fn check_version(version: Option<&str>) -> Result<()> {
    let version = version.unwrap_or("unknown");
    match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
        Some(OLDEST_MAJOR_VERSION..) => Ok(()),
        _ => Err(Error::redis(format!(
            "its version is {version}, and walcache needs Redis 7 or later; see docs/hosting.md"
        ))
        .definite()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_server_is_refused_with_its_version() {
        assert!(check_version(Some("7.0.0")).is_ok() && check_version(Some("10.1.0")).is_ok());
        let error = check_version(Some("6.2.14")).unwrap_err();
        assert!(error.definite && error.message.contains("6.2.14"));
    }
}
