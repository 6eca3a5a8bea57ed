//! A parsed Redis URL. Parsing reads no file and opens no socket.
//!
//! The `redis` crate's parser takes one host, and has no parameters for Sentinel or for certificates.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::dialect::DIALECT;
use super::slots::Member;
use crate::error::{Error, Result};
use crate::net::Address;
use crate::net::tls::{Roots, Settings};
use crate::net::url::{Url, parse_port};
use crate::net::url_file;

const DEFAULT_PORT: u16 = 6379;
const DEFAULT_SENTINEL_PORT: u16 = 26379;
const SCHEMES: &str =
    "it must start with redis://, rediss://, redis+sentinel://, rediss+sentinel:// or unix://";

/// Has no `Debug`, which would show the passwords.
#[derive(Clone)]
pub(crate) struct RedisUrl {
    /// Data nodes, or the sentinels when there is a `service`.
    pub(super) seeds: Vec<Address>,
    pub(super) login: Login,
    pub(super) service: Option<Service>,
    pub(super) tls: Option<Settings>,
    /// The Cluster as last seen, shared by all clones, so that it is found again if the URL's only host dies.
    pub(super) members: Arc<Mutex<Vec<Member>>>,
    /// Where the URL came from, to be read again for each connection.
    file: Option<PathBuf>,
}

/// An empty user is the default one; with an empty password too, nothing is sent.
#[derive(Clone, Default)]
pub(super) struct Login {
    pub user: String,
    pub password: String,
    pub database: u32,
}

#[derive(Clone)]
pub(super) struct Service {
    pub name: String,
    pub login: Login,
}

type Parameters = BTreeMap<String, String>;

impl RedisUrl {
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(text.trim()).map_err(|why| Error::usage(format!("the Redis URL cannot be used: {why}")))
    }

    pub fn following(self, file: Option<PathBuf>) -> Self {
        Self { file, ..self }
    }

    pub(super) fn current(&self) -> Cow<'_, Self> {
        match self.file.as_ref().and_then(|file| url_file::reread(file, Self::parse)) {
            Some(new) if new.seeds == self.seeds => Cow::Owned(Self { members: self.members.clone(), ..new }),
            Some(moved) => Cow::Owned(moved),
            None => Cow::Borrowed(self),
        }
    }

    fn read(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").ok_or(SCHEMES)?;
        let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis");
        let unverified = rest.strip_suffix("#insecure");
        let mut url = Url::split(unverified.unwrap_or(rest))?;
        url.parameters.extend(unverified.map(|_| ("skip_verify".into(), "true".into())));
        url.parameters = DIALECT.translate(url.parameters)?;
        let mut given: Parameters = url.parameters.iter().cloned().collect();
        let (seeds, service, database) = match scheme.as_str() {
            "redis" | "rediss" => (seeds(&url, DEFAULT_PORT)?, None, url.path.as_str()),
            "redis+sentinel" | "rediss+sentinel" => {
                let (name, database) = url.path.split_once('/').unwrap_or((&url.path, ""));
                (seeds(&url, DEFAULT_SENTINEL_PORT)?, Some(service(name, &mut given)?), database)
            }
            "unix" | "redis+unix" | "redis+socket" => (vec![socket(&url)?], None, ""),
            _ => return Err(SCHEMES.into()),
        };
        let login = Login {
            user: given.remove("user").unwrap_or_else(|| url.user.clone()),
            password: given.remove("password").unwrap_or_else(|| url.password.clone()),
            database: match given.remove("db").as_deref().unwrap_or(database) {
                "" => 0,
                number => {
                    number.parse().map_err(|_| "the database must be a number, as in redis://host/2")?
                }
            },
        };
        let encrypted = match (scheme.starts_with("rediss"), given.remove("tls").as_deref()) {
            (true, Some("false")) => {
                return Err("rediss:// turns TLS on and a parameter turns it off; keep one".into());
            }
            (by_scheme, by_parameter) => by_scheme || by_parameter == Some("true"),
        };
        let tls = encrypted.then(|| tls(&mut given)).transpose()?;
        match given.keys().next() {
            Some(name) => Err(refuse(name, &url)),
            None => Ok(Self { seeds, login, service, tls, members: Arc::default(), file: None }),
        }
    }
}

fn refuse(name: &str, url: &Url) -> String {
    let after_a_password = url.parameters.windows(2).any(|w| w[0].0.ends_with("password") && w[1].0 == name);
    match name {
        "cacert" | "cert" | "key" | "verify" | "ssl_check_hostname" => {
            format!("`{name}`, however it is spelled, needs TLS; use rediss://")
        }
        "sentinel_user" | "sentinel_password" => format!("`{name}` needs redis+sentinel://"),
        _ if after_a_password => {
            "the parameter after the password is unknown; write an `&` in it as %26".into()
        }
        _ => format!("`{name}` is not supported; remove it"),
    }
}

