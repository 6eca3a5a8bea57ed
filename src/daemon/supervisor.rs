//! Gets the daemon to the slot, and back to it after every failure.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytesize::ByteSize;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;

use super::context::{Context, REDIS_TIMEOUT};
use super::leader::{SILENT, lead};
use super::new_tables;
use super::other_database::OtherDatabase;
use super::sharding;
use super::stream::replication::{self, Stream};
use super::takeover::Takeover;
use crate::admin::blockers::require_no_schema_work;
use crate::admin::desired::require_understood;
use crate::admin::preflight::Preflight;
use crate::admin::repair::repair_when_safe;
use crate::admin::slot::{EXISTS, IN_USE, Slot, open_writers, someone_elses};
use crate::admin::store::Store;
use crate::admin::{self, prerequisites, setup, temporary_slot};
use crate::daemon::observe::reason::{INVALIDATED, RETAINED_WAL, TWO_PHASE};
use crate::daemon::stream::reassembly::CANNOT_SPOOL;
use crate::daemon::stuck_slot::StuckSlot;
use crate::error::{Error, Result};
use crate::postgres::manifest;
use crate::postgres::session::{Query, Session};
use crate::protocol::manifest::{Manifest, Settings};
use crate::redis::connect::Redis;

const STANDBY_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Supervisor {
    context: Arc<Context>,
    /// The manifest as our set-up left it.
    set_up_as: Option<Manifest>,
    /// Until the daemon has once led or stood by, an error that needs a person ends it.
    has_started: bool,
    stuck_slot: StuckSlot,
    other_database: OtherDatabase,
    /// The backend of our last stream, which may not have noticed that we are gone.
    last_sender: Option<i32>,
    /// A large transaction is silent too, and is decoded anew each time, so each silence doubles the patience.
    silences: u32,
    /// Whether Postgres may send a large transaction before it commits, which takes room on our disk.
    can_spool: bool,
    /// Whether our last slot was.
    is_temporary: bool,
    /// The task that waits for the last set-up's new tables.
    new_tables: JoinSet<()>,
}

