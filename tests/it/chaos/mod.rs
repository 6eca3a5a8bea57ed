//! The fault test: writers and readers run while random faults strike, and every read is judged.
//!
//! `WALCACHE_SEED` replays a run's faults and each writer's and reader's choices. How they interleave
//! is up to the machine.

mod applications;
mod clients;
mod daemon_faults;
mod fault;
mod history;
mod postgres_faults;
mod readers;
mod recorder;
mod redis_faults;
mod run;
mod schema_faults;
mod shop;
mod subject;
mod transactions;
mod writers;

use std::mem::discriminant;
use std::time::Instant;

use self::daemon_faults::DaemonFault::BothPaused;
use self::fault::Fault;
use self::postgres_faults::PostgresFault::LaggingStandbyPromoted;
use self::redis_faults::RedisFault::{ChangeSetsEvicted, PrimaryKilled, Resharded, RestartedFromADump};
use self::redis_faults::Topology;
use self::run::Run;
use self::schema_faults::SchemaChange::KeyRenamedAndBack;
use self::transactions::Transaction::{AsynchronousRole, StreamedBeforeVisible, SynchronousStandby};
use crate::support::{Cluster, Redis, Sentinel};

fn seed_or(default: u64) -> u64 {
    std::env::var("WALCACHE_SEED").map_or(default, |seed| seed.parse().expect("WALCACHE_SEED is a number"))
}

/// Strikes with each of `certain`, and with one fault of every other family.
async fn short_run<T: Topology>(redis: T, default_seed: u64, certain: &[Fault]) {
    let mut run = Run::start(redis, seed_or(default_seed)).await;
    let mut faults = certain.to_vec();
    for family in Fault::families::<T>() {
        if certain.iter().all(|fault| discriminant(fault) != discriminant(&family[0])) {
            faults.extend(run.rng.choice(family));
        }
    }
    run.rng.shuffle(&mut faults);
    for fault in faults {
        run.survive(fault).await;
    }
    run.finish().await;
}

#[tokio::test]
async fn on_one_redis() {
    let hardest = [
        Fault::Daemon(BothPaused),
        Fault::Redis(RestartedFromADump),
        Fault::Redis(ChangeSetsEvicted),
        Fault::Postgres(LaggingStandbyPromoted),
        Fault::Schema(KeyRenamedAndBack),
        Fault::Transaction(StreamedBeforeVisible),
    ];
    short_run(Redis::new().await, 1, &hardest).await;
}

#[tokio::test]
async fn on_sentinel() {
    short_run(Sentinel::new().await, 2, &[Fault::Redis(PrimaryKilled), Fault::Transaction(AsynchronousRole)])
        .await;
}

#[tokio::test]
async fn on_a_cluster() {
    short_run(
        Cluster::new().await,
        3,
        &[Fault::Redis(PrimaryKilled), Fault::Redis(Resharded), Fault::Transaction(SynchronousStandby)],
    )
    .await;
}

/// Deals every fault in a new order, again and again, for `WALCACHE_SOAK`.
#[tokio::test]
#[ignore = "takes as long as WALCACHE_SOAK says: run `make soak`"]
async fn soak() {
    let length = std::env::var("WALCACHE_SOAK").unwrap_or("30m".into());
    let length = humantime::parse_duration(&length).expect("WALCACHE_SOAK is a duration, such as 30m");
    let mut run = Run::start(Redis::new().await, seed_or(fastrand::u64(..))).await;
    let (began, mut deck) = (Instant::now(), Vec::new());
    while began.elapsed() < length {
        match deck.pop() {
            Some(fault) => run.survive(fault).await,
            None => {
                deck = Fault::families::<Redis>().concat();
                run.rng.shuffle(&mut deck);
            }
        }
    }
    run.finish().await;
}
