//! A parsed connection string. Parsing reads no file and opens no socket.
//!
//! tokio-postgres's parser is not used. It refuses `sslmode=verify-full` and every certificate parameter, and
//! reads neither the `PG*` variables nor the password file. libpq itself would make each build need its C library.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio_postgres::config::ChannelBinding;

use super::parameters::{Environment, Parameters, invalid};
use super::passfile;
use super::security::Security;
use crate::error::Result;
use crate::net::url::parse_port;
use crate::net::{Address, Keepalive, url_file};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_SOCKET_DIRECTORY: &str = if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "/tmp" };

/// Has no `Debug`, which would show the password.
#[derive(Clone)]
pub(crate) struct Conninfo {
    pub(super) hosts: Vec<Host>,
    pub(super) user: String,
    pub(super) database: String,
    pub(super) password: Option<String>,
    pub(super) passfile: Option<PathBuf>,
    pub(super) options: Option<String>,
    pub(super) application_name: String,
    pub(super) timeout: Duration,
    pub(super) keepalive: Keepalive,
    pub(super) security: Security,
    pub(super) channel_binding: ChannelBinding,
    /// `target_session_attrs=read-write`: also skip a primary that is read-only by default.
    pub(super) writable_only: bool,
    /// For looking at one host, whatever its part is.
    pub(super) accepts_standby: bool,
    /// Set once a pooler has rejected startup options; shared by all clones.
    pub(super) options_rejected: Arc<AtomicBool>,
    /// Where the string came from, to be read again for each connection.
    file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Host {
    /// What the certificate and the password file call it, or a socket's directory.
    pub name: String,
    pub port: u16,
    pub address: Address,
}

impl Conninfo {
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_in(text, &|variable| match variable {
            "USER" => whoami::username().ok(),
            "HOME" => std::env::home_dir()?.into_os_string().into_string().ok(),
            _ => std::env::var(variable).ok(),
        })
    }

    pub(super) fn parse_in(text: &str, environment: Environment<'_>) -> Result<Self> {
        let mut given = Parameters::read(text, environment)?;
        let home = environment("HOME").map(PathBuf::from);
        let user = given.text("user").or_else(|| environment("USER"));
        let user = user.ok_or_else(|| invalid("it names no user"))?;
        let fallback_name = given.text("fallback_application_name").unwrap_or_else(|| "walcache".into());
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let targets = [("any", false), ("primary", false), ("read-write", true)];
        let conninfo = Self {
            hosts: hosts(&mut given)?,
            database: given.text("dbname").unwrap_or_else(|| user.clone()),
            user,
            password: given.text("password"),
            passfile: given
                .text("passfile")
                .map(PathBuf::from)
                .or_else(|| Some(home.as_ref()?.join(".pgpass"))),
            options: given.text("options"),
            application_name: given.text("application_name").unwrap_or(fallback_name),
            timeout: match given.number::<i32>("connect_timeout")? {
                None => DEFAULT_TIMEOUT,
                Some(..=0) => Duration::MAX,
                Some(seconds) => Duration::from_secs(seconds.unsigned_abs().into()),
            },
            keepalive: keepalive(&mut given)?,
            security: Security::take(&mut given, home.as_deref())?,
            channel_binding: given.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer),
            writable_only: given.choice("target_session_attrs", &targets)?.unwrap_or(false),
            accepts_standby: false,
            options_rejected: Arc::default(),
            file: None,
        };
        given.tolerate("client_encoding", &["UTF8", "utf8", "UTF-8", "utf-8", "auto"])?;
        given.tolerate("gssencmode", &["disable", "prefer"])?;
        given.tolerate("load_balance_hosts", &["disable"])?;
        given.finish()?;
        Ok(conninfo)
    }

    pub fn following(self, file: Option<PathBuf>) -> Self {
        Self { file, ..self }
    }

    /// What a new connection is to use.
    pub fn current(&self) -> Cow<'_, Self> {
        let Some(mut new) = self.file.as_ref().and_then(|file| url_file::reread(file, Self::parse)) else {
            return Cow::Borrowed(self);
        };
        // The daemon looks for its first name in synchronous_standby_names, so it must not take another.
        new.application_name.clone_from(&self.application_name);
        if new.hosts == self.hosts {
            new.options_rejected = self.options_rejected.clone();
        }
        Cow::Owned(new)
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn database(&self) -> &str {
        &self.database
    }

    pub fn application_name(&self) -> &str {
        &self.application_name
    }

    pub fn channel_binding(&self) -> ChannelBinding {
        self.channel_binding
    }

    /// The `options` of a startup packet. Ours come last, so that they win.
    pub fn options(&self, settings: &[(&str, &str)]) -> String {
        let escape = |text: &str| -> String {
            let needs_escape = |c: char| c == '\\' || c.is_whitespace();
            text.chars().flat_map(|c| needs_escape(c).then_some('\\').into_iter().chain([c])).collect()
        };
        let ours = settings.iter().map(|(name, value)| format!("-c {name}={}", escape(value)));
        self.options.iter().cloned().chain(ours).collect::<Vec<_>>().join(" ")
    }

    /// The file is read anew each time, so that a rotated password needs no restart.
    pub(super) fn password_for(&self, host: &Host) -> Option<String> {
        self.password.clone().or_else(|| {
            let name = if host.name == DEFAULT_SOCKET_DIRECTORY { "localhost" } else { &host.name };
            let wanted = [name, &host.port.to_string(), &self.database, &self.user];
            passfile::find(&passfile::read(self.passfile.as_ref()?)?, wanted)
        })
    }
}

