//! The built `walcache` binary, with its default settings.

use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Sink, Tool};
use crate::Result;
use crate::plan::Plan;
use crate::rig::{self, Rig, until};
use crate::sandbox::{Port, Process};

/// How one daemon differs from the usual.
#[derive(Clone, Default)]
pub struct Setup {
    pub binary: Option<PathBuf>,
    /// The text of its `walcache.toml`.
    pub settings: String,
    pub postgres_url: Option<String>,
}

impl Setup {
    pub fn baseline(plan: &Plan) -> Option<Self> {
        plan.baseline.is_some().then(|| Self { binary: plan.baseline.clone(), ..Self::default() })
    }
}

pub struct Walcache {
    /// For its next start.
    pub setup: Setup,
    daemon: Option<Process>,
    port: Port,
    folder: PathBuf,
    postgres_url: String,
    redis_url: String,
    tables: Vec<String>,
}

impl Walcache {
    /// A daemon that has set itself up, and serves every table.
    pub async fn serving(rig: &Rig, tables: &[String]) -> Result<Self> {
        Self::serving_with(rig, tables, Setup::default()).await
    }

    pub async fn serving_with(rig: &Rig, tables: &[String], setup: Setup) -> Result<Self> {
        let mut walcache = Self {
            setup,
            daemon: None,
            port: Port::reserve()?,
            folder: rig.redis_server.folder.path().to_owned(),
            postgres_url: rig.postgres_server.url(),
            redis_url: rig.redis_server.url(),
            tables: tables.to_vec(),
        };
        walcache.start().await?;
        until("walcache is ready", async || walcache.is_ready().await).await?;
        Ok(walcache)
    }

    pub async fn is_ready(&mut self) -> Result<bool> {
        self.process_id()?;
        Ok(self.http("/readyz").await.is_ok_and(|response| response.split(' ').nth(1) == Some("200")))
    }

    /// Runs a command other than `run` to its end.
    pub async fn execute(&self, arguments: &[&str]) -> Result<String> {
        rig::output(&mut self.command(arguments).into()).await
    }

    /// The sum of a metric's series.
    pub async fn metric(&self, name: &str) -> Result<f64> {
        let page = self.http("/metrics").await?;
        let series = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        Ok(values.reduce(|sum, value| sum + value).ok_or_else(|| format!("walcache exports no {name}"))?)
    }

    async fn http(&self, path: &str) -> Result<String> {
        let (mut socket, mut response) = (TcpStream::connect(self.port.address()).await?, String::new());
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        socket.read_to_string(&mut response).await?;
        Ok(response)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let built = std::env::var_os("WALCACHE").unwrap_or(env!("CARGO_BIN_EXE_walcache").into());
        let mut command = Command::new(
            std::path::absolute(self.setup.binary.clone().unwrap_or(built.into())).unwrap_or_default(),
        );
        command.env_clear().current_dir(&self.folder).args(arguments);
        let postgres_url = self.setup.postgres_url.as_ref().unwrap_or(&self.postgres_url);
        command.args(["--postgres", postgres_url, "--redis", &self.redis_url]);
        command.args(self.tables.iter().flat_map(|table| ["--table", table]));
        command
    }
}

impl Sink for Walcache {
    const TOOL: Tool = Tool::Walcache;

    async fn start(&mut self) -> Result {
        std::fs::write(self.folder.join("walcache.toml"), &self.setup.settings)?;
        let mut run = self.command(&["run", "--listen", &self.port.address().to_string()]);
        self.daemon = Some(Process::spawn(&mut run, &self.folder.join("walcache.log"), Signal::SIGKILL)?);
        Ok(())
    }

    async fn stop(&mut self) -> Result {
        self.daemon.take().map_or(Ok(()), |mut daemon| Ok(daemon.end(Signal::SIGTERM)?))
    }

    fn process_id(&mut self) -> Result<u32> {
        let daemon = self.daemon.as_mut().ok_or("walcache is stopped")?;
        match daemon.exit_status() {
            None => Ok(daemon.id()),
            Some(status) => Err(format!("walcache ended with {status}:\n{}", daemon.log()).into()),
        }
    }
}
