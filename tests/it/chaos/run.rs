//! One run: the servers, two daemons, the workload, and the checks that follow each fault.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::sleep;
use walcache::{Cache, Token};

use super::applications::Applications;
use super::clients::{self, patient};
use super::fault::Fault;
use super::recorder::{BOUND, Recorder};
use super::redis_faults::Topology;
use super::shop::{self, IDS, TABLES};
use super::writers::Writers;
use crate::support::{ABSENT_STANDBY, Daemon, Postgres, Proxy, Rig, until, until_with_token, within};

/// A run on which the cache is mostly bypassed proves nothing, so the next fault waits for this share.
const HIT_SHARE: f64 = 0.6;

/// Each application must have this many hits between two faults, and [`HITS_IN_ALL`] in a run.
const HITS_AFTER_A_FAULT: u64 = 10;
const HITS_IN_ALL: u64 = 200;
const PATIENCE_FOR_HITS: Duration = Duration::from_secs(120);
/// The most by which each of Postgres's replies to an exact reader is late.
const DELAY: Duration = Duration::from_millis(8);

const SMALL_BACKUPS: [(&str, &str); 2] = [("max_wal_size", "32MB"), ("min_wal_size", "4MB")];

pub struct Run<T> {
    /// Declared first, so that the workload ends before its servers do.
    tasks: JoinSet<()>,
    pub daemons: Vec<Daemon>,
    pub rig: Rig<T>,
    /// The address of whichever Postgres is the primary, for the daemons, the readers and the exact readers.
    pub endpoints: [Proxy; 3],
    pub writers: Writers,
    pub recorder: Arc<Recorder>,
    pub rng: Rng,
    applications: Applications,
    auditor: Cache,
    seed: u64,
    struck: BTreeMap<Fault, u32>,
}

impl<T: Topology> Run<T> {
    pub async fn start(redis: T, seed: u64) -> Self {
        println!("WALCACHE_SEED={seed}");
        clients::install().await;
        let mut rig = Rig::on(Postgres::with(&[ABSENT_STANDBY, SMALL_BACKUPS].concat()).await, redis).await;
        rig.pg.sql(&shop::schema()).await;
        let endpoints =
            [Proxy::to(rig.pg.port).await, Proxy::to(rig.pg.port).await, Proxy::to(rig.pg.port).await];
        endpoints[2].delay_replies(Duration::ZERO, DELAY);
        rig.postgres_url = rig.pg.url_via(endpoints[0].port);
        let leader = rig.start(shop::config().set("max_staleness", format!("{BOUND:?}"))).await;

        let (recorder, mut rng, mut tasks) =
            (Arc::new(Recorder::new()), Rng::with_seed(seed), JoinSet::new());
        let urls = [&*rig.pg.url_via(endpoints[1].port), &*rig.pg.url_via(endpoints[2].port)];
        let writers = Writers::start(&rig.pg, &recorder, &mut rng, &mut tasks).await;
        let applications = Applications::start(&rig, urls, &recorder, &mut rng, &mut tasks).await;
        let auditor = patient().connect(urls[0], &rig.redis_url).await.unwrap();
        let (daemons, struck) = (vec![leader], BTreeMap::new());
        let mut run = Self {
            tasks,
            daemons,
            rig,
            endpoints,
            writers,
            recorder,
            rng,
            applications,
            auditor,
            seed,
            struck,
        };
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
        self.until_all_hit(false).await;
        for daemon in &self.daemons {
            assert!(daemon.is_running(), "a daemon has exited:\n{}", daemon.log());
        }
    }

    /// Returns early if a daemon has exited. The next fault must find entries to spoil.
    pub async fn until_all_hit(&mut self, halts_writers: bool) {
        let _halted = if halts_writers { Some(self.writers.halt().await) } else { None };
        let (before, [lists, queries, _]) =
            (self.applications.hits().await, self.applications.library_hits());
        let lacking = async || {
            let mut lacking = self.applications.short_of_hits(&before, HITS_AFTER_A_FAULT).await;
            let [lists_now, queries_now, _] = self.applications.library_hits();
            lacking.extend((lists_now < lists + 50).then_some("lists"));
            lacking.extend((queries_now < queries + 20).then_some("queries"));
            lacking.extend((self.applications.hit_share() <= HIT_SHARE).then_some("rows"));
            lacking
        };
        let began = Instant::now();
        while self.daemons.iter().all(Daemon::is_running)
            && let lacking @ [_, ..] = &lacking().await[..]
        {
            rethrow(&mut self.tasks);
            assert!(
                began.elapsed() < PATIENCE_FOR_HITS,
                "WALCACHE_SEED={}: too few hits for {lacking:?}",
                self.seed
            );
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Checks every read so far, and every key.
    async fn audit(&self) {
        for table in TABLES {
            until(&format!("{table} is served again"), || self.is_served(table, None)).await;
        }
        let _halted = self.writers.halt().await;
        self.judge_reads().await;
        for table in TABLES {
            let is_served = async |token| self.is_served(table, Some(token)).await;
            until_with_token(&self.rig, &self.auditor, &format!("{table} has caught up"), is_served).await;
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

    async fn judge_reads(&self) {
        let violations = self.recorder.judge();
        if !violations.is_empty() {
            self.report(violations.len()).await;
            let mut readers = BTreeSet::new();
            let first_of_each = violations.iter().filter(|violation| readers.insert(violation.read.reader));
            panic!(
                "WALCACHE_SEED={}\n{}",
                self.seed,
                String::from_iter(first_of_each.map(ToString::to_string))
            );
        }
    }

    pub async fn finish(mut self) {
        // A busy machine has few hits in the process, since they need a round trip of under 10 ms.
        within(
            PATIENCE_FOR_HITS,
            "every application has had enough hits, and some in the process",
            || async {
                let [.., in_the_process] = self.applications.library_hits();
                in_the_process > 10 && self.applications.hits().await.iter().all(|&hits| hits >= HITS_IN_ALL)
            },
        )
        .await;
        self.audit().await;
        rethrow(&mut self.tasks);
        self.report(0).await;
        assert!(self.applications.hit_share() > 0.5, "most reads of rows must be cache hits");
    }

    async fn report(&self, violations: usize) {
        println!("seed          {}", self.seed);
        println!("length        {:.0?}", self.recorder.now());
        println!("commits       {}", self.recorder.records().commits);
        println!("hits on rows  {:.1}%", 100.0 * self.applications.hit_share());
        self.applications.report().await;
        println!(
            "failed reads  {} (allowed only while Postgres is away)",
            self.recorder.records().failed_reads
        );
        println!("violations    {violations}");
        println!("faults        {}", self.struck.values().sum::<u32>());
        for (fault, count) in &self.struck {
            println!("  {count:3} {fault:?}");
        }
    }
}

/// A writer or a reader ends only by failing.
fn rethrow(tasks: &mut JoinSet<()>) {
    if let Some(Err(failure)) = tasks.try_join_next() {
        std::panic::resume_unwind(failure.into_panic());
    }
}
