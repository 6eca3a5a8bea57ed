//! What the daemon needs of the servers' own configuration. `run` stops at the first; `check` lists all.

use crate::config::Config;
use crate::error::{Error, Result};
use crate::postgres::session::{Query, Session};
use crate::redis::connect::Redis;

pub(crate) fn no_pooler(session: &Session) -> Result<()> {
    if session.connection.direct {
        return Ok(());
    }
    let message = "the Postgres URL leads to a pooler such as PgBouncer, which replication cannot go through: \
        give the daemon the server's own host and port, which providers call the direct or unpooled URL, in \
        WALCACHE_POSTGRES. The application can keep the pooler's. See docs/hosting.md";
    Err(Error::postgres(message).definite())
}

pub(crate) async fn logical_wal(session: &Session) -> Result<()> {
    let level: String = session.value("SELECT current_setting('wal_level')", &[]).await?;
    if level == "logical" {
        return Ok(());
    }
    let message = format!(
        "wal_level is {level}, and walcache needs logical: turn on logical replication in your managed service \
         (docs/hosting.md says how), or run this and restart Postgres:\nALTER SYSTEM SET wal_level = logical;"
    );
    Err(Error::postgres(message).definite())
}

/// Commits would wait for us while we wait for them to become visible.
pub(crate) fn not_synchronous(standby_names: &str, application_name: &str) -> Result<()> {
    let mut names = standby_names.split([',', '(', ')']).map(|name| name.trim().trim_matches('"'));
    if !names.any(|name| name == "*" || name.eq_ignore_ascii_case(application_name)) {
        return Ok(());
    }
    Err(Error::postgres(format!(
        "synchronous_standby_names is '{standby_names}', which would make walcache a synchronous standby, so it does \
         not stream: list your standbys there by name"
    )))
}

pub(crate) async fn not_synchronous_now(session: &Session, config: &Config) -> Result<()> {
    let names: String = session.value("SELECT current_setting('synchronous_standby_names')", &[]).await?;
    not_synchronous(&names, config.postgres.application_name())
}

pub(crate) fn failover_slots(session: &Session, config: &Config) -> Result<()> {
    if config.failover_slot && session.connection.version < 170_000 {
        return Err(Error::usage("failover_slot needs Postgres 17 or later: take the setting out"));
    }
    Ok(())
}

pub(crate) fn no_template_with_tags(config: &Config, redis: &Redis) -> Result<()> {
    match config.tables.iter().find(|table| table.template().is_some() && redis.has_tags()) {
        Some(table) => Err(Error::usage(format!(
            "{} has a `key` template, which Redis Cluster or any sharded Redis rules out: there every key must end in its bucket's \
             hash tag, so it could not match your application's keys. Remove the template",
            table.typed
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_or_our_name_makes_us_synchronous() {
        for names in ["*", "ANY 1 (a, *)", "2 (\"*\")", "a,WalCache", "FIRST 1 (\"walcache\")"] {
            assert!(not_synchronous(names, "walcache").is_err(), "{names}");
        }
        for names in ["", "a, b", "ANY 2 (walcache2, b)"] {
            assert!(not_synchronous(names, "walcache").is_ok(), "{names}");
        }
    }
}
