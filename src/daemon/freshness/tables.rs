//! The leader's tables. It hands each event to a table's state, and turns the actions into log lines,
//! metrics and the next write's state update.

use std::collections::{BTreeSet, HashMap};
use std::ops::Index;
use std::sync::Arc;

use tokio::time::Instant;

use super::probe::Probe;
use super::renewal::{Group, ProbePoint, Renewals};
use super::state_update::{FreshKeyWrite, StateUpdate};
use super::table_state::{Action, Detection, Event, FoundInRedis, TableState};
use crate::admin::store::json;
use crate::daemon::context::Context;
use crate::daemon::observe::metrics::TableMeters;
use crate::protocol::cached_table::CachedTable;
use crate::protocol::fresh_value::{FORMAT, FreshValue, Stamps};
use crate::protocol::key::InternalKeys;
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::{Definition, Manifest};
use crate::protocol::position::PositionValue;
use crate::redis::state::{CATALOG_FIELD, CatalogEpoch, STAMPS_FIELD, SavedStamps, State, TABLE_FIELD};

pub(crate) struct Table {
    pub cached: Arc<CachedTable>,
    pub state: TableState,
    pub meters: TableMeters,
    /// When the last fresh key that we granted expires.
    fresh_until: Option<Instant>,
}

impl Table {
    pub fn definition(&self) -> &Definition {
        &self.cached.entry.definition
    }

    fn grant(&self, marker: &str, catalog: &str, passed: &ProbePoint) -> FreshKeyWrite {
        let (epoch, table) = (format!("{:x}", self.state.epoch()), self.state.stamp().to_string());
        // Readers of 0.2 trust a grouping under this revision to be kept by the daemon. The next probe removes it.
        let has_groupings = self.definition().options.later.has_groupings();
        let revision = if has_groupings { "0" } else { &self.cached.entry.revision };
        let stamps = Stamps { revision, epoch: &epoch, table: &table };
        FreshKeyWrite {
            key: self.cached.fresh_key.clone(),
            value: FreshValue { marker, position: passed.position, stamps, catalog }
                .value(&self.cached.fresh_head),
            lifetime: self.cached.max_staleness(),
            clocks: passed.clocks.millis.clone(),
        }
    }

    fn group(&self) -> Group {
        Group::of(&self.definition().options)
    }
}

pub(crate) struct Tables {
    context: Arc<Context>,
    /// A table that leaves the manifest keeps its place, since gathered writes refer to it by number.
    list: Vec<Table>,
    numbers: HashMap<String, usize>,
    manifest: Arc<Manifest>,
    marker: String,
    catalog_epoch: CatalogEpoch,
    /// What the home bucket's position key says.
    published: Lsn,
    renewals: [Renewals; 2],
    /// The number of the last probe of all tables.
    last_probe: u64,
    update: StateUpdate,
    /// Something has happened that Redis may need to be told.
    needs_review: bool,
    /// A suspension waits for probes, so the next should come soon.
    pub wants_probe: bool,
}

impl Tables {
    /// `states` are what Redis has, and `start` is where the stream begins. The first state update makes the state ours.
    pub fn new(
        context: Arc<Context>,
        first: &Probe,
        marker: String,
        states: &[State],
        is_reset: bool,
        start: Lsn,
    ) -> Self {
        let manifest = &first.manifest;
        let fields = [
            ("format", FORMAT.to_string()),
            ("marker", marker.clone()),
            (CATALOG_FIELD, json(&first.catalog_epoch)),
        ];
        let fields = fields.map(|(field, value)| (field.to_owned(), Some(value))).into();
        let mut tables = Self {
            context,
            list: Vec::new(),
            numbers: HashMap::new(),
            manifest: manifest.clone(),
            marker,
            catalog_epoch: first.catalog_epoch.clone(),
            published: Lsn(0),
            renewals: Default::default(),
            last_probe: 0,
            update: StateUpdate { fields, ..StateUpdate::default() },
            needs_review: true,
            wants_probe: false,
        };
        let recorded: BTreeSet<_> = states.iter().flat_map(|state| state.tables.keys()).collect();
        for removed in recorded.iter().filter(|label| !manifest.tables.contains_key(**label)) {
            tables.update.revoked.push(InternalKeys::new(&manifest.settings.prefix).fresh(removed));
            tables.update.fields.push((format!("{TABLE_FIELD}{removed}"), None));
        }
        for cached in manifest.tables.keys().filter_map(|label| CachedTable::of(manifest, label)) {
            let record = State::agreed(states, &cached.label);
            let found = match &record {
                _ if is_reset => FoundInRedis::Reset,
                Some(record) => FoundInRedis::Recorded(record),
                None if recorded.contains(&cached.label) => FoundInRedis::Unclear,
                None => FoundInRedis::Unrecorded,
            };
            let stamp = State::stamp(states, &cached.label).filter(|_| !is_reset).unwrap_or(start);
            tables.add(cached, found, stamp, Detection { at: first.point.began, frontier: Lsn(0) });
        }
        tables
    }

