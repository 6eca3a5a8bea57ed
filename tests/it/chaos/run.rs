//! One run: the servers, two daemons, the workload, and the checks that follow each fault.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::sleep;
use walcache::{Cache, Token};

use super::fault::Fault;
use super::readers::{Readers, patient};
use super::recorder::{BOUND, Recorder};
use super::redis_faults::Topology;
use super::shop::{self, IDS, TABLES};
use super::writers::Writers;
use crate::support::{ABSENT_STANDBY, Daemon, Postgres, Proxy, Rig, until, until_with_token, within};

/// A run on which the cache is mostly bypassed proves nothing, so the next fault waits for this share.
const HIT_SHARE: f64 = 0.6;

const SMALL_BACKUPS: [(&str, &str); 2] = [("max_wal_size", "32MB"), ("min_wal_size", "4MB")];

pub struct Run<T> {
    /// Declared first, so that the workload ends before its servers do.
    tasks: JoinSet<()>,
    pub daemons: Vec<Daemon>,
    pub rig: Rig<T>,
    /// The address of whichever Postgres is the primary, for the daemons and for the readers.
    pub endpoints: [Proxy; 2],
    pub writers: Writers,
    pub recorder: Arc<Recorder>,
    pub rng: Rng,
    readers: Readers,
    auditor: Cache,
    seed: u64,
    struck: BTreeMap<Fault, u32>,
}

impl<T: Topology> Run<T> {
    pub async fn start(redis: T, seed: u64) -> Self {
        println!("WALCACHE_SEED={seed}");
        let mut rig = Rig::on(Postgres::with(&[ABSENT_STANDBY, SMALL_BACKUPS].concat()).await, redis).await;
        rig.pg.sql(&shop::schema()).await;
        let endpoints = [Proxy::to(rig.pg.port).await, Proxy::to(rig.pg.port).await];
        rig.postgres_url = rig.pg.url_via(endpoints[0].port);
        let leader = rig.start(shop::config().set("max_staleness", format!("{BOUND:?}"))).await;

        let (recorder, mut rng, mut tasks) =
            (Arc::new(Recorder::new()), Rng::with_seed(seed), JoinSet::new());
        let urls = [&*rig.pg.url_via(endpoints[1].port), &*rig.redis_url];
        let writers = Writers::start(&rig.pg, &recorder, &mut rng, &mut tasks).await;
        let readers = Readers::start(urls, &recorder, &mut rng, &mut tasks).await;
        let auditor = patient().connect(urls[0], urls[1]).await.unwrap();
        let (daemons, struck) = (vec![leader], BTreeMap::new());
        let mut run =
            Self { tasks, daemons, rig, endpoints, writers, recorder, rng, readers, auditor, seed, struck };
        run.recover().await;
        run
    }

    pub async fn survive(&mut self, fault: Fault) {
        let unwatched = self.rng.u8(..4) == 0 && fault.can_go_unwatched();
        println!("{:9.3?} {fault:?}{}", self.recorder.now(), if unwatched { ", with no daemon" } else { "" });
        *self.struck.entry(fault).or_default() += 1;
        if unwatched {
            self.daemons.clear();
        }
        fault.strike(self).await;
        self.recover().await;
    }

    /// A wait that is longer than the bound. It starts when it is first awaited.
    pub fn outlast(&mut self) -> impl Future<Output = ()> + use<T> {
        let length = BOUND.mul_f64(1.3 + self.rng.f64() / 2.0);
        async move { sleep(length).await }
    }

    /// Replaces dead daemons, as a supervisor would. The product does the rest by itself.
    async fn recover(&mut self) {
        self.daemons.resize_with(2, || self.rig.spawn(self.rig.config()));
        // Only now does a change that went unnoticed become a violation.
        sleep(BOUND).await;
        self.audit().await;
        self.recorder.postgres_is_back();
        let before = self.readers.hits();
        within(
            Duration::from_secs(120),
            "most reads have been hits, and lists and queries hit again",
            || async {
                self.hit_share() > HIT_SHARE && self.readers.hits().has_grown_since(&before)
                    || self.daemons.iter().any(|daemon| !daemon.is_running())
            },
        )
        .await;
        for daemon in &self.daemons {
            assert!(daemon.is_running(), "a daemon has exited:\n{}", daemon.log());
        }
        if let Some(Err(failure)) = self.tasks.try_join_next() {
            std::panic::resume_unwind(failure.into_panic());
        }
    }

    /// Checks every read so far, and every key.
    async fn audit(&self) {
        for table in TABLES {
            until(&format!("{table} is served again"), || self.is_served(table, None)).await;
        }
        let _halted = self.writers.halt().await;
        self.judge_reads();
        for table in TABLES {
            let is_served = async |token| self.is_served(table, Some(token)).await;
            until_with_token(&self.rig.pg, &self.auditor, &format!("{table} has caught up"), is_served).await;
            self.compare_keys(table).await;
        }
    }

    async fn is_served(&self, table: &str, token: Option<Token>) -> bool {
        let used_the_cache = || self.auditor.stats().tables.get(table).map_or(0, |n| n.hits + n.misses);
        let before = used_the_cache();
        self.auditor.table::<Value>(table).unwrap().after(token).get_many(IDS).await.ok();
        used_the_cache() - before == IDS.len() as u64
    }

    async fn compare_keys(&self, table: &str) {
        let every_id = format!("generate_series({}, {}) n", IDS.start, IDS.end - 1);
        let rows =
            format!("select (select row_to_json(r) from {table} r where id = n) from {every_id} order by n");
        let keys =
            join_all(IDS.map(async |id| self.rig.redis.get(&format!("walcache:{table}:{id}")).await)).await;
        for (cached, row) in keys.into_iter().zip(self.rig.pg.rows(&rows).await) {
            let seed = self.seed;
            assert!(
                cached.is_none() || cached == row[0],
                "WALCACHE_SEED={seed}: {cached:?} is cached, not {row:?}"
            );
        }
    }

    fn judge_reads(&self) {
        let violations = self.recorder.judge();
        if !violations.is_empty() {
            self.report(violations.len());
            let first = String::from_iter(violations.iter().take(3).map(ToString::to_string));
            panic!("WALCACHE_SEED={}\n{first}", self.seed);
        }
    }

    fn hit_share(&self) -> f64 {
        self.readers.hits().rows as f64 / self.recorder.records().rows_read as f64
    }

    pub async fn finish(self) {
        // A busy machine has few, since they need a round trip of under 10 ms.
        within(Duration::from_secs(120), "reads have hit in the process", || async {
            self.readers.hits().local > 10
        })
        .await;
        self.audit().await;
        self.report(0);
        assert!(self.hit_share() > 0.5, "most reads must be cache hits");
    }

    fn report(&self, violations: usize) {
        let hits = 100.0 * self.hit_share();
        let records = self.recorder.records();
        println!("seed          {}", self.seed);
        println!("length        {:.0?}", self.recorder.now());
        println!("commits       {}", records.commits);
        println!("rows read     {}", records.rows_read);
        println!("cache hits    {hits:.1}%");
        println!("other reads   {} lists and queries", records.lists_and_queries_read);
        println!("by kind       {:?}", self.readers.hits());
        println!("failed reads  {} (allowed only while Postgres is away)", records.failed_reads);
        println!("violations    {violations}");
        println!("faults        {}", self.struck.values().sum::<u32>());
        for (fault, count) in &self.struck {
            println!("  {count:3} {fault:?}");
        }
    }
}
