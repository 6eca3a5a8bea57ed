//! Waiting until the cache has caught up, by the product's own means.

use std::cell::Cell;

use walcache::{Cache, Token};

use super::{Rig, Store, until};

/// Waits until a probe has seen the DDL so far, and `check` holds for a token that covers everything committed.
pub async fn until_with_token(
    rig: &Rig<impl Store>,
    cache: &Cache,
    what: &str,
    check: impl AsyncFn(Token) -> bool,
) {
    let before = rig.pg.number("select (pg_current_wal_insert_lsn() - '0/0')::bigint").await;
    rig.pg.sql("insert into tick default values").await;
    until("a probe has begun since", || async {
        let probed = rig
            .raw("~fresh:tick")
            .await
            .map(|fresh| i64::from_str_radix(fresh.split(' ').nth(3).unwrap(), 16));
        probed.is_some_and(|probed| probed.unwrap() > before)
    })
    .await;
    let marker = |token: &Token| token.to_string().rsplit_once('-').unwrap().0.to_owned();
    let kept = Cell::new(None);
    until(what, || async {
        let Ok(newest) = cache.token().await else { return false };
        // The newest may never be reached, and one from before a reset certainly is not.
        let token = kept.take().filter(|old| marker(old) == marker(&newest)).unwrap_or(newest);
        kept.set(Some(token.clone()));
        check(token).await
    })
    .await;
}
