//! What Prometheus sees. Names and labels are a promise.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use tokio::time::Instant;

use super::condition::Condition;
use super::health::Health;
use super::reason;
use super::statements::{READ_OUTCOMES, StatementMeters};
use super::wants::WantMeters;
use crate::admin::manifest_diff::cause;
use crate::lock;
use crate::protocol::manifest::Settings;

const LAG_BUCKETS: [f64; 17] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0,
    120.0,
];
const FULL_WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Metrics {
    registry: Registry,
    pub leader: IntGauge,
    ready: IntGauge,
    pub commit_lag: Histogram,
    pub lag_bytes: IntGauge,
    retained_wal: Gauge,
    max_retained_wal: Gauge,
    staleness: Gauge,
    max_staleness: Gauge,
    changes: IntCounterVec,
    table_state: IntGaugeVec,
    unwritable: IntGaugeVec,
    /// Every table that this daemon has led.
    tables: Mutex<BTreeSet<String>>,
    oversized_rows: IntCounterVec,
    reloads_queued: IntCounterVec,
    reloads_dropped: IntCounterVec,
    sampled_rows: IntCounterVec,
    differences: IntCounterVec,
    pub suspensions: IntCounterVec,
    pub resets: IntCounterVec,
    pub slots_dropped: IntCounterVec,
    pub errors: IntCounterVec,
    pub wants: WantMeters,
    pub statements: StatementMeters,
    pub rows_without_room: IntCounter,
    full_batches: IntCounter,
    last_full: Mutex<Option<Instant>>,
}

