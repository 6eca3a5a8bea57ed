//! Whether wants can reach the daemon, as `status` and `check` report it.

use std::fmt;

use serde::Serialize;

use crate::config::Config;
use crate::protocol::key::InternalKeys;
use crate::protocol::manifest::Settings;
use crate::redis::connect::{Redis, Subscription};

/// In JSON it is its name alone, in lower case.
#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Wants {
    On(#[serde(skip)] String),
    Off,
    Refused(#[serde(skip)] String),
}

impl Wants {
    /// Subscribes for a moment, as the daemon would.
    pub async fn try_channel(config: &Config, settings: &Settings, redis: &Redis) -> Self {
        let channel = InternalKeys::new(&settings.prefix).want_channel();
        match Subscription::open(&redis.nodes()[0], &config.redis, &channel, 0).await {
            Ok(_) if settings.wants => Self::On(channel),
            Ok(_) => Self::Off,
            Err(error) => Self::Refused(error.message),
        }
    }
}

impl fmt::Display for Wants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::On(channel) => write!(f, "taken on {channel}"),
            Self::Off => f.write_str("off for rows, and taken for plans"),
            Self::Refused(cause) => write!(f, "not taken, because {cause}"),
        }
    }
}
