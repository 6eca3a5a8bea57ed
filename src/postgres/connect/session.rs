//! Opens a query connection to whichever host is the primary.

use std::sync::atomic::Ordering;

use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::{Client, Config, SimpleQueryMessage};

use super::conninfo::{Conninfo, Host};
use super::refusal::{NOT_AUTHORISED, explain};
use super::security::Mode;
use super::transport::{AlreadyNegotiated, Endpoint};
use crate::error::{Error, Result};
use crate::net::{self, Driver};

const OLDEST_VERSION: i32 = 14_00_00;

/// A setting of our own. If it does not come back, a pooler has dropped the startup options.
const MARKER: (&str, &str) = ("walcache.direct", "on");

/// Sent as a simple query, which any pooler passes. On a session of our own it also lifts `transaction_timeout`,
/// which cannot be a startup option because servers before 17 would refuse the connection.
const DESCRIBE: &str = "SELECT pg_catalog.current_setting('server_version_num'), \
    pg_catalog.current_setting('server_version'), pg_catalog.current_setting('server_encoding'), \
    pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('transaction_read_only'), \
    pg_catalog.current_setting('walcache.direct', true), \
    CASE WHEN pg_catalog.current_setting('walcache.direct', true) = 'on' \
        AND pg_catalog.current_setting('transaction_timeout', true) <> '0' \
    THEN pg_catalog.set_config('transaction_timeout', '0', false) END";

/// Dropping it closes the socket at once, so keep it whole rather than moving `client` out.
pub(crate) struct Connection {
    pub client: Client,
    /// No pooler is in between, so the settings hold for the whole session. Otherwise use `SET LOCAL`.
    pub direct: bool,
    /// `server_version_num`.
    pub version: i32,
    pub endpoint: Endpoint,
    _driver: Driver,
}

impl Conninfo {
    pub async fn connect(&self, settings: &[(&str, &str)]) -> Result<Connection> {
        let current = &*self.current();
        let attempts =
            current.hosts.iter().map(|host| current.attempt(host, current.connect_to(host, settings)));
        net::first_success(attempts.collect()).await.map_err(net::summarise)
    }

    pub fn has_several_hosts(&self) -> bool {
        self.current().hosts.len() > 1
    }

    /// One for each host but `known`, which connects to that host even if it is a standby.
    pub fn other_hosts(&self, known: &Endpoint) -> Vec<Self> {
        let current = self.current().into_owned().following(None);
        let only = |host: &Host| {
            let mut only = current.clone();
            (only.hosts, only.accepts_standby, only.options_rejected) =
                (vec![host.clone()], true, Default::default());
            only
        };
        current.hosts.iter().filter(|host| **host != known.host).map(only).collect()
    }

    async fn connect_to(&self, host: &Host, settings: &[(&str, &str)]) -> Result<Connection> {
        let marked = self.options(&[settings, &[MARKER]].concat());
        let rejected = self.options_rejected.load(Ordering::Relaxed);
        let (users_own, alone) = (self.options(&[]), self.hosts.len() == 1);
        let mut connection = match self.negotiate(host, if rejected { &users_own } else { &marked }).await {
            Err(error) if !rejected && rejects_options(&error) => {
                let connection = self.negotiate(host, &users_own).await?;
                // Remembered only for a single host: of several, the next to answer may take the options.
                self.options_rejected.store(alone, Ordering::Relaxed);
                connection
            }
            outcome => outcome?,
        };
        let messages = connection.client.simple_query(DESCRIBE).await.map_err(|error| explain(&error))?;
        let server = Server::described_by(&messages)
            .ok_or_else(|| Error::postgres("it does not answer as Postgres does; check the port"))?;
        let ours_is_read_only = settings.iter().any(|(name, _)| name.ends_with("transaction_read_only"));
        if !self.accepts_standby {
            server.judge(self.writable_only && !ours_is_read_only)?;
        }
        (connection.direct, connection.version) = (server.marked, server.version);
        connection.endpoint.has_transaction_timeout = server.version >= 17_00_00;
        Ok(connection)
    }

