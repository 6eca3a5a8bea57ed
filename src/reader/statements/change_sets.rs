//! Holds entries' marks against their tables' change sets, in one round trip for all the reads that wait.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use redis::Value;
use tokio::time::Instant;

use super::entry::Entry;
use super::fresh_keys::WatchedTable;
use super::installation::Keyspace;
use super::verdict::{Fresh, is_untouched};
use crate::protocol::lsn::Lsn;
use crate::reader::batcher::{Batcher, Responder};
use crate::reader::route::Route;

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// The most marks in one round trip, unless one entry has more.
const MOST_MARKS: usize = 20_000;

/// A table of an entry whose stamp has risen.
pub(super) struct Change {
    pub entry: Arc<Entry>,
    /// Its place among the entry's tables.
    pub index: usize,
    pub table: Arc<WatchedTable>,
    pub fresh: Fresh,
}

pub(super) struct ChangeSets {
    refused_at: Arc<ArcSwapOption<Instant>>,
    batcher: Batcher<Checker>,
}

impl ChangeSets {
    pub fn start(keyspace: Keyspace, patience: Duration) -> Self {
        let refused_at = Arc::<ArcSwapOption<_>>::default();
        Self {
            batcher: Batcher::start(Checker { keyspace, refused_at: refused_at.clone() }, patience),
            refused_at,
        }
    }

    /// Redis's ACL has lately refused `ZMSCORE`, so a read set would be of no use.
    pub fn is_refused(&self) -> bool {
        self.refused_at.load().as_ref().is_some_and(|at| at.elapsed() < PAUSE_AFTER_REFUSAL)
    }

    /// Moves up the stamps of the tables whose changes do not concern the entry. Gives the place of one whose do.
    pub async fn check(&self, changes: Vec<Change>) -> Result<Option<usize>, Route> {
        self.batcher.ask(changes).await.unwrap_or(Err(Route::RedisDown))
    }
}

struct Checker {
    keyspace: Keyspace,
    refused_at: Arc<ArcSwapOption<Instant>>,
}

impl Change {
    fn marks(&self) -> &[String] {
        self.entry.tables[self.index].marks.as_deref().unwrap_or_default()
    }

    fn is_passed(&self) -> bool {
        self.entry.tables[self.index].stamp() >= self.fresh.stamp
    }
}

impl Responder for Checker {
    type Question = Vec<Change>;
    type Answer = Result<Option<usize>, Route>;

    async fn answer(&mut self, questions: Vec<Vec<Change>>) -> Vec<Self::Answer> {
        // Many reads wait on one popular entry, and the newest stamp among them settles it for all.
        let mut newest = HashMap::<_, &Change>::new();
        for change in questions.iter().flatten().filter(|change| !change.is_passed()) {
            let kept = newest.entry((Arc::as_ptr(&change.entry).addr(), change.index)).or_insert(change);
            if change.fresh.stamp > kept.fresh.stamp {
                *kept = change;
            }
        }
        let (mut rest, mut outcome) = (newest.into_values().peekable(), Ok(()));
        while rest.peek().is_some() && outcome.is_ok() {
            let (mut part, mut marks) = (Vec::new(), 0);
            while let Some(change) = rest.next_if(|_| marks < MOST_MARKS) {
                marks += change.marks().len();
                part.push(change);
            }
            outcome = self.check(&part).await;
        }
        let touched = |changes: &Vec<Change>| changes.iter().find(|it| !it.is_passed()).map(|it| it.index);
        questions.iter().map(|changes| outcome.map(|()| touched(changes))).collect()
    }
}

impl Checker {
    async fn check(&self, changes: &[&Change]) -> Result<(), Route> {
        let reached = self.keyspace.for_reads()?;
        let (connected, home) = (&reached.connected, reached.home);
        let mut pipeline = redis::Pipeline::with_capacity(changes.len());
        for change in changes {
            let key = home.tagged(reached.installation.keys.change_set(&change.table.label));
            pipeline
                .cmd("ZMSCORE")
                .arg(key)
                .arg(format!("to:{}", change.fresh.table_epoch))
                .arg(change.marks());
        }
        let replies = connected.redis.node(home).each_of(&mut pipeline).await;
        for (change, reply) in changes.iter().zip(connected.survive(replies).ok_or(Route::RedisDown)?) {
            match reply {
                Ok(Value::Array(scores)) => {
                    let table = &change.entry.tables[change.index];
                    let scores: Vec<_> = scores.iter().map(score).collect();
                    if is_untouched(change.marks(), table.stamp(), change.fresh.stamp, &scores) {
                        table.move_up(change.fresh.stamp);
                    }
                }
                Err(error) if error.has_code("NOPERM") => {
                    let last = self.refused_at.swap(Some(Arc::new(Instant::now())));
                    if last.is_none() {
                        tracing::warn!(
                            "any change to a table outdates its cached queries, for want of +zmscore: {error}"
                        );
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn score(reply: &Value) -> Option<Lsn> {
    let number: Option<f64> = match reply {
        Value::Nil => return None,
        Value::Double(number) => Some(*number),
        Value::BulkString(text) => str::from_utf8(text).ok().and_then(|text| text.parse().ok()),
        _ => None,
    };
    Some(Lsn(number.map_or(u64::MAX, |number| number as u64)))
}
