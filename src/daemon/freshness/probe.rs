//! Looks at both servers a few times a second: Redis's clocks, then Postgres's position, and then, in later
//! statements, everything that could make the cached rows wrong with no word from the stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_postgres::types::Type;

use crate::admin::desired::Desired;
use crate::admin::manifest_diff::Moment;
use crate::admin::prerequisites::not_synchronous;
use crate::admin::repair;
use crate::admin::slot::open_writers;
use crate::admin::store::Store;
use crate::daemon::context::Context;
use crate::daemon::freshness::catalog_epoch;
use crate::daemon::freshness::renewal::{Clocks, Group, ProbePoint};
use crate::daemon::observe::reason::RETAINED_WAL;
use crate::error::{Error, Result};
use crate::postgres::catalog::Catalog;
use crate::postgres::session::{Query, Session};
use crate::postgres::snapshot::Snapshot;
use crate::postgres::{in_schema, manifest};
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::Manifest;
use crate::redis::connect::Redis;
use crate::redis::state::CatalogEpoch;

const USUAL_PAUSE: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const BUSY_CLOCK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Probe {
    /// Of the last look at all tables, as the rest is.
    pub point: ProbePoint,
    /// Of the last look at the tables with a bound of their own, if there are any.
    pub own_bound_point: Option<ProbePoint>,
    pub snapshot: Snapshot,
    /// In line with the catalog. The same allocation for as long as it has not changed.
    pub manifest: Arc<Manifest>,
    pub catalog_epoch: CatalogEpoch,
}

#[derive(Default)]
pub(crate) struct Signals {
    /// Asks for the next probe soon.
    pub hurry: Notify,
    /// A reader waits for a probe that begins after this position.
    pub awaited: AtomicU64,
    /// Says that a table must be put into the publication, or taken out.
    pub repair: Notify,
}

/// The snapshot, and the time of Postgres's last reload. While they stand, so do the manifest and the catalog.
type Vitals = (Snapshot, SystemTime);

pub(crate) struct Prober {
    context: Arc<Context>,
    session: Session,
    redis: Redis,
    signals: Arc<Signals>,
    marker: String,
    count: u64,
    manifest: Arc<Manifest>,
    manifest_revision: Option<String>,
    catalog: Catalog,
    catalog_digest: Option<String>,
    /// Taken before the catalog was last read.
    catalog_versions: Option<String>,
    catalog_epoch: Option<CatalogEpoch>,
    read_under: Option<Vitals>,
    /// A digest of all that the tables with a bound of their own rest on. It was taken before a look at all
    /// tables, and no such look has found a change since.
    own_bound_digest: Option<(String, Vitals)>,
    needs_repair: bool,
    /// For each group.
    clocks: [Option<Clocks>; 2],
    /// Whether the last probe found a new position.
    is_busy: bool,
    last_position: Lsn,
    nudged_to: Lsn,
}

impl Prober {
    pub fn new(
        context: Arc<Context>,
        session: Session,
        redis: Redis,
        signals: Arc<Signals>,
        marker: String,
        manifest: Manifest,
        catalog_epoch: Option<CatalogEpoch>,
    ) -> Self {
        Self {
            context,
            session,
            redis,
            signals,
            marker,
            count: 0,
            manifest: Arc::new(manifest),
            manifest_revision: None,
            catalog: Catalog::default(),
            catalog_digest: None,
            catalog_versions: None,
            catalog_epoch,
            read_under: None,
            own_bound_digest: None,
            needs_repair: false,
            clocks: [None, None],
            is_busy: false,
            last_position: Lsn(0),
            nudged_to: Lsn(0),
        }
    }

    /// Probes until something is wrong. A probe that is not taken up in time is replaced by the next.
    pub async fn run(mut self, probes: watch::Sender<Probe>) -> Result<()> {
        let (mut ended, mut took, mut own_took) = (Instant::now(), Duration::ZERO, Duration::ZERO);
        loop {
            let due = ended + pause(took, Group::General.bound(&self.manifest));
            let own_due = Instant::now() + pause(own_took, Group::OwnBound.bound(&self.manifest));
            let own_due = Some(own_due).filter(|own_due| *own_due < due && self.has_own_bounds());
            let hurry = async {
                sleep_until(ended + took.max(SHORTEST_PAUSE)).await;
                self.signals.hurry.notified().await;
            };
            if timeout_at(own_due.unwrap_or(due), hurry).await.is_err()
                && own_due.is_some()
                && let Some(point) = self.probe_own_bounds().await?
            {
                own_took = point.began.elapsed();
                probes.send_modify(|probe| probe.own_bound_point = Some(point));
                continue;
            }
            let probe = self.probe().await?;
            (ended, took) = (Instant::now(), probe.point.began.elapsed());
            probes.send_replace(probe);
        }
    }

