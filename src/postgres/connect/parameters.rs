//! Reads a URL or a `key=value` string into named parameters, and fills the gaps from the environment.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::{Chars, FromStr};

use super::dialect;
use crate::error::{Error, Result};
use crate::net::dialect::Pairs;
use crate::net::url::Url;

/// libpq's parameters and their variables. One that nothing takes is refused by [`Parameters::finish`].
const VARIABLES: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// No error quotes a value: with a mistake in the string, any of them could be part of the password.
pub(super) struct Parameters(BTreeMap<String, Given>);

struct Given {
    value: String,
    /// How an error names the parameter.
    label: String,
}

pub(super) fn invalid(why: impl std::fmt::Display) -> Error {
    Error::usage(format!("the Postgres URL cannot be used: {why}"))
}

impl Parameters {
    pub fn read(text: &str, environment: Environment<'_>) -> Result<Self> {
        let mut all = BTreeMap::new();
        for (name, variable) in VARIABLES {
            let label = format!("`{name}` (set by {variable})");
            all.extend(environment(variable).map(|value| (name.to_string(), Given { value, label })));
        }
        let text = text.trim();
        let url = dialect::after_scheme(text);
        // An unescaped `&` or space in a password makes the rest of it look like a parameter's name.
        let mut after_password = false;
        for (name, value) in url.map_or_else(|| Ok(keywords(text)?), from_url).map_err(invalid)? {
            let label = if after_password && VARIABLES.iter().all(|(known, _)| *known != name) {
                "the parameter that follows `password`".to_owned()
            } else {
                format!("`{name}`")
            };
            after_password = name == "password" && (url.is_none() || text.contains("password="));
            all.insert(name, Given { value, label });
        }
        all.retain(|_, given| !given.value.is_empty());
        // node-postgres's word, which it also takes from PGSSLMODE.
        if let Some(mode) = all.get_mut("sslmode").filter(|mode| mode.value == "no-verify") {
            mode.value = "require".into();
        }
        if all.values().any(|given| given.value.contains('\0')) {
            return Err(invalid("it holds a zero byte"));
        }
        Ok(Self(all))
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).map(|given| given.value)
    }

    pub fn list(&mut self, name: &str) -> Vec<String> {
        self.text(name).iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }

    pub fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let parse = |Given { value, label }| {
            value.trim().parse().map_err(|_| invalid(format!("{label} must be a whole number")))
        };
        self.0.remove(name).map(parse).transpose()
    }

    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(Given { value, label }) = self.0.remove(name) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| *word == value).ok_or_else(|| {
            let words = choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
            invalid(format!("walcache can honour {label} only as one of: {words}"))
        })?;
        Ok(Some(chosen.1))
    }

    /// Accepts a parameter at the values that describe what walcache does anyway.
    pub fn tolerate(&mut self, name: &str, words: &[&str]) -> Result<()> {
        self.choice(name, &words.iter().map(|word| (*word, ())).collect::<Vec<_>>()).map(drop)
    }

    #[cfg(test)]
    pub fn into_json(self) -> serde_json::Value {
        self.0.into_iter().map(|(name, given)| (name, given.value)).collect()
    }

    pub fn finish(self) -> Result<()> {
        match self.0.into_values().next() {
            Some(Given { label, .. }) => Err(invalid(format!("{label} is not supported; remove it"))),
            None => Ok(()),
        }
    }
}

fn from_url(text: &str) -> Result<Pairs, String> {
    let url = Url::split(text)?;
    let (hosts, ports): (Vec<_>, Vec<_>) = url.hosts.into_iter().unzip();
    let parts = [
        ("password", url.password),
        ("user", url.user),
        ("host", hosts.join(",")),
        ("port", ports.join(",")),
        ("dbname", url.path),
    ];
    let parts = parts.into_iter().filter(|(_, value)| !value.is_empty());
    let parameters = dialect::translate(url.parameters)?;
    Ok(parts.map(|(name, value)| (name.to_owned(), value)).chain(parameters).collect())
}

fn keywords(text: &str) -> Result<Pairs, &'static str> {
    let mut rest = text.chars().peekable();
    let skip_spaces =
        |rest: &mut Peekable<Chars<'_>>| while rest.next_if(char::is_ascii_whitespace).is_some() {};
    let mut pairs = Vec::new();
    while rest.peek().is_some() {
        let name: String =
            std::iter::from_fn(|| rest.next_if(|c| c.is_ascii_alphanumeric() || *c == '_')).collect();
        skip_spaces(&mut rest);
        if name.is_empty() || rest.next() != Some('=') {
            return Err("write postgres://user:password@host/database, or pairs such as \
                        host=db password='two words'");
        }
        skip_spaces(&mut rest);
        pairs.push((name, keyword_value(&mut rest)?));
        skip_spaces(&mut rest);
    }
    Ok(pairs)
}

fn keyword_value(rest: &mut Peekable<Chars<'_>>) -> Result<String, &'static str> {
    let quoted = rest.next_if_eq(&'\'').is_some();
    let mut value = String::new();
    loop {
        match rest.next() {
            Some('\\') => value.extend(rest.next()),
            Some('\'') if quoted => return Ok(value),
            Some(c) if quoted || !c.is_ascii_whitespace() => value.push(c),
            None if quoted => return Err("a quoted value has no closing quote"),
            _ => return Ok(value),
        }
    }
}