pub(crate) struct TableMeters {
    /// Inserts, updates, deletes and truncations.
    pub changes: [IntCounter; 4],
    pub oversized_rows: IntCounter,
    pub reloads_queued: IntCounter,
    pub reloads_dropped: IntCounter,
    pub sampled_rows: IntCounter,
    pub differences: IntCounter,
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    made: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let collector = made?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("walcache");
        let gauge = |name, help| register(&registry, Gauge::with_opts(opts(name, help)));
        let int_gauge = |name, help| register(&registry, IntGauge::with_opts(opts(name, help)));
        let gauges =
            |name, help, labels: &[&str]| register(&registry, IntGaugeVec::new(opts(name, help), labels));
        let counters =
            |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(opts(name, help), labels));
        // A series that first appears at 1 shows no increase, so each starts at 0.
        let by = |name, help, label, values: &[&str]| {
            counters(name, help, &[label])
                .inspect(|made| values.iter().for_each(|value| drop(made.with_label_values(&[value]))))
        };
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::new(
            std::process::id() as _,
            "walcache",
        )))?;
        gauges("build_info", "Always 1.", &["version"])?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let lag =
            HistogramOpts::from(opts("commit_lag_seconds", "From a commit to its rows being in Redis."));
        Ok(Self {
            last_full: Mutex::default(),
            tables: Mutex::default(),
            leader: int_gauge("leader", "1 while this daemon holds the slot.")?,
            ready: int_gauge("ready", "1 while /readyz answers 200.")?,
            commit_lag: register(&registry, Histogram::with_opts(lag.buckets(LAG_BUCKETS.into())))?,
            lag_bytes: int_gauge("lag_bytes", "WAL written and not yet applied.")?,
            retained_wal: gauge("retained_wal_bytes", "WAL that Postgres keeps for the slot.")?,
            max_retained_wal: gauge("max_retained_wal_bytes", "The max_retained_wal setting.")?,
            staleness: gauge("staleness_seconds", "The age of the last probe that the stream has passed.")?,
            max_staleness: gauge("max_staleness_seconds", "The max_staleness setting.")?,
            changes: counters("changes_total", "Changes received from Postgres.", &["table", "operation"])?,
            table_state: gauges("table_state", "1 for the state that the table is in.", &["table", "state"])?,
            unwritable: gauges(
                "unwritable_tables",
                "Tables whose UPDATEs fail until they are unpublished.",
                &["fix"],
            )
            .inspect(|made| made.with_label_values(&[""]).set(0))?,
            oversized_rows: counters("oversized_rows_total", "Changed rows over max_row_size.", &["table"])?,
            reloads_queued: counters(
                "reloads_queued_total",
                "Rows queued to be loaded from Postgres.",
                &["table"],
            )?,
            reloads_dropped: counters(
                "reloads_dropped_total",
                "Reloads given up, each costing a miss.",
                &["table"],
            )?,
            sampled_rows: counters("sampled_rows_total", "Cached rows compared with Postgres.", &["table"])?,
            differences: counters("differences_total", "Sampled rows that were wrong.", &["table"])?,
            suspensions: counters(
                "suspensions_total",
                "Times that a table was suspended and swept.",
                &["table", "reason"],
            )?,
            resets: by("resets_total", "Times that every table was swept.", "reason", &reason::OF_RESETS)?,
            slots_dropped: by(
                "slots_dropped_total",
                "Times that the daemon dropped its slot.",
                "reason",
                &reason::OF_DROPS,
            )?,
            errors: by(
                "errors_total",
                "Failed attempts and lost connections.",
                "server",
                &["postgres", "redis"],
            )?,
            wants: WantMeters::new(
                &counters("wants_total", "Keys and plans that readers have asked for.", &["outcome"])?,
                int_gauge("wants_subscribed", "1 while this daemon listens for wants.")?,
            ),
            statements: StatementMeters {
                catalog_epochs: register(
                    &registry,
                    IntCounter::with_opts(opts(
                        "catalog_epochs_total",
                        "Times that every plan and entry was outdated.",
                    )),
                )?,
                plans: int_gauge("plans", "Statements that this daemon keeps a plan for.")?,
                reads: by(
                    "statement_reads_total",
                    "Reads of statements, as readers report them.",
                    "outcome",
                    &READ_OUTCOMES,
                )?,
                outdated: counters(
                    "outdated_total",
                    "Entries that readers found outdated by a table's change.",
                    &["table"],
                )?,
                tracked_columns: gauges("tracked_columns", "Columns whose changes leave marks.", &["table"])?,
                change_set_marks: gauges(
                    "change_set_marks",
                    "Members of the table's change set.",
                    &["table"],
                )?,
                change_set_span: gauges(
                    "change_set_span_bytes",
                    "The WAL that the table's change set covers.",
                    &["table"],
                )?,
            },
            rows_without_room: register(
                &registry,
                IntCounter::with_opts(opts(
                    "rows_without_room_total",
                    "Rows of bulk changes that were written only if cached, because Redis was nearly full.",
                )),
            )?,
            full_batches: register(
                &registry,
                IntCounter::with_opts(opts(
                    "redis_full_batches_total",
                    "Batches applied as deletes because Redis was full.",
                )),
            )?,
            registry,
        })
    }

    pub fn add(&self, collector: Box<dyn Collector>) -> prometheus::Result<()> {
        self.registry.register(collector)
    }

    pub fn table(&self, table: &str) -> TableMeters {
        for reason in cause::ALL {
            self.suspensions.with_label_values(&[table, reason]);
        }
        self.statements.outdated.with_label_values(&[table]);
        lock(&self.tables).insert(table.to_owned());
        TableMeters {
            changes: ["insert", "update", "delete", "truncate"]
                .map(|operation| self.changes.with_label_values(&[table, operation])),
            oversized_rows: self.oversized_rows.with_label_values(&[table]),
            reloads_queued: self.reloads_queued.with_label_values(&[table]),
            reloads_dropped: self.reloads_dropped.with_label_values(&[table]),
            sampled_rows: self.sampled_rows.with_label_values(&[table]),
            differences: self.differences.with_label_values(&[table]),
        }
    }

    /// One series, whose label has the statements that unpublish the first few, for an alert to quote.
    pub fn show_unwritable(&self, statements: &[String]) {
        let fix: Vec<_> = statements.iter().take(10).map(|sql| format!("{sql};")).collect();
        self.unwritable.reset();
        self.unwritable.with_label_values(&[&fix.join(" ")]).set(statements.len() as i64);
    }

    pub fn show_limits(&self, settings: &Settings, retained_wal: u64) {
        self.retained_wal.set(retained_wal as f64);
        self.max_retained_wal.set(settings.max_retained_wal as f64);
        self.max_staleness.set(settings.max_staleness().as_secs_f64());
    }

    pub fn note_full_redis(&self) {
        self.full_batches.inc();
        if lock(&self.last_full)
            .replace(Instant::now())
            .is_none_or(|last| last.elapsed() > FULL_WARNING_INTERVAL)
        {
            tracing::warn!(
                "Redis is full, so changed rows are deleted and not written: raise maxmemory, or lower ttl"
            );
        }
    }

    pub fn text(&self, health: &Health) -> prometheus::Result<String> {
        self.ready.set(health.is_ready().into());
        self.staleness.set(health.fresh_at().elapsed().as_secs_f64());
        let (conditions, mut tables) = (health.conditions(), lock(&self.tables));
        tables.extend(conditions.keys().cloned());
        for table in tables.iter() {
            for condition in Condition::ALL {
                let gauge = self.table_state.with_label_values(&[table.as_str(), condition.word()]);
                gauge.set((conditions.get(table) == Some(&condition)).into());
            }
        }
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
