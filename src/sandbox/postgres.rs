//! A throwaway Postgres that trusts loopback connections and allows logical replication.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};
use tempfile::TempDir;

use super::port::Port;
use super::process::Process;
use super::programs;

const SETTINGS: [(&str, &str); 6] = [
    ("listen_addresses", "127.0.0.1"),
    ("unix_socket_directories", ""),
    ("wal_level", "logical"),
    ("max_slot_wal_keep_size", "20GB"),
    ("fsync", "off"),
    ("timezone", "UTC"),
];

pub(crate) struct Postgres {
    /// Declared first, so that the server has ended before its files go.
    pub process: Option<Process>,
    pub port: Port,
    pub folder: TempDir,
    pub bin: PathBuf,
    /// Who runs the server when we are root, which Postgres refuses.
    owner: Option<User>,
}

impl Postgres {
    /// A running server with an empty UTF-8 database. Blocks for about a second.
    pub fn launch(settings: &[(&str, &str)]) -> io::Result<Self> {
        let mut server = Self::without_data()?;
        server.initdb(&["--encoding=UTF8"])?;
        server.configure(settings)?;
        server.start()?;
        Ok(server)
    }

    /// A port and a folder. The data directory does not exist yet.
    pub fn without_data() -> io::Result<Self> {
        let owner = geteuid().is_root().then(unprivileged_user).transpose()?;
        let (bin, port) = (programs::postgres_bin()?, Port::reserve()?);
        let server = Self { process: None, port, folder: TempDir::with_prefix("walcache-pg-")?, bin, owner };
        server.hand_over(server.folder.path())?;
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.port.address())
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Gives a file to the user that the server runs as.
    pub fn hand_over(&self, path: &Path) -> io::Result<()> {
        let Some(owner) = &self.owner else { return Ok(()) };
        chown(path, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))
    }

    /// One of Postgres's programs, to be run as the server's user.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bin.join(program));
        // No `PG*` variable may point it at a real server, and on macOS it will not start without a locale.
        command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C").current_dir(self.folder.path());
        if let Some(owner) = &self.owner {
            command.uid(owner.uid.as_raw()).gid(owner.gid.as_raw());
        }
        command
    }

    pub fn initdb(&self, options: &[&str]) -> io::Result<()> {
        let mut initdb = self.command("initdb");
        initdb.args(["--username=postgres", "--auth=trust", "--no-sync"]).args(options).arg(self.data());
        let reason = match initdb.output() {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(error) => error.to_string(),
        };
        let hint = self.owner.as_ref().map_or_else(String::new, |User { name, .. }| {
            format!("\nIt runs as `{name}`, who must be able to reach both PG_BIN and TMPDIR.")
        });
        Err(io::Error::other(format!("{}/initdb failed: {reason}{hint}", self.bin.display())))
    }

    /// Adds the sandbox's settings to the configuration file, then `settings`, which win.
    pub fn configure(&self, settings: &[(&str, &str)]) -> io::Result<()> {
        let mut file = File::options().append(true).open(self.data().join("postgresql.conf"))?;
        let mut all = SETTINGS.iter().chain(settings);
        all.try_for_each(|(name, value)| writeln!(file, "{name} = '{}'", value.replace('\'', "''")))
    }

    /// Blocks until the server accepts connections.
    pub fn start(&mut self) -> io::Result<()> {
        let mut postgres = self.command("postgres");
        postgres.arg("-D").arg(self.data()).args(["-p", &self.port.number.to_string()]);
        // SIGQUIT ends the backends and frees shared memory, which SIGKILL would leave behind.
        let mut process = Process::spawn(&mut postgres, &self.folder.path().join("log"), Signal::SIGQUIT)?;
        let (id, status) = (process.id().to_string(), self.data().join("postmaster.pid"));
        process.wait_until(|| fs::read_to_string(&status).is_ok_and(|status| says_ready(&status, &id)))?;
        self.process = Some(process);
        Ok(())
    }
}

/// Reads `postmaster.pid` as `pg_ctl` does: the process id comes first and the state eighth.
fn says_ready(status: &str, id: &str) -> bool {
    let lines: Vec<_> = status.lines().map(str::trim).collect();
    lines.first() == Some(&id) && matches!(lines.get(7), Some(&("ready" | "standby")))
}

fn unprivileged_user() -> io::Result<User> {
    let missing = || io::Error::other("Postgres will not run as root, and there is no user `nobody`");
    User::from_name("nobody")?.ok_or_else(missing)
}
