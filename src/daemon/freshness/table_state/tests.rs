use std::collections::HashSet;
use std::time::Duration;

use proptest::prelude::*;

use super::super::renewal::Clocks;
use super::*;
use crate::protocol::manifest::sample::definition;

#[derive(Clone, Copy, Debug)]
enum Step {
    Truncate,
    NewVersion {
        is_broken: bool,
        has_open_writer: bool,
    },
    Pause(bool),
    Remove,
    EndWriters,
    /// It began this many steps ago, so it may have missed the latest trouble.
    Probe(u64),
    StartSweep,
    EndSweep,
    Torn(bool),
    /// The checkpoint gets this far behind what was received, and this many more probes are passed.
    Write {
        behind: u64,
        probes: usize,
    },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let rarely = || prop::bool::weighted(0.2);
    let step = prop_oneof![
        2 => Just(Step::Truncate),
        2 => (rarely(), rarely()).prop_map(|(is_broken, has_open_writer)| Step::NewVersion { is_broken, has_open_writer }),
        1 => rarely().prop_map(Step::Pause),
        1 => Just(Step::Remove),
        3 => Just(Step::EndWriters),
        14 => (0..3u64).prop_map(Step::Probe),
        8 => Just(Step::StartSweep),
        8 => Just(Step::EndSweep),
        1 => rarely().prop_map(Step::Torn),
        14 => (0..20u64, 0..4usize).prop_map(|(behind, probes)| Step::Write { behind, probes }),
    ];
    prop::collection::vec(step, 0..80)
}

/// Drives a [`TableState`], and keeps its own account of what has happened, in which time, positions and
/// transaction IDs are all the step's number.
struct World {
    state: TableState,
    start: Instant,
    now: u64,
    entry: Entry,
    is_listed: bool,
    is_torn: bool,
    has_open_writer: bool,
    last_trouble: u64,
    /// Since when no row has been written under the present version.
    dirty_until: u64,
    sweep: Option<(u64, Round)>,
    last_finished_sweep_began: Option<u64>,
    /// Each with whether it began after the last trouble and found nothing to wait for.
    probes: Vec<(ProbePoint, bool)>,
    passed: usize,
    checkpoint: u64,
    has_fresh_key: bool,
    epochs_before_trouble: HashSet<u64>,
}

fn entry() -> Entry {
    let definition = crate::protocol::manifest::Definition { horizon: 0, ..definition() };
    Entry { version: 1, cause: "flush".into(), paused: false, revision: "1".into(), definition }
}

impl World {
    fn new(found: FoundInRedis<'_>) -> Self {
        let start = Instant::now();
        Self {
            state: TableState::new(&entry(), found, Lsn(0), 500, Detection { at: start, frontier: Lsn(0) }).0,
            start,
            now: 10,
            entry: entry(),
            is_listed: true,
            is_torn: false,
            has_open_writer: false,
            last_trouble: 0,
            dirty_until: 0,
            sweep: None,
            last_finished_sweep_began: None,
            probes: Vec::new(),
            passed: 0,
            checkpoint: 0,
            has_fresh_key: false,
            epochs_before_trouble: HashSet::new(),
        }
    }

    fn at(&self, step: u64) -> Instant {
        self.start + Duration::from_secs(step)
    }

    fn trouble(&mut self, renames_keys: bool) -> Detection {
        if renames_keys || self.state.is_trusted() {
            self.dirty_until = self.now;
        }
        self.last_trouble = self.now;
        self.probes.iter_mut().for_each(|(_, counts)| *counts = false);
        self.epochs_before_trouble.insert(self.state.epoch());
        Detection { at: self.at(self.now), frontier: Lsn(self.now) }
    }

    fn take(&mut self, step: Step) -> Vec<Action> {
        self.now += 1;
        match step {
            Step::Truncate => {
                let seen = self.trouble(false);
                self.state.handle(Event::Trouble(cause::TRUNCATE, seen))
            }
            Step::NewVersion { is_broken, has_open_writer } => {
                (self.is_listed, self.has_open_writer) = (true, has_open_writer);
                self.entry.version += 1;
                self.entry.definition.problem = is_broken.then(|| "gone".to_owned());
                self.entry.definition.horizon = if has_open_writer { self.now } else { 0 };
                let seen = self.trouble(true);
                self.state.handle(Event::Listed(Some(&self.entry), seen))
            }
            Step::Pause(paused) => {
                (self.entry.paused, self.entry.revision) = (paused, self.now.to_string());
                let seen = Detection { at: self.at(self.now), frontier: Lsn(self.now) };
                self.state.handle(Event::Listed(Some(&self.entry).filter(|_| self.is_listed), seen))
            }
            Step::Remove => {
                self.is_listed = false;
                let seen = self.trouble(false);
                self.state.handle(Event::Listed(None, seen))
            }
            Step::EndWriters => {
                self.has_open_writer = false;
                Vec::new()
            }
            Step::Probe(age) => {
                let began = self.at(self.now - age);
                let clocks = Clocks { read_at: began, millis: [].into() };
                let point = ProbePoint { number: self.now, began, clocks, position: Lsn(0) };
                let xmin = if self.has_open_writer { self.entry.definition.horizon } else { self.now };
                let is_in_order =
                    self.is_listed && self.entry.definition.problem.is_none() && !self.has_open_writer;
                self.probes.push((point.clone(), is_in_order && self.now - age >= self.last_trouble));
                self.state.handle(Event::Probed { point: &point, xmin })
            }
            Step::StartSweep => {
                self.sweep = self.sweep.or(self.state.due_sweep().map(|round| (self.now, round)));
                Vec::new()
            }
            Step::EndSweep => {
                let Some((began, round)) = self.sweep.take() else { return Vec::new() };
                self.last_finished_sweep_began = Some(began);
                self.state.handle(Event::Swept(round))
            }
            Step::Torn(is_torn) => {
                self.is_torn = is_torn;
                self.state.handle(Event::Torn(is_torn))
            }
            Step::Write { behind, probes } => {
                self.checkpoint = self.checkpoint.max(self.now.saturating_sub(behind));
                self.passed = self.probes.len().min(self.passed + probes);
                let passed = self.probes[..self.passed].last().map(|(point, _)| point);
                let actions = self.state.handle(Event::Writing {
                    checkpoint: Lsn(self.checkpoint),
                    passed,
                    renew: false,
                });
                self.has_fresh_key |= actions.contains(&Action::GrantFreshKey);
                self.has_fresh_key &= !actions.contains(&Action::RevokeFreshKey);
                actions
            }
        }
    }

