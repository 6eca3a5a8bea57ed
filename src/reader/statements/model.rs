//! Runs two exact reads against writes, the daemon and a fault in every order, with the real decisions.
//!
//! The table has one row. The statement gives it while it is in group 0, and its result here is how many commits
//! have changed that. A read is stale if it gives fewer than had finished when it arrived.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::entry::TableStamp;
use super::session::Epoch;
use super::verdict::{Demand, Fresh, Observation, Verdict, is_untouched, may_share};
use crate::protocol::lsn::Lsn;
use crate::reader::exact::{Position, TokenRule};
use crate::reader::token::Token;

const MOST_COMMITS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    EarlierToken,
    EarlierMiss,
    FlushPosition,
    NoFrom,
    NoTo,
    Order([Step; 3]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Stamps,
    ReadSet,
    Statement,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Entry {
    stamp: u8,
    /// The row was a member, so its key is among the marks.
    has_member: bool,
    result: u8,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct ChangeSet {
    from: u8,
    to: u8,
    group: Option<u8>,
    key: u8,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Phase {
    #[default]
    Unborn,
    Arrived,
    Judging(Entry),
    Checking(Entry, u8),
    Missing(usize, Entry),
    Joined,
    Done,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Reader {
    phase: Phase,
    /// The least result that is not stale.
    due: u8,
    precedes_question: bool,
    precedes_miss: bool,
    token: Option<u8>,
}

/// A commit's WAL position is its number, from 1.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct World {
    /// Whether the row is in group 0, at first and after each commit.
    in_group: [bool; MOST_COMMITS as usize + 1],
    committed: u8,
    flushed: u8,
    has_own_write: bool,
    /// It is the table's stamp too.
    applied: u8,
    changes: Option<ChangeSet>,
    has_had_fault: bool,
    /// Whether it follows an own write, and Postgres's flush and insert positions when it was asked.
    question: Option<(bool, u8, u8)>,
    rule: TokenRule,
    entry: Option<Entry>,
    readers: [Reader; 2],
}

struct Model {
    flaw: Option<Flaw>,
    epoch: Arc<Epoch>,
    now: Instant,
    pending: Vec<World>,
    stale_reads: usize,
    hits_past_a_change: usize,
}

impl World {
    fn result(&self) -> u8 {
        self.in_group[..=usize::from(self.committed)].windows(2).filter(|pair| pair[0] || pair[1]).count()
            as u8
    }

    fn is_member(&self) -> bool {
        self.in_group[usize::from(self.committed)]
    }

    fn apply(&mut self) {
        let mut changes = self.changes.filter(|changes| changes.to == self.applied);
        let changes = changes.get_or_insert(ChangeSet { from: self.applied, ..ChangeSet::default() });
        self.applied += 1;
        (changes.to, changes.key) = (self.applied, self.applied);
        if self.in_group[usize::from(self.applied)] {
            changes.group = Some(self.applied);
        }
        self.changes = Some(*changes);
    }
}

impl Model {
    fn explore(flaw: Option<Flaw>) -> Self {
        let epoch = Arc::new(Epoch { marker: "m".to_owned(), catalog: "c".to_owned() });
        let (now, pending) = (Instant::now(), Vec::new());
        let mut model = Self { flaw, epoch, now, pending, stale_reads: 0, hits_past_a_change: 0 };
        for (has_member, is_cached) in [(false, false), (false, true), (true, false), (true, true)] {
            let entry = is_cached.then_some(Entry { has_member, ..Entry::default() });
            let mut world = World { entry, ..World::default() };
            world.in_group[0] = has_member;
            model.pending.push(world);
        }
        let mut visited = HashSet::new();
        while let Some(world) = model.pending.pop().filter(|_| model.stale_reads == 0) {
            if world.readers.iter().any(|reader| reader.phase != Phase::Done) && visited.insert(world.clone())
            {
                model.servers(&world);
                model.tokens(&world);
                (0..world.readers.len()).for_each(|number| model.reader(&world, number));
            }
        }
        model
    }

    fn then(&mut self, world: &World, step: impl FnOnce(&mut World, &mut Self)) {
        let mut next = world.clone();
        step(&mut next, self);
        self.pending.push(next);
    }

    fn servers(&mut self, world: &World) {
        // A flaw is found sooner without the events that have nothing to do with it.
        let has_own_writes = matches!(self.flaw, None | Some(Flaw::FlushPosition));
        let has_faults = matches!(self.flaw, None | Some(Flaw::NoFrom | Flaw::NoTo));
        for (in_group, is_own) in [(false, false), (false, true), (true, false), (true, true)] {
            if world.committed < MOST_COMMITS && (has_own_writes || !is_own) {
                self.then(world, |world, _| {
                    world.committed += 1;
                    world.in_group[usize::from(world.committed)] = in_group;
                    // The process's own writes turn `synchronous_commit` off.
                    world.has_own_write |= is_own;
                    world.flushed = if is_own { world.flushed } else { world.committed };
                });
            }
        }
        // An earlier flush would only make tokens higher.
        if world.applied == world.flushed && world.flushed < world.committed {
            self.then(world, |world, _| world.flushed = world.committed);
        }
        if world.applied < world.flushed {
            self.then(world, |world, _| world.apply());
        }
        if world.applied < world.flushed && has_faults && !world.has_had_fault {
            // A daemon that leaves no marks, and a change set that was evicted just before.
            self.then(world, |world, _| (world.applied, world.has_had_fault) = (world.applied + 1, true));
            self.then(world, |world, _| {
                (world.changes, world.has_had_fault) = (None, true);
                world.apply();
            });
        }
    }

    fn tokens(&mut self, world: &World) {
        let wants = |reader: &Reader| matches!(reader.phase, Phase::Judging(_)) && reader.token.is_none();
        match world.question {
            None if world.readers.iter().any(wants) => self.then(world, |world, _| {
                world.question =
                    Some((std::mem::take(&mut world.has_own_write), world.flushed, world.committed));
                world
                    .readers
                    .iter_mut()
                    .for_each(|it| it.precedes_question = !matches!(it.phase, Phase::Unborn | Phase::Done));
            }),
            None => {}
            Some((follows_write, flushed, inserted)) => self.then(world, |world, model| {
                let (safe, insert) = (Lsn(flushed.into()), Lsn(inserted.into()));
                let position = Position { marker: "m", safe, insert, snapshot: &inserted.to_string() };
                let token =
                    world.rule.token(&position, follows_write && model.flaw != Some(Flaw::FlushPosition));
                world.question = None;
                for reader in
                    world.readers.iter_mut().filter(|it| !matches!(it.phase, Phase::Unborn | Phase::Done))
                {
                    if std::mem::take(&mut reader.precedes_question) || model.flaw == Some(Flaw::EarlierToken)
                    {
                        reader.token.get_or_insert(token.0 as u8);
                    }
                }
            }),
        }
    }

    fn reader(&mut self, world: &World, number: usize) {
        let (reader, other) = (world.readers[number], 1 - number);
        let go = |model: &mut Self, phase| model.then(world, |world, _| world.readers[number].phase = phase);
        match (reader.phase, reader.token) {
            (Phase::Unborn, _) if number == 0 || world.readers[0].phase != Phase::Unborn => {
                self.then(world, |world, _| {
                    world.readers[number] = Reader { phase: Phase::Arrived, due: world.result(), ..reader };
                });
            }
            (Phase::Arrived, _) => match world.entry {
                Some(entry) => go(self, Phase::Judging(entry)),
                None => self.then(world, |world, _| Self::miss(world, number)),
            },
            // The process may have last read the keys at any earlier time.
            (Phase::Judging(entry), Some(token)) => {
                for seen in 0..=world.applied {
                    match self.judge(entry, seen, token) {
                        Verdict::Hit => self.then(world, |world, model| model.answer(world, number, entry)),
                        Verdict::Changed => go(self, Phase::Checking(entry, seen)),
                        // It waits, and giving up is always safe.
                        _ => {}
                    }
                }
            }
            (Phase::Checking(entry, present), _) => self.then(world, |world, model| {
                if model.is_untouched(entry, present, world.changes) {
                    world.entry = Some(Entry { stamp: present, ..entry });
                    model.hits_past_a_change += 1;
                    model.answer(world, number, entry);
                } else {
                    Self::miss(world, number);
                }
            }),
            (Phase::Missing(3, entry), _) => self.then(world, |world, model| {
                world.entry = Some(entry);
                model.answer(world, number, entry);
                let joined = world.readers[other];
                let (earlier, later) = (model.now, model.now + Duration::from_secs(1));
                let is_as_own =
                    if joined.precedes_miss { may_share(later, earlier) } else { may_share(earlier, later) };
                match joined.phase {
                    Phase::Joined if is_as_own || model.flaw == Some(Flaw::EarlierMiss) => {
                        model.answer(world, other, entry)
                    }
                    Phase::Joined => world.readers[other].phase = Phase::Judging(entry),
                    _ => {}
                }
            }),
            (Phase::Missing(step, entry), _) => {
                let usual = [Step::Stamps, Step::ReadSet, Step::Statement];
                let entry =
                    match if let Some(Flaw::Order(order)) = self.flaw { order[step] } else { usual[step] } {
                        Step::Stamps => Entry { stamp: world.applied, ..entry },
                        Step::ReadSet => Entry { has_member: world.is_member(), ..entry },
                        Step::Statement => Entry { result: world.result(), ..entry },
                    };
                go(self, Phase::Missing(step + 1, entry));
            }
            _ => {}
        }
    }

    fn miss(world: &mut World, number: usize) {
        let other = &mut world.readers[1 - number];
        world.readers[number].phase = if matches!(other.phase, Phase::Missing(..)) {
            Phase::Joined
        } else {
            other.precedes_miss = !matches!(other.phase, Phase::Unborn | Phase::Done);
            Phase::Missing(0, Entry::default())
        };
    }

    fn answer(&mut self, world: &mut World, number: usize, entry: Entry) {
        self.stale_reads += usize::from(entry.result < world.readers[number].due);
        world.readers[number] = Reader { phase: Phase::Done, ..Reader::default() };
    }

    /// The fresh key is always young, which is the worst case.
    fn judge(&self, entry: Entry, seen: u8, token: u8) -> Verdict {
        let (identity, seen, stamp) = (Arc::<str>::from("t"), Lsn(seen.into()), Lsn(entry.stamp.into()));
        let table = TableStamp::new(identity.clone(), stamp, Some(marks(entry)));
        let (epoch, table_epoch) = (self.epoch.clone(), identity.clone());
        let fresh = Fresh { epoch, identity, table_epoch, stamp: seen, probed: Lsn(0), applied: seen };
        let token = Token::exact("m", Lsn(token.into()));
        let demand =
            Demand { epoch: &self.epoch, arrived: self.now, given: None, exact: Some(&token), own_ddl: None };
        Observation { sent_at: self.now, expires: self.now, fresh: Some(fresh) }.judge(&table, stamp, &demand)
    }

    fn is_untouched(&self, entry: Entry, present: u8, changes: Option<ChangeSet>) -> bool {
        let to = if self.flaw == Some(Flaw::NoTo) { Some(present) } else { changes.map(|it| it.to) };
        let from = if self.flaw == Some(Flaw::NoFrom) { Some(0) } else { changes.map(|it| it.from) };
        let scores = [to, from, changes.and_then(|it| it.group), changes.map(|it| it.key)];
        let (scores, marks) = (scores.map(|score| score.map(|score| Lsn(score.into()))), marks(entry));
        is_untouched(&marks, Lsn(entry.stamp.into()), Lsn(present.into()), &scores[..=marks.len()])
    }
}

fn marks(entry: Entry) -> Vec<String> {
    ["from:group", "group", "key"][..2 + usize::from(entry.has_member)]
        .iter()
        .map(|&mark| mark.into())
        .collect()
}

#[test]
fn no_order_of_events_gives_a_stale_read() {
    let model = Model::explore(None);
    assert_eq!(model.stale_reads, 0);
    assert!(model.hits_past_a_change > 0);
}

#[test]
fn each_rule_is_needed() {
    use Step::{ReadSet, Stamps, Statement};
    let orders = [
        [Stamps, Statement, ReadSet],
        [ReadSet, Stamps, Statement],
        [ReadSet, Statement, Stamps],
        [Statement, Stamps, ReadSet],
        [Statement, ReadSet, Stamps],
    ];
    let others = [Flaw::EarlierToken, Flaw::EarlierMiss, Flaw::FlushPosition, Flaw::NoFrom, Flaw::NoTo];
    for flaw in others.into_iter().chain(orders.map(Flaw::Order)) {
        assert!(Model::explore(Some(flaw)).stale_reads > 0, "{flaw:?}");
    }
}