    fn add(&mut self, cached: Arc<CachedTable>, found: FoundInRedis<'_>, stamp: Lsn, seen: Detection) {
        let (state, actions) = TableState::new(&cached.entry, found, stamp, fastrand::u64(..), seen);
        let (number, meters) = (self.list.len(), self.context.metrics.table(&cached.label));
        self.numbers.insert(cached.label.clone(), number);
        self.list.push(Table { cached, state, meters, fresh_until: None });
        self.act(number, actions);
    }

    pub fn tell(&mut self, number: usize, event: Event<'_>) {
        self.needs_review |= !matches!(event, Event::Probed { .. } | Event::Changed(_) | Event::Trouble(..));
        let actions = self.list[number].state.handle(event);
        self.act(number, actions);
    }

    /// `frontier` is a checkpoint past every change that has been received.
    pub fn suspend(&mut self, number: usize, cause: &'static str, frontier: Lsn) {
        self.tell(number, Event::Trouble(cause, Detection { at: Instant::now(), frontier }));
    }

    /// Gives the manifest if the probe has brought a new one.
    pub fn probed(&mut self, probe: Probe, frontier: Lsn) -> Option<Arc<Manifest>> {
        if let Some(point) = probe.own_bound_point {
            self.renewals[Group::OwnBound as usize].expect(point);
        }
        if std::mem::replace(&mut self.last_probe, probe.point.number) == probe.point.number {
            return None;
        }
        let is_news = !Arc::ptr_eq(&probe.manifest, &self.manifest);
        if is_news {
            self.follow(&probe.manifest, Detection { at: probe.point.began, frontier });
        }
        if probe.catalog_epoch != self.catalog_epoch {
            self.record_catalog_epoch(probe.catalog_epoch);
        }
        for number in 0..self.list.len() {
            self.tell(number, Event::Probed { point: &probe.point, xmin: probe.snapshot.xmin });
        }
        self.renewals[Group::General as usize].expect(probe.point);
        is_news.then_some(probe.manifest)
    }

    /// The newest probe of a group that the stream has passed. One of all tables serves a group that has had none.
    fn passed(&self, group: Group) -> Option<&ProbePoint> {
        self.renewals[group as usize].passed().or(self.renewals[Group::General as usize].passed())
    }

    /// When the oldest probe began that the stream has not passed.
    pub fn behind_since(&self) -> Option<Instant> {
        self.renewals.iter().filter_map(Renewals::behind_since).min()
    }

    pub fn renewal_due(&self) -> Option<Instant> {
        self.renewals.iter().filter_map(Renewals::renewal_due).min()
    }

    fn record_catalog_epoch(&mut self, epoch: CatalogEpoch) {
        self.update.fields.push((CATALOG_FIELD.to_owned(), Some(json(&epoch))));
        if std::mem::replace(&mut self.catalog_epoch, epoch).name == self.catalog_epoch.name {
            return;
        }
        tracing::info!(
            "the catalog or the configuration has changed, so statements are planned and read anew"
        );
        self.context.metrics.statements.catalog_epochs.inc();
        (0..self.list.len()).for_each(|number| self.tell(number, Event::CatalogChanged));
    }

    fn follow(&mut self, manifest: &Arc<Manifest>, seen: Detection) {
        (self.manifest, self.needs_review) = (manifest.clone(), true);
        for number in 0..self.list.len() {
            let cached = CachedTable::of(manifest, &self.list[number].cached.label);
            if let Some(cached) = &cached {
                self.list[number].cached = cached.clone();
            }
            self.tell(number, Event::Listed(cached.as_ref().map(|cached| &cached.entry), seen));
        }
        let added = manifest.tables.keys().filter(|label| !self.numbers.contains_key(*label));
        for cached in added.filter_map(|label| CachedTable::of(manifest, label)).collect::<Vec<_>>() {
            self.add(cached, FoundInRedis::Unrecorded, Lsn(0), seen);
        }
    }

    fn act(&mut self, number: usize, actions: Vec<Action>) {
        if actions.is_empty() {
            return;
        }
        let passed = self.passed(self.list[number].group()).cloned();
        let table = &mut self.list[number];
        let label = &table.cached.label;
        for action in &actions {
            match action {
                Action::Announce(reason) => {
                    self.needs_review = true;
                    self.context.metrics.suspensions.with_label_values(&[label.as_str(), reason]).inc();
                    match &table.cached.entry.definition.problem {
                        Some(problem) => tracing::warn!(table = %label, %reason, "suspended: {problem}"),
                        None => tracing::info!(table = %label, %reason, "suspended"),
                    }
                }
                Action::Resumed => tracing::info!(table = %label, "resumed"),
                Action::ProbeSoon => self.wants_probe = true,
                Action::Record(record) => {
                    self.update.fields.push((format!("{TABLE_FIELD}{label}"), record.as_ref().map(json)));
                }
                Action::RevokeFreshKey => {
                    self.update.revoked.push(table.cached.fresh_key.clone());
                    table.fresh_until = None;
                }
                Action::GrantFreshKey => {
                    if let Some(passed) = &passed {
                        self.update.granted.push(table.grant(&self.marker, &self.catalog_epoch.name, passed));
                        table.fresh_until = Some(passed.clocks.read_at + table.cached.max_staleness());
                    }
                }
            }
        }
    }

