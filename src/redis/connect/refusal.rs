//! Turns what Redis answered into an error with the fix.

use redis::{RedisError, ServerError};

use crate::error::{Error, Kind};
use crate::net::tls::ParameterNames;

pub(super) const TLS: ParameterNames = ParameterNames {
    kind: Kind::Redis,
    roots: "`cacert`",
    identity: "`cert` and `key`",
    unchecked: "`verify=none`",
};

/// Errors that come with the general code `ERR`: from a script, from Dragonfly and from Redis Enterprise.
const CODES_BY_WORDING: [(&str, &str); 4] = [
    ("ACL failure in script", "NOPERM"),
    ("The user executing the script", "NOPERM"),
    ("Out of memory", "OOM"),
    ("CROSSSLOT", "CROSSSLOT"),
];

pub(super) fn explain(error: RedisError) -> Error {
    let text = if error.is_timeout() { "no answer in time".to_owned() } else { error.to_string() };
    // A reply of the wrong shape is quoted in the error, and it may be a row.
    let unreadable = matches!(error.kind(), redis::ErrorKind::Parse | redis::ErrorKind::UnexpectedReturnType);
    match error.into_server_errors().as_deref() {
        Some([(_, first), ..]) => explain_reply(first),
        _ if unreadable => Error::redis("its answer is not what walcache expects of Redis"),
        _ => Error::redis(text),
    }
}

pub(super) fn explain_reply(reply: &ServerError) -> Error {
    let details = reply.details().unwrap_or_default();
    // An unknown command is echoed with its arguments, which can be a password or a row.
    let details = details.split(", with args beginning with").next().unwrap_or_default();
    let known = CODES_BY_WORDING.iter().find(|(words, _)| details.contains(words));
    let code = known.map_or(reply.code(), |(_, code)| code);
    let error = match code {
        "WRONGPASS" => Error::redis("the user or password is wrong; correct it in the Redis URL").definite(),
        "NOAUTH" => {
            Error::redis("it asks for a password; give one, as in redis://user:password@host").definite()
        }
        "NOPERM" => Error::redis(format!(
            "its ACL refuses this user ({details}); allow walcache's keys and commands with ACL SETUSER, or in \
             your provider's access settings"
        ))
        .definite(),
        "DENIED" => Error::redis("it is in protected mode; give it a password").definite(),
        _ => Error::redis(format!("{code} {details}")),
    };
    error.with_code(code)
}
