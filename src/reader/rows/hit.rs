//! Finds rows in Redis. Each function gives one answer for each key: the row, or why Postgres must be asked.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::fill::hint::{self, Hint};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::{Bucket, Parts, TaggedKey};
use crate::protocol::keyless;
use crate::reader::route::Route;
use crate::reader::safe_read::{self, Hit};
use crate::reader::servers::Connected;
use crate::reader::table_source::TableSource;
use crate::reader::token::Token;
use crate::redis::by_bucket;

pub(in crate::reader) type Found = Result<Hit, Route>;

/// One read's view of a table in Redis.
pub(in crate::reader) struct CachedRows<'a> {
    source: &'a Arc<TableSource>,
    pub table: Arc<CachedTable>,
    pub connected: Connected<'a>,
    pub token: Option<&'a Token>,
}

impl<'a> CachedRows<'a> {
    pub fn of(source: &'a Arc<TableSource>, token: Option<&'a Token>) -> Result<Self, Route> {
        let (table, connected) = source.cached()?;
        Ok(Self { source, table, connected, token })
    }

    pub async fn by_primary_key(&self, keys: &[&Parts]) -> Vec<Found> {
        if !keys.iter().all(|key| self.table.fits(key)) {
            // Either the key is wrong or the primary key has changed, and only Postgres can tell which.
            return vec![Err(Route::NotFresh); keys.len()];
        }
        let has_tags = self.connected.redis.has_tags();
        let placed: Vec<_> = keys.iter().map(|key| self.table.row_key(key, has_tags)).collect();
        let whole = |(found, key): (Found, &&Parts)| {
            let hit = found?;
            let json = keyless::whole_row(&self.table.entry.definition, hit.json, key).ok_or(Route::Miss)?;
            Ok(Hit { json, ..hit })
        };
        self.at(&placed).await.into_iter().zip(keys).map(whole).collect()
    }

    /// A hint says which row a value led to, and what the columns that the index depends on held then.
    /// If they still hold that, the index still leads there; so no change ever has to touch a hint.
    pub async fn by_lookup(&self, lookup: &str, values: &[&Parts]) -> Vec<Found> {
        let hints = match self.hints(lookup, values).await {
            Ok(hints) => hints,
            Err(route) => return vec![Err(route); values.len()],
        };
        let has_tags = self.connected.redis.has_tags();
        let keys: Vec<_> =
            hints.iter().map(|(_, hint)| TaggedKey::new(hint.row.as_str(), has_tags)).collect();
        let mut all = vec![Err(Route::Miss); values.len()];
        for ((position, hint), found) in hints.into_iter().zip(self.at(&keys).await) {
            if !matches!(&found, Ok(hit) if !hint.holds_for(&hit.json)) {
                all[position] = found;
            }
        }
        all
    }

    /// The hints that exist, each with the position of its value.
    async fn hints(&self, lookup: &str, values: &[&Parts]) -> Result<Vec<(usize, Hint)>, Route> {
        if !self.table.entry.definition.options.lookups.iter().any(|listed| listed == lookup) {
            return Err(Route::Unmanaged);
        } else if self.table.has_hashed_keys() {
            // A hint could not give the primary key, which the row lacks.
            return Err(Route::Restricted);
        }
        let Connected { redis, .. } = &self.connected;
        let mut keys: Vec<_> =
            values.iter().map(|value| hint::key(&self.table, lookup, value, redis.has_tags())).collect();
        // A hint needs no fresh key to be right. It is read so that nothing is stored for a table that is not served.
        keys.extend(keys.first().map(|first| self.table.fresh_key_beside(first)));
        let mut stored = self.connected.survive(redis.get_many(&keys).await).ok_or(Route::RedisDown)?;
        let fresh = stored.pop().flatten().unwrap_or_default();
        safe_read::check_fresh(&self.connected, &self.table, &fresh, None).await?;
        self.source.check_privileges(&self.table, &fresh).await?;
        let decode =
            |(position, stored): (_, Option<Vec<u8>>)| Some((position, Hint::decode(&stored?, &self.table)?));
        Ok(stored.into_iter().enumerate().filter_map(decode).collect())
    }

    /// The rows under these keys, with one `MGET` for each bucket.
    pub async fn at(&self, keys: &[TaggedKey]) -> Vec<Found> {
        match keys.first().map(|first| first.bucket) {
            Some(only) if keys.iter().all(|key| key.bucket == only) => {
                self.in_bucket(only, keys.iter().map(|placed| placed.key.as_slice()).collect()).await
            }
            _ => Box::pin(self.across_buckets(keys)).await,
        }
    }

    async fn across_buckets(&self, keys: &[TaggedKey]) -> Vec<Found> {
        let groups = by_bucket(keys);
        let reads = groups.iter().map(|(&bucket, positions)| {
            self.in_bucket(bucket, positions.iter().map(|&position| keys[position].key.as_slice()).collect())
        });
        let mut all = vec![Err(Route::Miss); keys.len()];
        for (&position, found) in groups.values().flatten().zip(join_all(reads).await.into_iter().flatten()) {
            all[position] = found;
        }
        all
    }

    async fn in_bucket(&self, bucket: Bucket, keys: Vec<&[u8]>) -> Vec<Found> {
        let read = match safe_read::mget(&self.connected, &self.table, bucket, &keys, self.token).await {
            Ok(read) => read,
            Err(route) => return vec![Err(route); keys.len()],
        };
        if read.is_revised {
            self.source.refresh_soon();
        }
        if let Err(route) = self.source.check_privileges(&self.table, &read.fresh).await {
            return vec![Err(route); keys.len()];
        }
        let hit = |json| Hit { json, dependencies: read.dependencies.clone() };
        read.values.into_iter().map(|value| value.map(hit).ok_or(Route::Miss)).collect()
    }
}
