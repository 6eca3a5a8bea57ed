//! One measure's own Postgres and Redis, with a connection to each.

use std::process::Stdio;
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, AsyncTypedCommands, IntoConnectionInfo};
use tokio::process::Command;
use tokio_postgres::{Client, NoTls};

use crate::{Result, sandbox};

const PATIENCE: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(3);

/// No vacuum or checkpoint may start in the middle of one tool's turn.
const SETTINGS: [(&str, &str); 5] = [
    ("unix_socket_directories", "."),
    ("shared_buffers", "512MB"),
    ("autovacuum", "off"),
    ("max_wal_size", "32GB"),
    ("checkpoint_timeout", "1h"),
];

pub struct Rig {
    pub postgres: Client,
    pub redis: MultiplexedConnection,
    pub postgres_server: sandbox::Postgres,
    pub redis_server: sandbox::Redis,
}

impl Rig {
    pub async fn new() -> Result<Self> {
        let postgres_server = sandbox::Postgres::launch(&SETTINGS)?;
        let redis_server = sandbox::Redis::launch(&[])?;
        let address = redis_server.url().into_connection_info()?;
        let client = redis::Client::open(address.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
        let patient = AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
        let redis = client.get_multiplexed_async_connection_with_config(&patient).await?;
        Ok(Self { postgres: connect(&postgres_server).await?, redis, postgres_server, redis_server })
    }

    pub async fn sql(&self, statements: &str) -> Result {
        Ok(self.postgres.batch_execute(statements).await?)
    }

    /// Whether the query gives a row.
    pub async fn finds(&self, query: &str) -> Result<bool> {
        Ok(!self.postgres.query_typed(query, &[]).await?.is_empty())
    }

    pub async fn has_key(&self, key: &str) -> Result<bool> {
        Ok(self.redis.clone().exists(key).await?)
    }

    pub async fn keys(&self, pattern: &str) -> Result<Vec<String>> {
        Ok(self.redis.clone().keys(pattern).await?)
    }

    /// Asks the daemon for a plan of each statement, as a reader would.
    pub async fn want_plans(&self, statements: impl Iterator<Item = String>) -> Result {
        let mut wants = redis::pipe();
        for statement in statements {
            let want = serde_json::json!({"statement": statement, "schemas": ["pg_catalog", "public"]});
            wants.publish("walcache:~want", want.to_string());
        }
        Ok(wants.exec_async(&mut self.redis.clone()).await?)
    }

    /// One field of Redis's `INFO`.
    pub async fn redis_info(&self, field: &str) -> Result<Option<String>> {
        let info: redis::InfoDict = redis::cmd("INFO").query_async(&mut self.redis.clone()).await?;
        Ok(info.get(field))
    }

    /// One of Postgres's client programs, pointed at this server.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::from(self.postgres_server.command(name));
        let port = self.postgres_server.port.number.to_string();
        command.args(["--host=127.0.0.1", "--username=postgres", "--port", &port]);
        command.env("PGDATABASE", "postgres").kill_on_drop(true);
        command
    }
}

pub async fn connect(server: &sandbox::Postgres) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(&server.url(), NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// Runs a program to its end and gives what it printed.
pub async fn output(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let ended = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let ended = ended.map_err(|error| format!("cannot run {name}: {error}"))?;
    if !ended.status.success() {
        return Err(format!("{name} failed: {}", String::from_utf8_lossy(&ended.stderr).trim()).into());
    }
    Ok(String::from_utf8(ended.stdout)?)
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if holds().await? {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
    Err(format!("waited {PATIENCE:?} in vain until {what}").into())
}
