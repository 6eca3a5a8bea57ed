//! Lookups. A hint says which row a value led to, and what the columns that the index depends on held
//! then. If they still hold that, the index still leads there; so no change ever has to touch a hint.

use std::collections::{BTreeMap, HashMap};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Token;
use super::hit::Peeked;
use super::read::Cached;
use super::stats::Route;
use crate::fresh_value::FORMAT;
use crate::key::{Parts, Placed};
use crate::postgres::source::Selection;

#[derive(Serialize, Deserialize)]
struct Hint {
    format: u32,
    key: Parts,
    /// The JSON text of each column.
    values: BTreeMap<String, String>,
}

impl Hint {
    fn new(key: &Parts, row: &[u8], depends_on: &[String]) -> Option<Self> {
        let columns = columns(row)?;
        let values = depends_on.iter().map(|name| Some((name.clone(), columns.get(name)?.get().to_owned())));
        Some(Self { format: FORMAT, key: key.clone(), values: values.collect::<Option<_>>()? })
    }

    fn holds_for(&self, row: &[u8]) -> bool {
        columns(row).is_some_and(|columns| {
            self.values.iter().all(|(name, value)| columns.get(name).is_some_and(|now| now.get() == value))
        })
    }
}

fn columns(row: &[u8]) -> Option<HashMap<String, &RawValue>> {
    serde_json::from_slice(row).ok()
}

impl Cached<'_> {
    pub async fn rows_by_hint(&self, lookup: &str, values: &[Parts], token: Option<&Token>) -> Vec<Peeked> {
        if !self.cached_table.entry.definition.options.lookups.iter().any(|listed| listed == lookup) {
            return vec![Peeked::Elsewhere(Route::Unmanaged); values.len()];
        }
        let hints = match self.hints(lookup, values, token).await {
            Ok(hints) => hints,
            Err(route) => return vec![Peeked::Elsewhere(route); values.len()],
        };
        let keys: Vec<_> = hints.iter().map(|(_, hint)| hint.key.clone()).collect();
        let mut peeked = vec![Peeked::Elsewhere(Route::Miss); values.len()];
        for ((position, hint), found) in hints.into_iter().zip(self.rows(&keys, token).await) {
            if !matches!(&found, Peeked::Row(row) if !hint.holds_for(row)) {
                peeked[position] = found;
            }
        }
        peeked
    }

    /// The hints that exist, each with the position of its value.
    async fn hints(
        &self,
        lookup: &str,
        values: &[Parts],
        token: Option<&Token>,
    ) -> Result<Vec<(usize, Hint)>, Route> {
        let mut placed: Vec<_> = values.iter().map(|value| self.hint_key(lookup, value)).collect();
        // Hints need no fresh key. It only tells whether going on is worth it.
        placed.extend(placed.first().map(|first| self.cached_table.fresh_key_beside(first)));
        let mut stored = self.survive(self.redis.get_many(&placed).await).ok_or(Route::RedisDown)?;
        self.vouches(&stored.pop().flatten().unwrap_or_default(), token)?;
        let hints = stored.into_iter().enumerate().filter_map(|(position, stored)| {
            let hint: Hint = serde_json::from_slice(&stored?).ok()?;
            (hint.format == FORMAT).then_some((position, hint))
        });
        Ok(hints.collect())
    }

    /// Stores a hint for each value that found a row, and gives those rows' keys.
    pub async fn remember<'s>(
        &self,
        lookup: &str,
        values: &[&Parts],
        selection: &'s Selection,
    ) -> Vec<&'s Parts> {
        let Ok(select) = selection.plan.select(Some(lookup)) else { return Vec::new() };
        let mut keys = Vec::new();
        let mut writes = Vec::new();
        for (value, row) in values.iter().zip(&selection.rows) {
            let hint = row.json.as_ref().and_then(|json| Hint::new(&row.key, json, &select.depends_on));
            let Some(hint) = hint.and_then(|hint| serde_json::to_vec(&hint).ok()) else { continue };
            let placed = self.hint_key(lookup, value);
            let mut set = redis::cmd("SET");
            set.arg(placed.key)
                .arg(hint)
                .arg("PX")
                .arg(self.cached_table.entry.definition.options.jittered_ttl_ms());
            writes.push(async move { self.survive(self.redis.node(placed.bucket).query::<()>(&set).await) });
            keys.push(&row.key);
        }
        join_all(writes).await;
        keys
    }

    fn hint_key(&self, lookup: &str, value: &Parts) -> Placed {
        let cached_table = &self.cached_table;
        Placed::new(
            cached_table.bookkeeping.hint(&cached_table.label, cached_table.entry.version, lookup, value),
            self.redis.is_cluster(),
        )
    }
}
