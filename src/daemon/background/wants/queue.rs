//! The wants that wait: without duplicates, bounded in bytes, and taken from each lane in turn.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::want::Lane;
use crate::daemon::observe::wants::Outcome;
use crate::protocol::key::Parts;

const CAPACITY: usize = 8 << 20;
/// So that one table's flood leaves room for the others.
const LANE_CAPACITY: usize = 1 << 20;
/// About what an item, and each text in it, costs beyond the text's bytes.
const OVERHEAD: usize = 48;
/// Small enough that finding the bad keys in a batch, by halving it, is quick.
const KEYS_PER_BATCH: usize = 250;
const LEAST_REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Queue {
    lanes: HashMap<Lane, Waiting>,
    /// The lanes that have items, next first.
    turns: VecDeque<Lane>,
    resting_until: HashMap<Lane, Instant>,
    bytes: usize,
}

#[derive(Default)]
struct Waiting {
    items: HashSet<Parts>,
    bytes: usize,
}

fn cost(key: &Parts) -> usize {
    OVERHEAD + key.iter().map(|text| OVERHEAD + text.len()).sum::<usize>()
}

impl Queue {
    /// Calls `dropped` for each item that is not queued.
    pub fn push(&mut self, lane: Lane, items: Vec<Parts>, mut dropped: impl FnMut(Outcome)) {
        let mut waiting = self.lanes.remove(&lane).unwrap_or_default();
        let was_empty = waiting.items.is_empty();
        for item in items {
            let cost = cost(&item);
            if waiting.items.contains(&item) {
                dropped(Outcome::Duplicate);
            } else if self.bytes + cost > CAPACITY || waiting.bytes + cost > LANE_CAPACITY {
                dropped(Outcome::Overflow);
            } else {
                waiting.items.insert(item);
                waiting.bytes += cost;
                self.bytes += cost;
            }
        }
        if !waiting.items.is_empty() {
            self.turns.extend(was_empty.then(|| lane.clone()));
            self.lanes.insert(lane, waiting);
        }
    }

    /// The next batch. If there is none, the error says when a lane that has items ends its rest.
    pub fn take(&mut self, now: Instant) -> Result<(Lane, Vec<Parts>), Option<Instant>> {
        self.resting_until.retain(|_, until| *until > now);
        let next = self.turns.iter().position(|lane| !self.resting_until.contains_key(lane));
        let next = next.and_then(|position| self.lanes.remove_entry(&self.turns.remove(position)?));
        let Some((lane, mut waiting)) = next else {
            return Err(self.turns.iter().filter_map(|lane| self.resting_until.get(lane)).min().copied());
        };
        let items: Vec<_> = waiting.items.extract_if(|_| true).take(KEYS_PER_BATCH).collect();
        let bytes: usize = items.iter().map(cost).sum();
        self.bytes -= bytes;
        waiting.bytes -= bytes;
        if !waiting.items.is_empty() {
            self.turns.push_back(lane.clone());
            self.lanes.insert(lane.clone(), waiting);
        }
        Ok((lane, items))
    }

    /// Leaves alone a lane whose batch has just failed, so that its failures take at most a fifth of the time.
    pub fn rest(&mut self, lane: Lane, began: Instant, now: Instant) {
        self.resting_until.insert(lane, now + LEAST_REST.max(4 * (now - began)));
    }
}

#[cfg(test)]
mod tests {
    use super::super::want::Kind;
    use super::*;

    fn lane(table: &str) -> Lane {
        Lane { table: table.to_owned(), kind: Kind::Rows }
    }

    fn push(queue: &mut Queue, table: &str, ids: std::ops::Range<usize>, width: usize) -> Vec<Outcome> {
        let mut dropped = Vec::new();
        let items = ids.map(|id| vec![format!("{id:width$}")]);
        queue.push(lane(table), items.collect(), |outcome| dropped.push(outcome));
        dropped
    }

    fn take(queue: &mut Queue, now: Instant) -> Result<(String, usize), Option<Instant>> {
        queue.take(now).map(|(lane, items)| (lane.table, items.len()))
    }

    #[test]
    fn lanes_take_turns_and_a_duplicate_is_dropped() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        assert_eq!(push(&mut queue, "a", 0..300, 1), []);
        assert_eq!(push(&mut queue, "a", 299..301, 1), [Outcome::Duplicate]);
        push(&mut queue, "b", 0..1, 1);
        for (table, size) in [("a", 250), ("b", 1), ("a", 51)] {
            assert_eq!(take(&mut queue, now), Ok((table.to_owned(), size)));
        }
        assert_eq!((take(&mut queue, now), queue.bytes), (Err(None), 0));
    }

    #[test]
    fn a_flood_is_bounded_in_bytes_and_leaves_room_for_another_table() {
        let mut queue = Queue::default();
        let mut queued = |table: usize| 100 - push(&mut queue, &table.to_string(), 0..100, 30_000).len();
        let sizes = Vec::from_iter((0..20).map(&mut queued));
        assert_eq!(sizes[..2], [34, 34]);
        assert!(sizes.iter().sum::<usize>() * 30_000 <= CAPACITY);
    }

    #[test]
    fn a_lane_that_failed_rests_while_the_others_go_on() {
        let (mut queue, began) = (Queue::default(), Instant::now());
        let now = began + Duration::from_secs(2);
        push(&mut queue, "a", 0..1, 1);
        push(&mut queue, "b", 0..1, 1);
        queue.rest(lane("a"), began, now);
        assert_eq!(take(&mut queue, now), Ok(("b".to_owned(), 1)));
        let rested = now + Duration::from_secs(8);
        assert_eq!(take(&mut queue, now), Err(Some(rested)));
        assert_eq!(take(&mut queue, rested), Ok(("a".to_owned(), 1)));
    }
}