impl Supervisor {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            set_up_as: None,
            has_started: false,
            stuck_slot: StuckSlot::default(),
            other_database: OtherDatabase::default(),
            last_sender: None,
            silences: 0,
            can_spool: true,
            is_temporary: false,
            new_tables: JoinSet::new(),
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let schedule = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(1))
            .with_jitter()
            .without_max_times();
        let mut pauses = schedule.build();
        loop {
            let began = Instant::now();
            let Err(error) = self.attempt().await else { return Ok(()) };
            self.context.metrics.leader.set(0);
            self.context.metrics.show_unwritable(&[]);
            if error.definite && !self.has_started {
                return Err(error);
            }
            if self.context.health.fresh_at() > began {
                (pauses, self.silences) = (schedule.build(), 0);
                self.context.forget_logged_errors();
            }
            self.stuck_slot.meet(&error);
            self.silences += u32::from(error.has_code(SILENT));
            self.can_spool &= !error.has_code(CANNOT_SPOOL);
            if self.is_temporary && error.has_code(RETAINED_WAL) {
                self.context.metrics.slots_dropped.with_label_values(&[RETAINED_WAL]).inc();
            }
            // Losing the race for the slot is how a daemon becomes the standby.
            if !error.has_code(IN_USE) && !error.has_code(EXISTS) {
                self.context.log_retry("streaming", &error);
            }
            sleep(pauses.next().unwrap_or(STANDBY_INTERVAL)).await;
        }
    }

    async fn attempt(&mut self) -> Result<()> {
        let context = self.context.clone();
        let config = &context.config;
        let session = admin::connect(&config.postgres).await?;
        let settings = match manifest::read(&session, &config.schema, None).await? {
            Some(manifest) if self.has_set_up(&manifest) => manifest.settings,
            _ => self.set_up(&session).await?,
        };
        require_understood(&settings)?;
        let (settings, slot) = self.await_slot(&session, settings).await?;

        // A slot that nothing can drain would only fill the disk.
        let redis = self.redis().await?;
        prerequisites::not_synchronous_now(&session, config).await?;
        let store = Store { session: &session, schema: &config.schema };
        self.other_database.require_none(&store, &redis, &settings).await?;
        sharding::record(&store, &redis).await?;
        let snapshots = admin::connect(&config.postgres).await?;
        let stream = self.open_stream(&session, &settings, slot).await?;
        let takeover =
            Takeover::begin(&context, session, &redis, &settings, stream, &mut self.other_database).await?;
        self.last_sender = takeover.sender;

        let patience = (2 * settings.max_staleness()).clamp(Duration::from_secs(10), Duration::from_secs(60));
        let patience = patience * 2u32.pow(self.silences.min(10));
        let claimed = || {
            self.has_started = true;
            context.metrics.leader.set(1);
            tracing::info!(postgres = %config.postgres, redis = %config.redis, "streaming");
        };
        lead(context.clone(), takeover, snapshots, redis, patience, claimed).await
    }

    /// Takes the slot, which it first makes, or makes temporary, if need be.
    async fn open_stream(
        &mut self,
        session: &Session,
        settings: &Settings,
        slot: Option<Slot>,
    ) -> Result<Stream> {
        let (config, name) = (&self.context.config, &settings.slot);
        let is_temporary = temporary_slot::is_called_for(session, config).await?;
        if is_temporary && !self.is_temporary {
            tracing::warn!("{}", temporary_slot::EXPLANATION);
        }
        self.is_temporary = is_temporary;
        let start =
            |statements| Stream::start(&config.postgres, session, settings, self.can_spool, statements);
        match slot {
            Some(_) if is_temporary && temporary_slot::has_free_slot(session).await? => {
                return start(temporary_slot::conversion(name)).await;
            }
            Some(_) if is_temporary => Slot::drop(session, name).await?,
            Some(slot) => {
                if config.failover_slot && !slot.failover {
                    replication::enable_failover(&config.postgres, session, name).await?;
                }
                return start(Vec::new()).await;
            }
            None => {}
        }
        let store = Store { session, schema: &config.schema };
        require_publication(&store, settings).await?;
        store.clear_horizons(name).await?;
        if is_temporary {
            // The takeover raises the horizons.
            return Slot::await_creation(session, name, start(temporary_slot::creation(name))).await;
        }
        Slot::create(&config.postgres, session, name, config.failover_slot).await?;
        store.raise_horizons().await?;
        start(Vec::new()).await
    }

    fn has_set_up(&self, manifest: &Manifest) -> bool {
        self.set_up_as.as_ref().is_some_and(|ours| !manifest.is_older_than(ours))
    }

    async fn redis(&self) -> Result<Redis> {
        let redis = Redis::connect(&self.context.config.redis, REDIS_TIMEOUT).await?;
        let redis = redis.detect_sharding(&self.context.config.settings.prefix).await?;
        prerequisites::no_template_with_tags(&self.context.config, &redis)?;
        Ok(redis)
    }

    /// Checks all that it can before it changes anything.
    async fn set_up(&mut self, session: &Session) -> Result<Settings> {
        // If a restore brings a manifest back meanwhile, it may hold an older configuration than ours.
        self.set_up_as = None;
        let config = &self.context.config;
        prerequisites::no_pooler(session)?;
        prerequisites::logical_wal(session).await?;
        prerequisites::failover_slots(session, config)?;
        let mut preflight = Preflight::take(session, config).await?;
        let is_first_start = preflight.manifest.is_none() && !self.has_started;
        if !is_first_start && (preflight.manifest.is_none() || preflight.catalog.publication.is_none()) {
            require_no_schema_work(session, &config.schema).await?;
            preflight = Preflight::take(session, config).await?;
        }
        let preflight = preflight.accept_for_daemon()?;
        let slot = Slot::read(session, &config.settings.slot).await?;
        if is_first_start && slot.is_some_and(|slot| slot.two_phase) {
            return Err(someone_elses(&config.settings.slot));
        }
        replication::open(&config.postgres, session).await?;
        if let Some(error) = self.redis().await.err().filter(|error| error.definite) {
            return Err(error);
        }
        setup::apply(session, &preflight, config, setup::By::Daemon).await?;
        self.set_up_as = Some(Store { session, schema: &config.schema }.read().await?);
        self.new_tables = JoinSet::new();
        self.new_tables.spawn(new_tables::run(self.context.clone(), preflight.waiting, preflight.matched));
        Ok(config.settings.clone())
    }

    /// Stands by while another daemon holds the slot, and then drops it if it is useless or a danger.
    /// Gives the settings as they are by then, and the slot if there still is one.
    async fn await_slot(
        &mut self,
        session: &Session,
        mut settings: Settings,
    ) -> Result<(Settings, Option<Slot>)> {
        let context = self.context.clone();
        let mut looks = 0u64;
        let slot = loop {
            let slot = Slot::read(session, &settings.slot).await?;
            context.metrics.show_limits(&settings, slot.as_ref().map_or(0, |slot| slot.retained_bytes));
            let Some(held) = slot.as_ref().filter(|slot| slot.holder.is_some()) else { break slot };
            if held.holder == self.last_sender {
                // Where our role may not, wal_sender_timeout will.
                let _ = session.query("SELECT pg_terminate_backend($1)", &[(&held.holder, Type::INT4)]).await;
            } else if held.confirmed.is_some() {
                // The first look may have met the backend of a daemon that has just ended.
                looks += 1;
                if looks == 2 {
                    tracing::info!(slot = %settings.slot, "standing by while another daemon holds the slot");
                    (self.has_started, self.last_sender) = (true, None);
                }
                if looks >= 2 {
                    context.metrics.lag_bytes.set(0);
                    // So that after a failover we need not wait to see whose keys those are. A restore may have dropped it.
                    let marker = Store { session, schema: &context.config.schema }.marker().await;
                    self.other_database.note_own(marker.ok().flatten().as_deref());
                    context.health.stand_by();
                }
            }
            sleep(STANDBY_INTERVAL).await;
        };
        self.last_sender = None;
        if looks > 0 {
            let manifest = Store { session, schema: &context.config.schema }.read().await?;
            if !self.has_set_up(&manifest) {
                return Err(Error::postgres("an older manifest has been restored"));
            }
            settings = manifest.settings;
            require_understood(&settings)?;
        }
        let Some(slot) = slot else { return Ok((settings, None)) };
        context.metrics.lag_bytes.set(slot.unconfirmed_bytes as i64);
        let reason_to_drop = self.stuck_slot.reason_to_drop(slot.confirmed);
        let over_limit = slot.retained_bytes > settings.max_retained_wal;
        let flaws =
            [(slot.invalidated, INVALIDATED), (over_limit, RETAINED_WAL), (slot.two_phase, TWO_PHASE)];
        let Some(reason) =
            flaws.into_iter().find_map(|(has, reason)| has.then_some(reason)).or(reason_to_drop)
        else {
            return Ok((settings, Some(slot)));
        };
        Slot::drop(session, &settings.slot).await?;
        context.metrics.slots_dropped.with_label_values(&[reason]).inc();
        let (retained, open_transactions) = (ByteSize(slot.retained_bytes), open_writers(session).await?);
        tracing::warn!(%reason, %retained, %open_transactions, "dropped the slot; the cache will be reset");
        Ok((settings, None))
    }
}

/// A slot cannot decode anything from before its publication existed.
async fn require_publication(store: &Store<'_>, settings: &Settings) -> Result<()> {
    let exists = "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)";
    let name = [(&settings.publication as _, Type::TEXT)];
    match repair_when_safe(store).await {
        Err(error) if !store.session.value::<bool>(exists, &name).await? => Err(error),
        _ => Ok(()),
    }
}
