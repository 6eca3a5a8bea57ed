//! What the commands that work on a running installation start from.

use std::sync::Arc;
use std::time::Duration;

use crate::admin;
use crate::admin::slot::Slot;
use crate::admin::store::Store;
use crate::config::Config;
use crate::daemon::context::REDIS_TIMEOUT;
use crate::error::{Error, Kind, Result};
use crate::postgres::pool::{Limits, Pool};
use crate::postgres::session::Session;
use crate::postgres::source::{Database, Source};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::manifest::Manifest;
use crate::protocol::name::{TableName, suggestion};
use crate::redis::connect::Redis;

pub(super) struct Installation<'a> {
    pub config: &'a Config,
    pub session: Session,
    pub manifest: Manifest,
}

impl<'a> Installation<'a> {
    pub async fn open(config: &'a Config) -> Result<Self> {
        let session = admin::connect(&config.postgres).await?;
        let manifest = Store { session: &session, schema: &config.schema }.read().await?;
        Ok(Self { config, session, manifest })
    }

    pub fn store(&self) -> Store<'_> {
        Store { session: &self.session, schema: &self.config.schema }
    }

    pub async fn redis(&self) -> Result<Redis> {
        let redis = Redis::connect(&self.config.redis, REDIS_TIMEOUT).await?;
        Ok(redis.with_sharded(self.manifest.settings.sharded))
    }

    pub async fn has_daemon(&self) -> Result<bool> {
        Ok(Slot::read(&self.session, &self.manifest.settings.slot)
            .await?
            .is_some_and(|slot| slot.holder.is_some()))
    }

    /// The tables of the manifest that were named, or all if none was.
    pub fn cached_tables(&self, named: &[String]) -> Result<Vec<Arc<CachedTable>>> {
        let labels = || self.manifest.tables.keys();
        if named.is_empty() {
            return Ok(labels().filter_map(|label| CachedTable::of(&self.manifest, label)).collect());
        }
        let find = |typed: &String| {
            let candidates = TableName::candidates(typed)?;
            candidates.iter().find_map(|name| CachedTable::of(&self.manifest, &name.to_string())).ok_or_else(
                || {
                    let nearest = suggestion(typed, labels());
                    Error::new(
                        Kind::Table,
                        format!("{typed} is not a cached table{nearest}: `walcache status` lists them"),
                    )
                },
            )
        };
        named.iter().map(find).collect()
    }

    /// A source for each of the tables that can be served. The rest make the error to end with, once those are done.
    pub async fn sources(&self, named: &[String]) -> Result<(Vec<(Arc<CachedTable>, Source)>, Result<()>)> {
        let cached_tables =
            self.cached_tables(if named.is_empty() { &self.config.flagged_tables } else { named })?;
        if !self.has_daemon().await? {
            return Err(Error::postgres(
                "no daemon is running, so the cache is not kept fresh: start `walcache run`",
            ));
        }
        let limits = Limits { query_timeout: Duration::from_secs(30), ..Limits::default() };
        let database = Database {
            pool: Pool::new(self.config.postgres.clone(), &limits)?,
            schema: Some(self.config.schema.clone()),
        };
        let database = Arc::new(database);
        let (mut sources, mut passed_over) = (Vec::new(), Vec::new());
        for cached_table in cached_tables {
            let (label, entry) = (&cached_table.label, &cached_table.entry);
            if let Some(problem) = &entry.definition.problem {
                passed_over.push(format!("{label} was left out, because it is suspended: {problem}"));
            } else if entry.paused {
                passed_over.push(format!("{label} was left out, because it is paused: resume it first"));
            } else if !entry.definition.shape.primary_key.is_empty() || !named.is_empty() {
                let source = Source::new(database.clone(), &entry.definition.options.table.sql(), None);
                sources.push((cached_table, source));
            }
        }
        Ok((
            sources,
            if passed_over.is_empty() { Ok(()) } else { Err(Error::postgres(passed_over.join("\n"))) },
        ))
    }
}