    pub async fn probe(&mut self) -> Result<Probe> {
        let began = Instant::now();
        let clocks = self.clocks(Group::General, began).await?;
        let own_clocks = match self.has_own_bounds() {
            true => self.clocks(Group::OwnBound, began).await?,
            false => clocks.clone(),
        };
        let position = self.position().await?;
        let vitals = self.vitals().await?;
        let catalog_epoch = match self.catalog_epoch.clone() {
            Some(epoch) if self.read_under.as_ref() == Some(&vitals) => epoch,
            last => self.read_catalog(last).await?,
        };
        if self.catalog_epoch.as_ref() != Some(&catalog_epoch) {
            self.own_bound_digest = None;
        }
        (self.catalog_epoch, self.read_under) = (Some(catalog_epoch.clone()), Some(vitals.clone()));
        if self.needs_repair {
            self.signals.repair.notify_one();
        }
        self.count += 1;
        let point = ProbePoint { number: self.count, began, clocks, position };
        Ok(Probe {
            own_bound_point: self
                .has_own_bounds()
                .then(|| ProbePoint { clocks: own_clocks, ..point.clone() }),
            point,
            snapshot: vitals.0,
            manifest: self.manifest.clone(),
            catalog_epoch,
        })
    }

    /// Gives the catalog epoch.
    async fn read_catalog(&mut self, last: Option<CatalogEpoch>) -> Result<CatalogEpoch> {
        let versions =
            Some(self.session.value(include_str!("../../../sql/catalog_versions.sql"), &[]).await?);
        let manifest_changed = self.read_manifest().await?;
        if let Some(last) = last.as_ref().filter(|_| !manifest_changed && versions == self.catalog_versions) {
            return Ok(last.clone());
        }
        self.catalog_versions = versions;
        self.follow_catalog(manifest_changed).await?;
        catalog_epoch::current(&self.session, &self.manifest, &self.marker, last).await
    }

    fn has_own_bounds(&self) -> bool {
        Group::OwnBound.tables(&self.manifest).next().is_some()
    }

    /// `None` if something about those tables may have changed, which takes a look at all.
    async fn probe_own_bounds(&mut self) -> Result<Option<ProbePoint>> {
        let began = Instant::now();
        let clocks = self.clocks(Group::OwnBound, began).await?;
        let position = self.position().await?;
        let vitals = self.vitals().await?;
        if self.own_bound_digest.as_ref().is_none_or(|(_, read_under)| *read_under != vitals) {
            let tables = Group::OwnBound.tables(&self.manifest);
            let tables: Vec<_> = tables.map(|options| options.table.clone()).collect();
            let mut revision = self.manifest_revision.clone();
            manifest::read_if_changed(&self.session, &self.context.config.schema, Some(&[]), &mut revision)
                .await?;
            let digest = Catalog::digest(&self.session, &tables, &self.manifest.settings.publication).await?
                + &catalog_epoch::fingerprint(&self.session, tables.iter()).await?;
            let last = self.own_bound_digest.replace((digest.clone(), vitals));
            if revision != self.manifest_revision || last.is_none_or(|(last, _)| last != digest) {
                return Ok(None);
            }
        }
        self.count += 1;
        Ok(Some(ProbePoint { number: self.count, began, clocks, position }))
    }

    /// Each new reading renews the group's fresh keys, and some providers charge by the command.
    async fn clocks(&mut self, group: Group, now: Instant) -> Result<Clocks> {
        let idle = group.bound(&self.manifest) / 8;
        let interval = if self.is_busy { idle.min(BUSY_CLOCK_INTERVAL) } else { idle };
        let last = &mut self.clocks[group as usize];
        if let Some(clocks) = last.as_ref().filter(|clocks| now < clocks.read_at + interval) {
            return Ok(clocks.clone());
        }
        let time = redis::cmd("TIME");
        let times =
            try_join_all(self.redis.nodes().iter().map(|node| node.query::<(u64, u64)>(&time))).await?;
        let millis =
            times.iter().map(|(seconds, micros)| seconds.saturating_mul(1000).saturating_add(micros / 1000));
        Ok(last.insert(Clocks { read_at: now, millis: millis.collect() }).clone())
    }

    async fn position(&mut self) -> Result<Lsn> {
        // On an idle database every probe begins at the same position, which would tell the reader nothing.
        if Lsn(self.signals.awaited.swap(0, Relaxed)) >= self.last_position.max(Lsn(1)) {
            self.nudge().await?;
        }
        let sql = "SELECT {schema}.wal_position(), (pg_current_wal_flush_lsn() - '0/0')::bigint";
        let row = self.session.row(&in_schema(sql, &self.context.config.schema), &[]).await?;
        let (position, flushed): (Lsn, Lsn) = (row.try_get(0)?, row.try_get(1)?);
        // The stream cannot reach WAL that nobody flushes. A nudge must not be the cause of the next one.
        if self.last_position > flushed.max(self.nudged_to) {
            self.nudge().await?;
        }
        (self.is_busy, self.last_position) = (position != self.last_position, position);
        Ok(position)
    }

