//! The proxy's settings. One type serves as its flags, its variables and the file's `[proxy]`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::Config;
use super::units::{Size, Span, Tolerance};
use crate::error::{Error, Result};

pub(crate) const DEFAULT_PROXY: &str = "127.0.0.1:6543";
const VARIABLE: &str = "WALCACHE_PROXY";

#[derive(Clone, Default, clap::Args, Deserialize)]
#[command(next_help_heading = "Proxy")]
#[serde(default, deny_unknown_fields, expecting = "a section, [proxy]")]
pub(crate) struct ProxyOptions {
    /// Where applications connect [default: 127.0.0.1:6543]
    #[arg(id = "proxy", long = "proxy", value_name = "ADDRESS", env = VARIABLE)]
    #[arg(num_args = 0..=1, default_missing_value = "")]
    listen: Option<String>,
    /// Where to serve the proxy's /metrics, /healthz and /readyz
    #[arg(long = "proxy-metrics", value_name = "ADDRESS", env = "WALCACHE_PROXY_METRICS")]
    metrics: Option<String>,
    /// The certificate that clients are shown, in PEM
    #[arg(long = "proxy-tls-certificate", value_name = "FILE", env = "WALCACHE_PROXY_TLS_CERTIFICATE")]
    tls_certificate: Option<PathBuf>,
    /// Its private key
    #[arg(long = "proxy-tls-key", value_name = "FILE", env = "WALCACHE_PROXY_TLS_KEY")]
    tls_key: Option<PathBuf>,
    /// Take clients from other machines without TLS
    #[arg(long = "proxy-allow-plaintext", value_name = "BOOL", env = "WALCACHE_PROXY_ALLOW_PLAINTEXT")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    allow_plaintext: Option<bool>,
    /// Let a hit lack other sessions' commits of this age [default: 0]
    #[arg(long = "proxy-allow-stale", value_name = "DURATION", env = "WALCACHE_PROXY_ALLOW_STALE")]
    allow_stale: Option<Tolerance>,
    /// How much of the cache to keep in the process [default: 64MiB]
    #[arg(long = "proxy-memory", value_name = "SIZE", env = "WALCACHE_PROXY_MEMORY")]
    memory: Option<Size<1_000_000>>,
    /// The most clients at once [default: 2000]
    #[arg(long = "proxy-max-connections", value_name = "COUNT", env = "WALCACHE_PROXY_MAX_CONNECTIONS")]
    max_connections: Option<NonZeroU16>,
    /// How long a client has to log in [default: 30s]
    #[arg(long = "proxy-login-timeout", value_name = "DURATION", env = "WALCACHE_PROXY_LOGIN_TIMEOUT")]
    login_timeout: Option<Span>,
    /// How long running transactions have to end after SIGTERM [default: 20s]
    #[arg(long = "proxy-shutdown-timeout", value_name = "DURATION", env = "WALCACHE_PROXY_SHUTDOWN_TIMEOUT")]
    shutdown_timeout: Option<Span>,
}

impl ProxyOptions {
    /// Whether `run` is to serve as a proxy too. The file does not decide that, since daemons and proxies share it.
    pub fn is_asked_for(&self) -> bool {
        self.listen.is_some()
    }
}

pub(crate) struct ProxySettings {
    pub listen: SocketAddr,
    pub metrics: Option<SocketAddr>,
    /// The certificate and its key.
    pub tls: Option<[PathBuf; 2]>,
    pub allow_plaintext: bool,
    pub allow_stale: Duration,
    pub memory: usize,
    pub max_connections: usize,
    pub login_timeout: Duration,
    pub shutdown_timeout: Duration,
}

impl Config {
    pub fn proxy(&self, given: ProxyOptions) -> Result<ProxySettings> {
        let file = self.proxy.clone();
        // `--proxy` with no address hides the variable from the parser.
        let addresses = [given.listen, std::env::var(VARIABLE).ok(), file.listen];
        let listen = addresses.into_iter().flatten().find(|address| !address.is_empty());
        let seconds = |span: Option<Span>, default| span.map_or(Duration::from_secs(default), |span| span.0);
        let settings = ProxySettings {
            listen: address("listen", listen.as_deref().unwrap_or(DEFAULT_PROXY))?,
            metrics: given.metrics.or(file.metrics).map(|text| address("metrics", &text)).transpose()?,
            tls: match (given.tls_certificate.or(file.tls_certificate), given.tls_key.or(file.tls_key)) {
                (Some(certificate), Some(key)) => Some([certificate, key]),
                (None, None) => None,
                _ => {
                    return Err(Error::usage("the proxy needs both tls_certificate and tls_key, or neither"));
                }
            },
            allow_plaintext: given.allow_plaintext.or(file.allow_plaintext).unwrap_or(false),
            allow_stale: given.allow_stale.or(file.allow_stale).map_or(Duration::ZERO, |age| age.0),
            memory: given.memory.or(file.memory).map_or(64 << 20, |size| size.0 as usize),
            max_connections: given
                .max_connections
                .or(file.max_connections)
                .map_or(2000, |most| most.get().into()),
            login_timeout: seconds(given.login_timeout.or(file.login_timeout), 30),
            shutdown_timeout: seconds(given.shutdown_timeout.or(file.shutdown_timeout), 20),
        };
        if self.postgres.leads_to(settings.listen) {
            return Err(Error::usage(format!(
                "Postgres's URL has the proxy's own address, {}, which is for applications: give walcache Postgres's \
                 address, in WALCACHE_POSTGRES",
                settings.listen
            )));
        }
        if !settings.listen.ip().is_loopback() && settings.tls.is_none() && !settings.allow_plaintext {
            return Err(Error::usage(format!(
                "other machines can reach the proxy at {}, so it needs TLS: give --proxy-tls-certificate and \
                 --proxy-tls-key, or on a network that you trust --proxy-allow-plaintext",
                settings.listen
            )));
        }
        if settings.allow_stale > self.settings.max_staleness() {
            return Err(Error::usage(
                "the proxy's allow_stale is above max_staleness: lower it, or raise that",
            ));
        }
        Ok(settings)
    }
}

fn address(setting: &str, text: &str) -> Result<SocketAddr> {
    text.to_socket_addrs().ok().and_then(|mut found| found.next()).ok_or_else(|| {
        Error::usage(format!(
            "the proxy's {setting} is {text:?}, which is not an address: write it like {DEFAULT_PROXY}"
        ))
    })
}