    /// Has the tables reviewed at the next write, after which tasks that are due begin.
    pub fn review_soon(&mut self) {
        self.needs_review = true;
    }

    /// Has the next write record the checkpoint in every bucket.
    pub fn force_write(&mut self) {
        self.update.forced = true;
    }

    /// What must go with a write that records `checkpoint` and has rows of the `changed` tables. Also gives
    /// whether the tables were reviewed, which calls for [`Self::show`] once the write has succeeded.
    pub fn take_update(
        &mut self,
        checkpoint: Lsn,
        buckets: usize,
        changed: &BTreeSet<usize>,
    ) -> (StateUpdate, bool) {
        let (now, mut has_passed) = (Instant::now(), false);
        let renew = Group::ALL.map(|group| {
            let (renewals, manifest) = (&mut self.renewals[group as usize], &self.manifest);
            has_passed |= renewals.advance(checkpoint);
            renewals.renew(now, buckets, || (group.tables(manifest).count(), group.bound(manifest)))
        });
        let is_reviewed = has_passed || renew.contains(&true) || self.needs_review;
        let passed = Group::ALL.map(|group| self.passed(group).cloned());
        if is_reviewed {
            for number in 0..self.list.len() {
                let group = self.list[number].group() as usize;
                self.tell(
                    number,
                    Event::Writing { checkpoint, passed: passed[group].as_ref(), renew: renew[group] },
                );
            }
            self.needs_review = false;
        }
        // Even with no fresh key to renew, a write is how a flushed Redis is noticed.
        self.update.forced |= renew.contains(&true);
        let (marker, catalog) = (&self.marker, &self.catalog_epoch.name);
        let restamp = |&number: &usize| {
            let (table, group) = (&self.list[number], self.list[number].group() as usize);
            let passed = passed[group].as_ref().filter(|_| !renew[group] && table.state.is_served())?;
            Some((number, table.grant(marker, catalog, passed)))
        };
        self.update.restamped = changed.iter().filter_map(restamp).collect();
        // Not before a probe is passed: until then an earlier leader's fresh keys stand, with outdated stamps.
        if let Some(passed) = &passed[Group::General as usize] {
            self.update.position = Some(FreshKeyWrite {
                key: InternalKeys::new(&self.manifest.settings.prefix).position(),
                value: PositionValue { marker, position: checkpoint, catalog }.to_string(),
                lifetime: self.manifest.settings.max_staleness(),
                clocks: passed.clocks.millis.clone(),
            });
            self.update.has_moved = std::mem::replace(&mut self.published, checkpoint) < checkpoint;
        }
        (std::mem::take(&mut self.update), is_reviewed)
    }

    /// Tells `/readyz` and the metrics what Redis has now been told.
    pub fn show(&self) {
        let tables =
            self.iter().map(|(_, table)| (table.cached.clone(), table.state.facts(), table.fresh_until));
        let passed = self.passed(Group::General).map(|passed| passed.began);
        self.context.health.lead(tables.collect(), passed, self.manifest.settings.max_staleness());
    }

    /// Has the next write, which records `checkpoint`, leave the table stamps for the next leader.
    pub fn save_stamps(&mut self, checkpoint: Lsn) {
        let tables =
            self.iter().map(|(_, table)| (table.cached.label.clone(), table.state.stamp())).collect();
        self.update.fields.push((STAMPS_FIELD.to_owned(), Some(json(&SavedStamps { checkpoint, tables }))));
    }

    pub fn salt(&self) -> Option<&str> {
        self.manifest.salt.as_deref()
    }

    pub fn with_oid(&self, oid: u32) -> Option<usize> {
        // After a rename, a table that is gone and its successor have the same OID.
        let found = self.iter().filter(|(_, table)| table.definition().shape.oid == oid);
        found.min_by_key(|(_, table)| table.definition().problem.is_some()).map(|(number, _)| number)
    }

    /// Those in the manifest, with their numbers.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Table)> {
        self.list.iter().enumerate().filter(|(_, table)| table.state.is_listed())
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        self.context.health.stop_leading();
    }
}

impl Index<usize> for Tables {
    type Output = Table;

    fn index(&self, number: usize) -> &Table {
        &self.list[number]
    }
}
