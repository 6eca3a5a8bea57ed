//! Splits `scheme://user:password@host:port,host:port/path?name=value`.
//!
//! General URL parsers reject a list of hosts. They also read a password with a stray `/`, `?` or `@`
//! as a host or a path, which would then be logged; this one refuses it, and its errors quote no part of the URL.

use percent_encoding::percent_decode_str;

/// Every part is percent-decoded, and empty when it is absent.
#[derive(Default)]
pub(crate) struct Url {
    pub user: String,
    pub password: String,
    /// Host and port; at least one pair.
    pub hosts: Vec<(String, String)>,
    /// Without its first slash.
    pub path: String,
    pub parameters: Vec<(String, String)>,
}

const AMBIGUOUS: &str =
    "it has a stray `@`; percent-encode any `@`, `/` or `?` in a name or password (%40, %2F, %3F)";

impl Url {
    /// Takes what follows `://`.
    pub fn split(text: &str) -> Result<Self, &'static str> {
        let (credentials, rest) = match text.split_once('@') {
            Some((credentials, rest)) if !credentials.contains('/') => (credentials, rest),
            _ => ("", text),
        };
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let swallowed_a_query = credentials.split_once('?').is_some_and(|(_, query)| query.contains('='));
        if location.contains('@') || swallowed_a_query {
            return Err(AMBIGUOUS);
        }
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (hosts, path) = location.split_once('/').unwrap_or((location, ""));
        Ok(Self {
            user: decode(user)?,
            password: decode(password)?,
            hosts: hosts.split(',').map(host_and_port).collect::<Result<_, _>>()?,
            path: decode(path)?,
            parameters: query.split_terminator('&').map(parameter).collect::<Result<_, _>>()?,
        })
    }
}

pub(crate) fn parse_port(text: &str, default: u16) -> Result<u16, &'static str> {
    if text.is_empty() {
        return Ok(default);
    }
    text.parse().ok().filter(|&port| port != 0).ok_or("a port must be a number from 1 to 65535")
}

fn host_and_port(text: &str) -> Result<(String, String), &'static str> {
    let (host, port) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed
            .split_once("]:")
            .or_else(|| Some((bracketed.strip_suffix(']')?, "")))
            .ok_or("an IPv6 address is written [::1] or [::1]:port")?,
        None => text.split_once(':').unwrap_or((text, "")),
    };
    Ok((decode(host)?, decode(port)?))
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("each parameter after `?` is written name=value")?;
    // An unknown name is quoted in an error, so it must not be the tail of a password.
    if name.contains('@') || (value.contains('@') && !may_hold_an_at_sign(name)) {
        return Err(AMBIGUOUS);
    }
    Ok((decode(name)?, decode(value)?))
}

fn may_hold_an_at_sign(name: &str) -> bool {
    ["user", "password", "pass", "name", "Name", "options", "cert", "key", "file"]
        .iter()
        .any(|end| name.ends_with(end))
}

fn decode(text: &str) -> Result<String, &'static str> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_escape) {
        return Err("a `%` must be followed by two hex digits; write the sign itself as %25");
    }
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| "it is not UTF-8 once decoded")?;
    Ok(decoded.into_owned())
}