    /// `allow` and `prefer` try the other way when pg_hba.conf refuses the first. Unlike libpq, a bad
    /// certificate or password never leads to a second try without encryption.
    async fn negotiate(&self, host: &Host, options: &str) -> Result<Connection> {
        let (mode, over_tcp) = (self.security.mode, host.address.host().is_some());
        let mut endpoint = Endpoint {
            host: host.clone(),
            encrypted: over_tcp && mode >= Mode::Prefer,
            has_transaction_timeout: false,
        };
        let first = self.start(&mut endpoint, options).await;
        let has_another_way = if endpoint.encrypted { mode == Mode::Prefer } else { mode == Mode::Allow };
        let refused_by_hba =
            |error: &Error| error.has_code(NOT_AUTHORISED) && error.message.contains("pg_hba");
        match first {
            Err(first) if over_tcp && has_another_way && refused_by_hba(&first) => {
                endpoint.encrypted = !endpoint.encrypted;
                self.start(&mut endpoint, options)
                    .await
                    .map_err(|next| if refused_by_hba(&next) { first } else { next })
            }
            outcome => outcome,
        }
    }

    /// Corrects `endpoint` when the server turns out to have no TLS.
    async fn start(&self, endpoint: &mut Endpoint, options: &str) -> Result<Connection> {
        let mut config = Config::new();
        config.user(self.user()).dbname(self.database()).application_name(self.application_name());
        config.channel_binding(self.channel_binding());
        if !options.is_empty() {
            config.options(options);
        }
        if let Some(password) = self.password(endpoint) {
            config.password(password);
        }
        let transport = self.transport(endpoint).await?;
        endpoint.encrypted = transport.encrypted;
        // These two make tokio-postgres go straight to `AlreadyNegotiated`, encrypted or not.
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        let (client, task) =
            config.connect_raw(transport, AlreadyNegotiated).await.map_err(|error| explain(&error))?;
        Ok(Connection {
            client,
            direct: false,
            version: 0,
            endpoint: endpoint.clone(),
            _driver: Driver::spawn(task),
        })
    }
}

/// Poolers agree on no code for this: PgBouncer says "unsupported startup parameter", and RDS Proxy
/// that it does not support "command-line options".
fn rejects_options(error: &Error) -> bool {
    ["startup parameter", "command-line options"].iter().any(|words| error.message.contains(words))
}

#[derive(Clone, Copy)]
pub(super) struct Server<'a> {
    pub version: i32,
    pub version_name: &'a str,
    pub encoding: &'a str,
    pub standby: bool,
    pub read_only: bool,
    pub marked: bool,
}

impl<'a> Server<'a> {
    fn described_by(messages: &'a [SimpleQueryMessage]) -> Option<Self> {
        let row = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        })?;
        let column = |index: usize| row.try_get(index).ok().flatten();
        Some(Self {
            version: column(0)?.parse().ok()?,
            version_name: column(1)?,
            encoding: column(2)?,
            standby: column(3)? == "t",
            read_only: column(4)? == "on",
            marked: column(5) == Some(MARKER.1),
        })
    }

    pub fn judge(&self, writable_only: bool) -> Result<()> {
        Err(if self.version < OLDEST_VERSION {
            let version = self.version_name;
            Error::postgres(format!("it runs version {version}, and walcache needs 14 or later")).definite()
        } else if self.encoding == "SQL_ASCII" {
            let why = "the database's encoding is SQL_ASCII, whose text may not be valid UTF-8; use a UTF8 database";
            Error::postgres(why).definite()
        } else if self.standby {
            Error::postgres("it is a standby, and walcache uses only a primary; put the primary in the URL")
        } else if self.read_only && writable_only {
            Error::postgres("it is read-only by default, which `target_session_attrs=read-write` rules out")
        } else {
            return Ok(());
        })
    }
}