fn hosts(given: &mut Parameters) -> Result<Vec<Host>> {
    let (names, addresses, ports) = (given.list("host"), given.list("hostaddr"), given.list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if [&names, &addresses].iter().any(|list| !list.is_empty() && list.len() != count) {
        return Err(invalid("`host` and `hostaddr` must list the same number of hosts"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(invalid("`port` must give one port, or one for each host"));
    }
    let nth = |list: &[String], index: usize| list.get(index).cloned().unwrap_or_default();
    let host = |index| {
        let port = nth(&ports, if ports.len() == 1 { 0 } else { index });
        Host::new(nth(&names, index), nth(&addresses, index), parse_port(&port, DEFAULT_PORT)?)
    };
    (0..count).map(host).collect::<Result<_, _>>().map_err(invalid)
}

fn keepalive(given: &mut Parameters) -> Result<Keepalive> {
    let mut positive = |name| given.number::<u32>(name).map(|number| number.filter(|&number| number > 0));
    let seconds = |number: u32| Duration::from_secs(number.into());
    Ok(Keepalive {
        idle: positive("keepalives_idle")?.map(seconds),
        interval: positive("keepalives_interval")?.map(seconds),
        count: positive("keepalives_count")?,
        user_timeout: positive("tcp_user_timeout")?.map(|millis| Duration::from_millis(millis.into())),
        disabled: given.number::<i32>("keepalives")? == Some(0),
    })
}

impl Host {
    fn new(name: String, hostaddr: String, port: u16) -> Result<Self, &'static str> {
        if !hostaddr.is_empty() {
            hostaddr.parse::<IpAddr>().map_err(|_| "`hostaddr` must be a numeric IP address")?;
            let name = if name.is_empty() { hostaddr.clone() } else { name };
            return Ok(Self { name, port, address: Address::tcp(hostaddr, port) });
        }
        let name = if name.is_empty() { DEFAULT_SOCKET_DIRECTORY.to_owned() } else { name };
        let address = if name.starts_with('/') {
            Address::Unix(Path::new(&name).join(format!(".s.PGSQL.{port}")))
        } else if name.contains('@') {
            return Err("`host` must be a name, an address or a socket's directory");
        } else {
            Address::tcp(&name, port)
        };
        Ok(Self { name, port, address })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Address::tcp(&self.name, self.port).fmt(f)
    }
}

impl fmt::Display for Conninfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.hosts.iter().map(Host::to_string).collect::<Vec<_>>();
        write!(f, "{}/{}", hosts.join(","), self.database)
    }
}
