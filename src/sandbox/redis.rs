//! A throwaway Redis or Valkey that saves nothing unless told to.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::port::Port;
use super::process::Process;
use super::programs;

pub(crate) struct Redis {
    /// Declared first, so that the server has ended before its files go.
    pub process: Option<Process>,
    pub port: Port,
    pub folder: TempDir,
    pub program: PathBuf,
    pub arguments: Vec<String>,
}

impl Redis {
    /// A running server. `arguments` come last on its command line.
    pub fn launch(arguments: &[&str]) -> io::Result<Self> {
        let mut server = Self {
            process: None,
            port: Port::reserve()?,
            folder: TempDir::with_prefix("walcache-redis-")?,
            program: programs::redis_server()?,
            arguments: arguments.iter().map(ToString::to_string).collect(),
        };
        let settings = format!("bind 127.0.0.1\nport {}\nsave \"\"\n", server.port.number);
        fs::write(server.settings_file(), settings)?;
        server.start()?;
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port.address())
    }

    /// Blocks until the server answers.
    pub fn start(&mut self) -> io::Result<()> {
        let mut redis = Command::new(&self.program);
        redis.arg(self.settings_file()).arg("--dir").arg(self.folder.path()).args(&self.arguments);
        let mut process = Process::spawn(&mut redis, &self.folder.path().join("log"), Signal::SIGKILL)?;
        // Any other error, such as a demand for a password, comes from a server that is up.
        process.wait_until(|| {
            self.ping().is_ok_and(|reply| !reply.is_empty() && !reply.starts_with("-LOADING"))
        })?;
        self.process = Some(process);
        Ok(())
    }

    fn settings_file(&self) -> PathBuf {
        self.folder.path().join("redis.conf")
    }

    fn ping(&self) -> io::Result<String> {
        let mut stream = TcpStream::connect(self.port.address())?;
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        stream.write_all(b"PING\r\n")?;
        let mut reply = String::new();
        BufReader::new(stream).read_line(&mut reply)?;
        Ok(reply)
    }
}
