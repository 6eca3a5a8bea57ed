//! The applications that read, each with connections of its own, and how many hits they have had.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use tokio::task::JoinSet;

use super::clients::{Client, Library, Script, ThroughProxy, patient};
use super::readers::Reader;
use super::recorder::Recorder;
use crate::support::{Rig, Store};

pub struct Application {
    pub name: &'static str,
    pub client: Client,
    pub asks_for: AsksFor,
    pub is_exact: bool,
    /// Each row, list and statement counts once.
    pub reads: AtomicU64,
    pub rows_read: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AsksFor {
    Anything,
    Statements,
    /// Only what lasts in the process, with no token. So nothing but the age of the fresh key sends it to Redis,
    /// where it learns of changes.
    CalmTable,
}

pub struct Applications(Vec<Arc<Application>>);

impl Applications {
    /// The exact readers reach Postgres by `slow_url`, so that commits fall between their questions and the answers.
    pub async fn start(
        rig: &Rig<impl Store>,
        [url, slow_url]: [&str; 2],
        recorder: &Arc<Recorder>,
        rng: &mut Rng,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        use AsksFor::*;
        let redis = &*rig.redis_url;
        let library = async |url, local_bytes, is_exact| {
            Client::Library(Library {
                cache: patient().local(local_bytes).connect(url, redis).await.unwrap(),
                is_exact,
            })
        };
        let mut script =
            async |name, arguments: &[&str]| Client::Script(Script::start(name, arguments, tasks).await);
        let bounded = [
            ("Rust, no memory", library(url, 0, false).await, Anything, 2),
            ("Rust", library(url, 1 << 20, false).await, Anything, 1),
            ("Rust, calm table", library(url, 1 << 20, false).await, CalmTable, 1),
            ("Python", script("python_reader.py", &[url, redis]).await, Anything, 1),
            ("Node", script("node_reader.mjs", &[url, redis]).await, Anything, 1),
        ];
        let exact = [
            ("Rust, exact", library(slow_url, 1 << 20, true).await, Anything, 1),
            ("cache.pool", script("node_reader.mjs", &[slow_url, redis, "pool"]).await, Statements, 1),
            ("Django", script("django_reader.py", &[slow_url, redis]).await, Statements, 1),
            ("the proxy", Client::Proxy(ThroughProxy::start(rig, slow_url).await), Statements, 1),
        ];
        let mut applications = Vec::new();
        let all = bounded.map(|each| (each, false)).into_iter().chain(exact.map(|each| (each, true)));
        for ((name, client, asks_for, readers), is_exact) in all {
            let (reads, rows_read) = Default::default();
            let application = Arc::new(Application { name, client, asks_for, is_exact, reads, rows_read });
            let mut reader = || Reader::new(application.clone(), recorder.clone(), rng.fork());
            for _ in 0..readers {
                tasks.spawn(reader().read_at_random());
            }
            if is_exact {
                tasks.spawn(reader().race_commits());
            }
            applications.push(application);
        }
        Self(applications)
    }

    pub async fn hits(&self) -> Vec<u64> {
        futures_util::future::join_all(self.0.iter().map(|application| application.client.hits())).await
    }

    /// Those that have had fewer than `wanted` hits since they had `before`.
    pub async fn short_of_hits(&self, before: &[u64], wanted: u64) -> Vec<&'static str> {
        let counts = self.0.iter().zip(self.hits().await).zip(before);
        counts.filter(|((_, now), before)| *now < *before + wanted).map(|((each, _), _)| each.name).collect()
    }

    /// Of the rows that the library read within the bound.
    pub fn hit_share(&self) -> f64 {
        let rows = self.libraries().filter(|(_, library)| !library.is_exact);
        let (hits, reads): (Vec<_>, Vec<_>) =
            rows.map(|(each, library)| (library.hits().rows, each.rows_read.load(Relaxed))).unzip();
        hits.iter().sum::<u64>() as f64 / reads.iter().sum::<u64>() as f64
    }

    /// The library's hits on lists, on queries, and in the process.
    pub fn library_hits(&self) -> [u64; 3] {
        let add = |[lists, queries, local]: [u64; 3], (_, library): (_, &Library)| {
            let hits = library.hits();
            [lists + hits.lists, queries + hits.queries, local + hits.local]
        };
        self.libraries().fold([0; 3], add)
    }

    pub async fn report(&self) {
        for (application, hits) in self.0.iter().zip(self.hits().await) {
            println!("  {:17} {:8} reads {hits:8} hits", application.name, application.reads.load(Relaxed));
        }
    }

    fn libraries(&self) -> impl Iterator<Item = (&Application, &Library)> {
        self.0.iter().filter_map(|application| match &application.client {
            Client::Library(library) => Some((&**application, library)),
            _ => None,
        })
    }
}
