//! Finds a list in Redis: first its entry with its stamps, then its members with their fresh keys.

use crate::fill::list::{Entry, Keys};
use crate::protocol::key::TaggedKey;
use crate::protocol::list::List;
use crate::reader::decode::{is_row, json_array};
use crate::reader::route::Route;
use crate::reader::rows::hit::CachedRows;
use crate::reader::safe_read::{self, Hit};

pub(super) enum Found {
    Hit(Hit),
    /// `outdated_by` is the table's stamps, if a change to its rows has outdated an entry.
    Miss {
        outdated_by: Option<String>,
    },
}

pub(super) async fn find(rows: &CachedRows<'_>, list: &List) -> Result<Found, Route> {
    let CachedRows { table, connected, token, .. } = rows;
    let has_tags = connected.redis.has_tags();
    let keys = Keys::new(table, list, has_tags);
    let asked: Vec<_> =
        [&keys.entry].into_iter().chain(&keys.group).map(|placed| placed.key.as_slice()).collect();
    let first =
        safe_read::mget(connected, std::slice::from_ref(table), keys.entry.bucket, &asked, *token).await?;
    let fresh = first.fresh.first().and_then(|fresh| table.parse_fresh(fresh));
    let fresh = fresh.filter(|_| !first.is_revised).ok_or(Route::NotFresh)?;

    let value = |position: usize| first.values.get(position)?.as_deref();
    let entry = value(0).and_then(|stored| Entry::decode(stored, table));
    let Some(entry) = entry else { return Ok(Found::Miss { outdated_by: None }) };
    let miss = || {
        // All but the last of the stamps stay the same when only rows change.
        let is_same_epoch =
            table.stamps(&fresh, Some("")).is_some_and(|head| entry.stamps.starts_with(&head));
        Ok(Found::Miss { outdated_by: table.stamps(&fresh, None).filter(|_| is_same_epoch) })
    };
    if keys.stamps(table, &fresh, value(1)).as_deref() != Some(&entry.stamps) {
        return miss();
    }

    // No stamp changes when a row is deleted or leaves its group, since the stream does not say which group
    // it was in. Only its digest shows that, which is why the rows that the offset skips are read too.
    let member_keys: Vec<_> =
        entry.members.iter().map(|member| TaggedKey::new(member.key(), has_tags)).collect();
    let (mut members, mut dependencies) = (Vec::with_capacity(member_keys.len()), first.dependencies.clone());
    for ((member, key), found) in entry.members.iter().zip(&member_keys).zip(rows.at(&member_keys).await) {
        match found {
            Ok(hit) if member.matches(&hit.json) => {
                members.push(hit.json);
                dependencies = dependencies.zip(hit.dependencies).map(|(mut all, more)| {
                    all.extend(more.into_iter().filter(|one| !all.contains(one)).collect::<Vec<_>>());
                    all
                });
            }
            Ok(hit) if !is_row(&hit.json) => {
                // The fill would take the junk for a cached row, and leave it there.
                connected.survive(connected.redis.delete(std::slice::from_ref(key)).await);
                return miss();
            }
            Ok(_) | Err(Route::Miss) => return miss(),
            Err(route) => return Err(route),
        }
    }
    let skipped = usize::try_from(list.offset).unwrap_or(usize::MAX);
    Ok(Found::Hit(Hit { json: json_array(members.get(skipped..).unwrap_or_default()), dependencies }))
}
