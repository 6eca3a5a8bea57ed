//! Answers a batch of wants, on a connection to Postgres that nothing else uses.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::want::{Kind, Lane};
use crate::daemon::context::Context;
use crate::daemon::observe::wants::Outcome;
use crate::error::{self, Result};
use crate::fill::{self, hint};
use crate::postgres::pool::{Limits, Pool};
use crate::postgres::source::{Database, Source};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::Parts;
use crate::redis::connect::Redis;

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Answerer<'a> {
    context: &'a Context,
    redis: &'a Redis,
    database: Arc<Database>,
    /// For each table, with the revision that it was made at.
    sources: HashMap<String, (String, Arc<Source>)>,
}

impl<'a> Answerer<'a> {
    pub fn new(context: &'a Context, redis: &'a Redis) -> Result<Self> {
        let limits = Limits { connections: 1, query_timeout: STATEMENT_TIMEOUT, ..Limits::default() };
        let pool = Pool::impatient(context.config.postgres.clone(), &limits)?;
        let database = Arc::new(Database { pool, schema: Some(context.config.schema.clone()) });
        Ok(Self { context, redis, database, sources: HashMap::new() })
    }

    /// Counts each item under its outcome. False if a server failed, as opposed to the wants being bad.
    pub async fn answer(&mut self, lane: &Lane, items: &[Parts]) -> bool {
        let meters = &self.context.metrics.wants;
        let Some(cached_table) = self.context.reloads.served(&lane.table) else {
            meters.count(Outcome::Skipped, items.len());
            return true;
        };
        let source = self.source(&cached_table);
        let mut pending = vec![items];
        while let Some(items) = pending.pop() {
            match self.fill(&source, &lane.kind, items).await {
                Ok(outcome) => meters.count(outcome, items.len()),
                // One bad key fails its whole query, so it is found by halving.
                Err(error) if error.kind == error::Kind::Key && items.len() > 1 => {
                    pending.extend(<[_; 2]>::from(items.split_at(items.len() / 2)));
                }
                Err(error) if matches!(error.kind, error::Kind::Key | error::Kind::Table) => {
                    meters.count(Outcome::Invalid, items.len());
                }
                Err(error) => {
                    meters.count(
                        Outcome::Failed,
                        items.len() + pending.iter().map(|rest| rest.len()).sum::<usize>(),
                    );
                    self.context.log_dropped(&format!("answering wants for {}", lane.table), &error);
                    return false;
                }
            }
        }
        true
    }

    fn source(&mut self, cached_table: &CachedTable) -> Arc<Source> {
        let CachedTable { label, entry, .. } = cached_table;
        if let Some((_, source)) = self.sources.get(label).filter(|(revision, _)| *revision == entry.revision)
        {
            return source.clone();
        }
        let source =
            Arc::new(Source::new(self.database.clone(), &entry.definition.options.table.sql(), None));
        self.sources.insert(label.clone(), (entry.revision.clone(), source.clone()));
        source
    }

    async fn fill(&self, source: &Source, kind: &Kind, items: &[Parts]) -> Result<Outcome> {
        let keys: Vec<_> = items.iter().collect();
        if let Kind::Lookup(lookup) = kind {
            return self.fill_lookup(source, lookup, &keys).await.map(|()| Outcome::Answered);
        }
        let load = fill::load(source, self.redis, &keys).await?;
        Ok(Outcome::answered_if(!load.unserved && load.refused == 0))
    }

    async fn fill_lookup(&self, source: &Source, lookup: &str, mut values: &[&Parts]) -> Result<()> {
        while !values.is_empty() {
            let selection = source.select_some(Some(lookup), values, true).await?;
            hint::store(source, self.redis, lookup, values, &selection).await?;
            values = &values[selection.rows.len()..];
        }
        Ok(())
    }
}