    fn may_be_served(&self) -> bool {
        let before_last_passed = &self.probes[..self.passed.saturating_sub(1)];
        self.is_listed
            && !self.is_torn
            && !self.entry.paused
            && self.last_finished_sweep_began.is_some_and(|began| began > self.dirty_until)
            && self.checkpoint >= self.last_trouble
            && before_last_passed.iter().any(|(_, counts)| *counts)
    }
}

const CATCH_UP: Step = Step::Write { behind: 0, probes: 1000 };

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_table_is_served_exactly_when_its_sweep_probes_and_waits_are_done(steps in steps()) {
        let mut world = World::new(FoundInRedis::Reset);
        for step in steps {
            world.take(step);
            if matches!(step, Step::Write { .. }) {
                prop_assert_eq!(world.has_fresh_key, world.may_be_served());
                prop_assert_eq!(world.has_fresh_key, world.state.is_served());
                prop_assert!(!world.has_fresh_key || !world.epochs_before_trouble.contains(&world.state.epoch()));
            }
        }
    }
}

fn recorded(epoch: Option<u64>) -> TableRecord {
    TableRecord { version: 1, suspended: None, paused: false, cold: false, warm: false, epoch }
}

fn served(record: &TableRecord) -> World {
    let mut world = World::new(FoundInRedis::Recorded(record));
    world.take(Step::Probe(0));
    assert!(world.take(CATCH_UP).contains(&Action::GrantFreshKey));
    world
}

#[test]
fn an_epoch_is_kept_only_if_the_buckets_agree_on_it() {
    assert_eq!(served(&recorded(Some(7))).state.epoch(), 7);
    assert_eq!(served(&recorded(None)).state.epoch(), 500);
}

#[test]
fn a_new_catalog_epoch_is_granted_at_once() {
    let mut world = served(&recorded(Some(7)));
    assert_eq!(world.take(CATCH_UP), []);
    world.state.handle(Event::CatalogChanged);
    assert_eq!(world.take(CATCH_UP), [Action::GrantFreshKey]);
}

#[test]
fn turning_warm_on_warms_with_no_sweep() {
    let mut world = served(&recorded(Some(7)));
    let seen = Detection { at: world.start, frontier: Lsn(0) };
    world.entry.definition.options.warm = true;
    world.state.handle(Event::Listed(Some(&world.entry), seen));
    assert!(world.state.due_warming().is_some() && world.state.is_trusted());

    for (warm, is_cold) in [(false, true), (true, false)] {
        let record = TableRecord { warm, ..recorded(Some(7)) };
        let (state, _) = TableState::new(&world.entry, FoundInRedis::Recorded(&record), Lsn(0), 0, seen);
        assert_eq!(state.is_cold, is_cold, "{warm:?}");
    }
}

#[test]
fn a_new_revision_is_granted_at_once() {
    let mut world = served(&recorded(Some(7)));
    world.take(Step::Pause(false));
    assert_eq!(world.take(CATCH_UP), [Action::GrantFreshKey]);
}

#[test]
fn a_suspension_that_an_earlier_leader_left_is_carried_on() {
    let record = TableRecord { suspended: Some("truncate".into()), ..recorded(Some(7)) };
    let mut world = World::new(FoundInRedis::Recorded(&record));
    world.take(Step::Probe(0));
    assert!(world.take(CATCH_UP).contains(&Action::RevokeFreshKey) && world.state.due_sweep().is_some());
}

#[test]
fn a_paused_table_s_fresh_key_is_deleted_again_when_its_suspension_ends() {
    let mut world = served(&recorded(Some(7)));
    world.take(Step::Pause(true));
    assert!(world.take(CATCH_UP).contains(&Action::RevokeFreshKey));
    for step in [Step::Truncate, Step::StartSweep, Step::EndSweep, Step::Probe(0), Step::Probe(0)] {
        world.take(step);
    }
    let actions = world.take(CATCH_UP);
    assert!(actions.contains(&Action::Resumed) && actions.contains(&Action::RevokeFreshKey), "{actions:?}");
}
