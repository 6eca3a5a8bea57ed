//! A query's entry in Redis: a line with the name and stamps of each table, an empty line, and the result.

use std::sync::Arc;

use super::cacheability::Cacheable;
use super::parameters::Parameters;
use crate::protocol::key::TaggedKey;
use crate::reader::route::Route;
use crate::reader::safe_read::{self, Hit};
use crate::reader::servers::Connected;
use crate::reader::token::Token;

pub(super) enum Found {
    Hit(Hit),
    Miss(MissingEntry),
}

/// Where a result may be stored, if Postgres is asked for it after this was read.
#[derive(Clone)]
pub(super) struct MissingEntry {
    pub cacheable: Arc<Cacheable>,
    /// Of the database that the stamps are for.
    pub marker: String,
    /// There was an entry, under other stamps.
    was_outdated: bool,
    key: TaggedKey,
    header: String,
}

pub(super) async fn find(
    connected: &Connected<'_>,
    cacheable: &Arc<Cacheable>,
    parameters: &Parameters,
    token: Option<&Token>,
) -> Result<Found, Route> {
    let key = cacheable.key(parameters, connected.redis.has_tags());
    let mut read = safe_read::mget(connected, &cacheable.tables, key.bucket, &[&key.key], token).await?;
    let (mut header, mut marker) = (String::with_capacity(128 * cacheable.tables.len()), "");
    for (table, fresh) in cacheable.tables.iter().zip(&read.fresh) {
        let fresh = table.parse_fresh(fresh).ok_or(Route::NotFresh)?;
        let stamps = table.stamps(&fresh, None).ok_or(Route::NotFresh)?;
        header.extend([&table.label, " ", &stamps, "\n"]);
        marker = fresh.marker;
    }
    header.push('\n');
    Ok(match read.values.pop().flatten() {
        Some(mut json) if json.starts_with(header.as_bytes()) => {
            json.drain(..header.len());
            Found::Hit(Hit { json, dependencies: read.dependencies })
        }
        other => {
            let (cacheable, marker) = (cacheable.clone(), marker.to_owned());
            Found::Miss(MissingEntry { cacheable, marker, was_outdated: other.is_some(), key, header })
        }
    })
}

impl MissingEntry {
    pub fn outdated_by(&self) -> Option<&str> {
        self.was_outdated.then_some(&self.header)
    }

    /// It needs no lease: if it replaces a newer entry, the next read finds it outdated.
    pub async fn store(&self, connected: &Connected<'_>, json: &[u8]) {
        let mut set = redis::cmd("SET");
        set.arg(&self.key.key[..])
            .arg([self.header.as_bytes(), json].concat())
            .arg("PX")
            .arg(self.cacheable.ttl_ms());
        connected.survive(connected.redis.node(self.key.bucket).query::<()>(&set).await);
    }
}