    async fn nudge(&mut self) -> Result<()> {
        let sql = "SELECT (pg_logical_emit_message(false, 'walcache', '') - '0/0')::bigint";
        self.nudged_to = self.session.value(sql, &[]).await?;
        Ok(())
    }

    async fn vitals(&self) -> Result<Vitals> {
        let (config, settings) = (&self.context.config, &self.manifest.settings);
        let sql = "SELECT pg_current_snapshot()::text, (SELECT marker FROM {schema}.marker), \
            current_setting('synchronous_standby_names'), \
            (SELECT (pg_current_wal_insert_lsn() - restart_lsn)::bigint FROM pg_replication_slots WHERE slot_name = $1), \
            pg_conf_load_time()";
        let row = self.session.row(&in_schema(sql, &config.schema), &[(&settings.slot, Type::TEXT)]).await?;
        if row.try_get::<_, Option<&str>>(1)? != Some(&self.marker) {
            return Err(Error::postgres("the boot marker has changed"));
        }
        not_synchronous(row.try_get(2)?, config.postgres.application_name())?;
        let retained = row.try_get::<_, Option<i64>>(3)?.unwrap_or(0).max(0) as u64;
        self.context.metrics.show_limits(settings, retained);
        if retained > settings.max_retained_wal {
            let writers = open_writers(&self.session).await?;
            return Err(Error::postgres(format!(
                "the slot retains more than max_retained_wal; open transactions: {writers}"
            ))
            .with_code(RETAINED_WAL));
        }
        Ok((Snapshot::parse(row.try_get(0)?)?, row.try_get(4)?))
    }

    async fn follow_catalog(&mut self, manifest_changed: bool) -> Result<()> {
        let desired = Desired::of(&self.manifest);
        let publication = Some(desired.settings.publication.as_str());
        match Catalog::read_if_changed(&self.session, &desired.names(), publication, &mut self.catalog_digest)
            .await?
        {
            Some(catalog) => self.catalog = catalog,
            None if manifest_changed => {}
            None => return Ok(()),
        }
        self.own_bound_digest = None;
        if !desired.changes(Some(&self.manifest), &self.catalog, Moment::default())?.is_empty() {
            Store { session: &self.session, schema: &self.context.config.schema }.follow_catalog().await?;
            self.read_manifest().await?;
            // The update saw a later catalog than the one kept here.
            (self.catalog_digest, self.catalog_versions) = (None, None);
        }
        self.needs_repair = repair::is_needed(&self.manifest, &self.catalog);
        Ok(())
    }

    async fn read_manifest(&mut self) -> Result<bool> {
        let schema = &self.context.config.schema;
        let changed =
            manifest::read_if_changed(&self.session, schema, None, &mut self.manifest_revision).await?;
        if self.manifest_revision.is_none() {
            return Err(Store { session: &self.session, schema }.missing());
        }
        if changed.as_ref().is_some_and(|manifest| manifest.is_older_than(&self.manifest)) {
            return Err(Error::postgres("an older manifest has been restored"));
        }
        Ok(changed.map(|manifest| self.manifest = Arc::new(manifest)).is_some())
    }
}

/// Probes take a hundredth of the time, or a thirtieth where that would leave DDL unseen for more than a second.
fn pause(took: Duration, bound: Duration) -> Duration {
    (took * 100).clamp(USUAL_PAUSE, Duration::from_secs(1)).max(took * 30).min(bound / 5)
}

#[cfg(test)]
mod tests {
    /// Otherwise a change to it would go unseen until another came.
    #[test]
    fn every_catalog_that_a_probe_reads_has_its_versions_watched() {
        let watched = include_str!("../../../sql/catalog_versions.sql");
        let read =
            [include_str!("../../../sql/catalog.sql"), include_str!("../../../sql/catalog_fingerprint.sql")]
                .concat();
        let words: Vec<_> = read.split_whitespace().collect();
        let catalogs = words.windows(2).filter(|pair| {
            matches!(pair[0], "FROM" | "JOIN") && pair[1].starts_with("pg_") && !pair[1].contains('(')
        });
        // A range changes only with its type.
        for catalog in
            catalogs.map(|pair| pair[1].trim_end_matches([')', ','])).filter(|name| *name != "pg_range")
        {
            assert!(watched.contains(&format!("FROM {catalog}")), "{catalog}");
        }
    }
}
