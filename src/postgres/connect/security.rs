//! The `ssl*` parameters.

use std::path::{Path, PathBuf};

use rustls::ClientConfig;
use rustls::version::{TLS12, TLS13};

use super::parameters::{Parameters, invalid};
use crate::error::{Error, Result};
use crate::net::tls::{Roots, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: &[(&str, Mode)] = &[
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

const VERSIONS: &[(&str, u8)] = &[("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

#[derive(Clone, Debug)]
pub(super) struct Security {
    pub mode: Mode,
    /// `sslnegotiation=direct`: start with the TLS handshake instead of asking first.
    pub direct: bool,
    send_name: bool,
    pub send_certificate: bool,
    roots: Option<Roots>,
    revocations: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    /// `~/.postgresql`, whose files count when they exist. A file that is named must exist.
    defaults: Option<PathBuf>,
    versions: Vec<&'static rustls::SupportedProtocolVersion>,
}

impl Security {
    pub fn take(given: &mut Parameters, home: Option<&Path>) -> Result<Self> {
        let roots = given.text("sslrootcert");
        let roots = roots.map(|path| if path == "system" { Roots::System } else { Roots::File(path.into()) });
        let system_roots = roots == Some(Roots::System);
        let required = given.choice("requiressl", &[("0", Mode::Prefer), ("1", Mode::Require)])?;
        let default = if system_roots { Mode::VerifyFull } else { required.unwrap_or(Mode::Prefer) };
        let mode = given.choice("sslmode", MODES)?.unwrap_or(default);
        if system_roots && mode != Mode::VerifyFull {
            return Err(invalid("`sslrootcert=system` needs `sslmode=verify-full`"));
        }
        let direct = given.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
        if direct && mode < Mode::Require {
            return Err(invalid("`sslnegotiation=direct` needs `sslmode=require` or stricter"));
        }
        let oldest = given.choice("ssl_min_protocol_version", VERSIONS)?.unwrap_or(2);
        let newest = given.choice("ssl_max_protocol_version", &VERSIONS[2..])?.unwrap_or(3);
        if newest < oldest {
            return Err(invalid("`ssl_max_protocol_version` is below `ssl_min_protocol_version`"));
        }
        let versions = [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(n, _)| (oldest..=newest).contains(n));
        given.tolerate("sslcompression", &["0"])?;
        Ok(Self {
            mode,
            direct,
            send_name: given.choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
            send_certificate: given.choice("sslcertmode", &[("disable", false), ("allow", true)])?
                != Some(false),
            roots,
            revocations: given.text("sslcrl").map(PathBuf::from),
            certificate: given.text("sslcert").map(PathBuf::from),
            key: given.text("sslkey").map(PathBuf::from),
            defaults: home.map(|home| home.join(".postgresql")),
            versions: versions.map(|(_, version)| version).collect(),
        })
    }

    pub fn load(&self) -> Result<ClientConfig> {
        let mut config = self.settings(&Path::exists)?.load()?;
        config.enable_sni = self.send_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }

    pub fn settings(&self, exists: &dyn Fn(&Path) -> bool) -> Result<Settings> {
        let default = |name| Some(self.defaults.as_ref()?.join(name)).filter(|path| exists(path));
        // As in libpq, roots are checked whenever there are any, whatever the mode.
        let roots = self.roots.clone().or_else(|| default("root.crt").map(Roots::File));
        if roots.is_none() && (self.mode >= Mode::VerifyCa || self.revocations.is_some()) {
            return Err(Error::usage(
                "there is no root certificate to check its certificate against; set `sslrootcert` to a file, \
                 or to `system`",
            ));
        }
        let certificate = self.certificate.clone().or_else(|| default("postgresql.crt"));
        let key = self.key.clone().or_else(|| default("postgresql.key"));
        let identity = match certificate.filter(|_| self.send_certificate) {
            Some(certificate) => {
                Some((certificate, key.ok_or_else(|| Error::usage("`sslcert` needs `sslkey` as well; if it is the authority's certificate, as in Prisma, call it `sslrootcert`"))?))
            }
            None => None,
        };
        Ok(Settings {
            roots,
            revocations: self.revocations.clone().or_else(|| default("root.crl")),
            check_name: self.mode == Mode::VerifyFull,
            alias: None,
            identity,
            versions: self.versions.clone(),
        })
    }
}