fn seeds(url: &Url, default_port: u16) -> Result<Vec<Address>, &'static str> {
    let seed = |(host, port): &(String, String)| {
        if host.is_empty() || host.contains(['#', ' ']) {
            return Err("it needs a host, as in redis://host:6379");
        }
        Ok(Address::tcp(host, parse_port(port, default_port)?))
    };
    url.hosts.iter().map(seed).collect()
}

fn socket(url: &Url) -> Result<Address, &'static str> {
    match url.hosts.as_slice() {
        [(host, _)] if host.is_empty() && !url.path.is_empty() => {
            Ok(Address::Unix(format!("/{}", url.path).into()))
        }
        _ => Err("a socket needs its whole path, as in unix:///run/redis.sock"),
    }
}

fn service(name: &str, given: &mut Parameters) -> Result<Service, &'static str> {
    if name.is_empty() {
        return Err("it needs the name that Sentinel monitors, as in redis+sentinel://host/name");
    }
    let mut take = |name| given.remove(name).unwrap_or_default();
    let login = Login { user: take("sentinel_user"), password: take("sentinel_password"), database: 0 };
    Ok(Service { name: name.to_owned(), login })
}

fn tls(given: &mut Parameters) -> Result<Settings, &'static str> {
    let mut path = |name| given.remove(name).map(PathBuf::from);
    let (roots, certificate, key) = (path("cacert"), path("cert"), path("key"));
    if certificate.is_some() != key.is_some() {
        return Err("`cert` and `key` go together");
    }
    let skips_name = given.remove("ssl_check_hostname").is_some_and(|check| check == "false");
    let verify = given.remove("verify").unwrap_or_else(|| "full".into());
    let (roots, check_name) = match (if skips_name && verify == "full" { "ca" } else { &verify }, roots) {
        ("full", roots) => (Some(roots.map_or(Roots::System, Roots::File)), true),
        ("ca", Some(roots)) => (Some(Roots::File(roots)), false),
        ("none", None) => (None, false),
        _ => return Err("`verify` must be full, ca (with `cacert`) or none (without it)"),
    };
    let (identity, versions) = (certificate.zip(key), rustls::DEFAULT_VERSIONS.to_vec());
    Ok(Settings { roots, revocations: None, check_name, alias: None, identity, versions })
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.seeds.iter().map(Address::to_string).collect::<Vec<_>>().join(","))?;
        if let Some(service) = &self.service {
            write!(f, "/{}", service.name)?;
        }
        match self.login.database {
            0 => Ok(()),
            database => write!(f, "/{database}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn refusal(text: &str) -> String {
        RedisUrl::parse(text).err().unwrap_or_else(|| panic!("{text} was accepted")).message
    }

    #[test]
    fn every_form_names_its_hosts_and_database() {
        for (text, shown) in [
            ("redis://cache", "cache:6379"),
            ("valkeys://u:p@[::1]:7/2", "[::1]:7/2"),
            ("redis://a:1,b/", "a:1,b:6379"),
            ("unix://u:p@/run/redis.sock?db=3", "/run/redis.sock/3"),
            ("redis+sentinel://u:p@a,b:7/main/4", "a:26379,b:7/main/4"),
        ] {
            assert_eq!(RedisUrl::parse(text).unwrap().to_string(), shown);
        }
    }

    fn meaning(url: RedisUrl) -> Value {
        let Login { user, password, database } = url.login;
        let addresses: Vec<_> = url.seeds.iter().map(Address::to_string).collect();
        let mut parts = json!({"addresses": addresses, "user": user, "password": password, "db": database});
        if let Some(Service { name, login }) = url.service {
            parts["service"] = json!(name);
            (parts["sentinel_user"], parts["sentinel_password"]) = (json!(login.user), json!(login.password));
        }
        if let Some(tls) = url.tls {
            parts["verify"] =
                json!(tls.roots.as_ref().map_or("none", |_| if tls.check_name { "full" } else { "ca" }));
            if let Some(Roots::File(path)) = tls.roots {
                parts["cacert"] = json!(path);
            }
            if let Some((cert, key)) = tls.identity {
                (parts["cert"], parts["key"]) = (json!(cert), json!(key));
            }
        }
        parts.as_object_mut().unwrap().retain(|_, value| *value != "" && *value != 0);
        parts
    }

    #[test]
    fn the_url_vectors_hold() {
        crate::net::vectors::check("redis", &DIALECT, |url| RedisUrl::parse(url).map(meaning));
    }

    #[test]
    fn a_malformed_url_never_shows_its_password() {
        for text in [
            "redis://:hunter/hunter@cache",
            "redis://:hunter@hunter@cache",
            "redis://u:hunter",
            "redis://cache?password=hunter@hunter",
            "redis://cache/?password=hunter&hunter=x",
            "http://:hunter@cache",
        ] {
            assert!(!refusal(text).contains("hunter"), "{text}");
        }
    }
}
