//! Answers the reads of rows that missed, and caches what it may.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::fill::{Claim, Leases, hint};
use crate::postgres::source::Selection;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::Parts;
use crate::protocol::keyless;
use crate::reader::decode::is_row;
use crate::reader::route::Route;
use crate::reader::safe_read::check_fresh;
use crate::reader::servers::Connected;
use crate::reader::single_flight::Loaded;
use crate::reader::table_source::TableSource;
use crate::reader::token::Token;

/// The wait before each try for a lease. If another process holds it all that time, we query too.
const PAUSES_MS: [u64; 9] = [0, 1, 2, 4, 8, 15, 20, 25, 25];

/// One answer for each key. Without `may_fill`, Redis is left alone.
pub(super) async fn load(
    table: &TableSource,
    lookup: Option<&str>,
    keys: &[&Parts],
    token: Option<&Token>,
    may_fill: bool,
) -> Result<Vec<Loaded>> {
    let mut loads = Loads { table, keys, loaded: vec![None; keys.len()] };
    let cached = table.cached().ok().filter(|_| may_fill);
    let cached = cached.and_then(|(table, connected)| Some((table, connected.for_writes()?)));
    if let (Some((cached_table, connected)), None) = (&cached, lookup) {
        loads.under_lease(cached_table, connected, token).await?;
    }
    let (positions, rest) = loads.unanswered();
    if !rest.is_empty() {
        let selection = table.source.select(lookup, &rest).await?;
        if let (Some((_, connected)), Some(lookup)) = (&cached, lookup) {
            connected.survive(hint::store(&table.source, &connected.redis, lookup, &rest, &selection).await);
        }
        loads.answer(selection, positions);
    }
    Ok(loads.loaded.into_iter().flatten().collect())
}

struct Loads<'a> {
    table: &'a TableSource,
    keys: &'a [&'a Parts],
    /// One for each key.
    loaded: Vec<Option<Loaded>>,
}

impl<'a> Loads<'a> {
    /// Leaves unanswered what Redis fails on, and what another process takes too long over.
    async fn under_lease(
        &mut self,
        table: &CachedTable,
        connected: &Connected<'_>,
        token: Option<&Token>,
    ) -> Result<()> {
        for pause in PAUSES_MS {
            if pause > 0 {
                sleep(Duration::from_millis(pause)).await;
            }
            let (positions, wanted) = self.unanswered();
            let asked_at = Instant::now();
            let taken = Leases::take(&connected.redis, table, &wanted, true).await;
            let Some(leases) = connected.survive(taken) else { break };
            let (mut to_query, mut damaged) = (Vec::new(), Vec::new());
            for (number, claim) in leases.claims.iter().enumerate() {
                let cached = match claim {
                    Claim::Taken => continue,
                    Claim::Cached(fresh, stored) => {
                        let row = keyless::whole_row(&table.entry.definition, stored.clone(), wanted[number]);
                        let Some(row) = row.filter(|row| is_row(row)) else {
                            damaged.push(table.row_key(wanted[number], connected.redis.has_tags()));
                            continue;
                        };
                        Some((fresh, Some(row)))
                    }
                    Claim::Absent(fresh) => Some((fresh, None)),
                    _ => None,
                };
                match cached {
                    Some((fresh, row))
                        if check_fresh(connected, table, fresh, token).await.is_ok()
                            && self.table.check_privileges(table, fresh).await.is_ok() =>
                    {
                        let loaded = Loaded { json: row, route: Route::Hit, asked_at };
                        self.loaded[positions[number]] = Some(loaded);
                    }
                    _ => to_query.push(number),
                }
            }
            if !to_query.is_empty() {
                let (selection, stored) = leases.fill(&self.table.source, &to_query).await;
                connected.survive(stored);
                self.answer(selection?, to_query.iter().map(|&number| positions[number]));
            }
            // A key that holds something gets no lease, so junk would stay until it expired.
            let made_room =
                !damaged.is_empty() && connected.survive(connected.redis.delete(&damaged).await).is_some();
            if !made_room && !leases.claims.contains(&Claim::Taken) {
                break;
            }
        }
        Ok(())
    }

    fn unanswered(&self) -> (Vec<usize>, Vec<&'a Parts>) {
        self.keys.iter().copied().enumerate().filter(|&(position, _)| self.loaded[position].is_none()).unzip()
    }

    fn answer(&mut self, selection: Selection, positions: impl IntoIterator<Item = usize>) {
        for (position, row) in positions.into_iter().zip(selection.rows) {
            self.loaded[position] =
                Some(Loaded { json: row.json, route: Route::Miss, asked_at: selection.asked_at });
        }
    }
}
