//! What Prometheus sees of a proxy. Names and labels are a promise.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};

use super::login::Outcome;
use super::session::Events;
use crate::daemon::observe::http::Observed;
use crate::reader::statements::Route;

pub(crate) struct Metrics {
    pub(super) connections: IntGauge,
    pub(super) session_questions: IntCounter,
    max_connections: IntGauge,
    logins: IntCounterVec,
    reads: IntCounterVec,
    /// The series of `reads`, in the order of `Route::ALL`, so that a hit looks up no label.
    by_route: Vec<IntCounter>,
    in_pipeline: IntCounter,
    is_ready: AtomicBool,
}

impl Metrics {
    pub(super) fn new(max_connections: usize) -> prometheus::Result<Self> {
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("walcache").subsystem("proxy");
        let reads = IntCounterVec::new(opts("reads_total", "Statements that began as reads."), &["outcome"])?;
        let metrics = Self {
            connections: IntGauge::with_opts(opts("connections", "Clients that are logged in."))?,
            max_connections: IntGauge::with_opts(opts("max_connections", "The max_connections setting."))?,
            session_questions: IntCounter::with_opts(opts(
                "session_questions_total",
                "Times that Postgres was asked to describe a session.",
            ))?,
            logins: IntCounterVec::new(opts("logins_total", "Attempts to log in."), &["outcome"])?,
            by_route: Route::ALL.iter().map(|route| reads.with_label_values(&[route.name()])).collect(),
            in_pipeline: reads.with_label_values(&["pipelined"]),
            reads,
            is_ready: AtomicBool::new(false),
        };
        metrics.max_connections.set(max_connections as i64);
        for outcome in Outcome::NAMES {
            metrics.logins.with_label_values(&[outcome]);
        }
        Ok(metrics)
    }

    pub fn collectors(&self) -> Vec<Box<dyn Collector>> {
        vec![
            Box::new(self.connections.clone()),
            Box::new(self.max_connections.clone()),
            Box::new(self.session_questions.clone()),
            Box::new(self.logins.clone()),
            Box::new(self.reads.clone()),
        ]
    }

    pub(super) fn count_read(&self, route: Route) {
        self.by_route[route as usize].inc();
    }

    pub(super) fn count_unheld(&self, events: &Events) {
        if events.reads_in_pipeline + events.reads_in_transaction > 0 {
            self.in_pipeline.inc_by(events.reads_in_pipeline);
            self.by_route[Route::Transaction as usize].inc_by(events.reads_in_transaction);
        }
    }

    pub(super) fn count_login(&self, outcome: Outcome) {
        self.logins.with_label_values(&[Outcome::NAMES[outcome as usize]]).inc();
    }

    pub(super) fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Relaxed);
    }
}

impl Observed for Metrics {
    fn metrics(&self) -> prometheus::Result<String> {
        let registry = Registry::new();
        self.collectors().into_iter().try_for_each(|collector| registry.register(collector))?;
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::new(
            std::process::id() as _,
            "walcache_proxy",
        )))?;
        TextEncoder::new().encode_to_string(&registry.gather())
    }

    /// It does not depend on Redis or the daemon, since clients are served without them.
    fn is_ready(&self) -> bool {
        self.is_ready.load(Relaxed)
    }
}
