//! A running `walcache run`. Dropping it kills it, and prints its log if the test is failing.

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Port, Process, Signal, until, until_some};

#[must_use = "dropping a daemon kills it"]
pub struct Daemon {
    /// Of `/metrics`, `/healthz` and `/readyz`.
    pub port: u16,
    process: Mutex<Process>,
    _reservation: Port,
}

impl Daemon {
    /// Runs a `walcache run` command, on an HTTP port of its own.
    pub fn spawn(mut command: Command, folder: &Path) -> Self {
        let port = Port::reserve().unwrap();
        command.arg("--listen").arg(port.address().to_string());
        let (_, log) = tempfile::NamedTempFile::with_suffix_in(".log", folder).unwrap().keep().unwrap();
        let process = Process::spawn(&mut command, &log, Signal::SIGKILL).unwrap();
        Self { port: port.number, process: Mutex::new(process), _reservation: port }
    }

    fn process(&self) -> MutexGuard<'_, Process> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn id(&self) -> u32 {
        self.process().id()
    }

    pub fn log(&self) -> String {
        self.process().log()
    }

    pub async fn until_logged(&self, phrase: &str) {
        until(&format!("the daemon logs {phrase:?}"), || async { self.log().contains(phrase) }).await;
    }

    pub fn signal(&self, signal: Signal) {
        self.process().signal(signal);
    }

    /// SIGKILL. The log can still be read.
    pub fn kill(&self) {
        self.process().end(Signal::SIGKILL).unwrap();
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exited().await
    }

    pub async fn exited(&self) -> ExitStatus {
        until_some("the daemon exits", || async { self.process().exit_status() }).await
    }

    pub fn is_running(&self) -> bool {
        self.process().exit_status().is_none()
    }

    /// The status and body of a GET, or `None` if nothing answers.
    pub async fn http(&self, path: &str) -> Option<(u16, String)> {
        let exchange = async {
            let mut stream = TcpStream::connect(("127.0.0.1", self.port)).await.ok()?;
            stream
                .write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())
                .await
                .ok()?;
            let mut response = String::new();
            stream.read_to_string(&mut response).await.ok()?;
            let (head, body) = response.split_once("\r\n\r\n")?;
            Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
        };
        tokio::time::timeout(Duration::from_secs(10), exchange).await.ok()?
    }

    /// Whether `/readyz` says so. Fails the test if the daemon has exited.
    pub async fn is_ready(&self) -> bool {
        assert!(self.is_running(), "the daemon has exited");
        matches!(self.http("/readyz").await, Some((200, _)))
    }

    pub async fn until_ready(&self) {
        until("the daemon is ready", || self.is_ready()).await;
    }

    pub async fn metrics(&self) -> String {
        until_some("/metrics answers", || self.http("/metrics")).await.1
    }

    /// The sum of a metric's series that have all of `labels`, or 0 if there are none:
    /// `daemon.metric("walcache_changes_total", &[("table", "t")])`.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        // A test of the manual holds it to what is exported. Otherwise a wrong name would pass for a count of 0.
        let family =
            ["_bucket", "_sum", "_count"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
        assert!(
            include_str!("../../../docs/metrics.md").contains(&format!("`{family}`")),
            "there is no metric {name}"
        );
        let metrics = self.metrics().await;
        let values = metrics.lines().filter_map(|line| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(label, value): &(&str, &str)| series.contains(&format!("{label}={value:?}"));
            let matches = (series.is_empty() || series.starts_with('{')) && labels.iter().all(has);
            matches.then(|| value.parse::<f64>().unwrap())
        });
        values.fold(0.0, |sum, value| sum + value)
    }

    /// The most memory that was ever resident. Linux only.
    pub fn peak_memory_mib(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            print_tail(&format!("daemon {}", self.id()), &self.log(), 60);
        }
    }
}

pub(super) fn print_tail(title: &str, log: &str, count: usize) {
    eprintln!("--- the log of {title} ends:");
    for line in log.lines().skip(log.lines().count().saturating_sub(count)) {
        eprintln!("{line:.600}");
    }
}
