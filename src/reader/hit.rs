//! The safe read: a row counts only if the same `MGET` finds its table's fresh key.

use std::sync::Arc;

use futures_util::future::join_all;
use redis::Value;

use super::Token;
use super::read::{Cached, Reader, Request};
use super::stats::Route;
use crate::fresh_value::FreshValue;
use crate::key::{Bucket, Parts, Placed};
use crate::redis::by_bucket;

#[derive(Clone)]
pub(super) enum Peeked {
    Row(Vec<u8>),
    Elsewhere(Route),
}

impl Reader {
    pub(super) async fn peek(self: &Arc<Self>, request: Request<'_>, keys: &[Parts]) -> Vec<Peeked> {
        match (self.cached(), request.lookup) {
            (Err(route), _) => vec![Peeked::Elsewhere(route); keys.len()],
            (Ok(cached), None) => match (keys, request.token) {
                ([key], None) if !cached.redis.is_cluster() => self.peek_one(cached, key).await,
                _ => cached.rows(keys, request.token).await,
            },
            (Ok(cached), Some(lookup)) => Box::pin(cached.rows_by_hint(lookup, keys, request.token)).await,
        }
    }
}

impl Cached<'_> {
    pub async fn rows(&self, keys: &[Parts], token: Option<&Token>) -> Vec<Peeked> {
        if !keys.iter().all(|key| self.cached_table.fits(key)) {
            // Postgres's side knows whether the key is wrong or the cached_table old.
            return vec![Peeked::Elsewhere(Route::NotFresh); keys.len()];
        }
        let cluster = self.redis.is_cluster();
        let placed: Vec<_> = keys.iter().map(|key| self.cached_table.row_key(key, cluster)).collect();
        match placed.first().map(|first| first.bucket) {
            Some(only) if placed.iter().all(|key| key.bucket == only) => {
                self.rows_in(only, placed.iter(), token).await
            }
            _ => Box::pin(self.rows_across(&placed, token)).await,
        }
    }

    async fn rows_across(&self, placed: &[Placed], token: Option<&Token>) -> Vec<Peeked> {
        let groups = by_bucket(placed);
        let reads = groups.iter().map(|(&bucket, positions)| {
            let keys: Vec<_> = positions.iter().map(|&position| &placed[position]).collect();
            self.rows_in(bucket, keys.into_iter(), token)
        });
        let mut peeked = vec![Peeked::Elsewhere(Route::Miss); placed.len()];
        for (&position, found) in groups.values().flatten().zip(join_all(reads).await.into_iter().flatten()) {
            peeked[position] = found;
        }
        peeked
    }

    async fn rows_in<'k>(
        &self,
        bucket: Bucket,
        keys: impl ExactSizeIterator<Item = &'k Placed>,
        token: Option<&Token>,
    ) -> Vec<Peeked> {
        let count = keys.len();
        let mut mget = redis::Cmd::with_capacity(count + 2, 64 * (count + 1));
        mget.arg("MGET").arg(bucket.tagged(self.cached_table.fresh_key.as_str()));
        for placed in keys {
            mget.arg(placed.key.as_slice());
        }
        let mut values = match self.survive(self.redis.node(bucket).query(&mget).await) {
            Some(Value::Array(values)) if values.len() == count + 1 => values.into_iter(),
            _ => return vec![Peeked::Elsewhere(Route::RedisDown); count],
        };
        let fresh = match values.next() {
            Some(Value::BulkString(fresh)) => fresh,
            _ => Vec::new(),
        };
        if let Err(route) = self.vouches(&fresh, token) {
            return vec![Peeked::Elsewhere(route); count];
        }
        let peeked = values.map(|value| match value {
            Value::BulkString(row) => Peeked::Row(row),
            _ => Peeked::Elsewhere(Route::Miss),
        });
        peeked.collect()
    }

    /// Whether what was read along with this fresh key value may be served.
    pub fn vouches(&self, fresh: &[u8], token: Option<&Token>) -> Result<(), Route> {
        match FreshValue::parse(fresh, &self.cached_table.fresh_head) {
            None => {
                self.link.doubt();
                Err(Route::NotFresh)
            }
            Some(stamp) if token.is_some_and(|token| !token.is_covered_by(&stamp)) => Err(Route::Token),
            Some(_) => Ok(()),
        }
    }
}
