//! Faults of the leader and its standby.

use std::time::Duration;

use self::DaemonFault::*;
use super::redis_faults::Topology;
use super::run::Run;
use super::shop::TABLES;
use crate::support::{Daemon, Signal, until_some};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DaemonFault {
    LeaderKilled,
    LeaderTerminated,
    /// The standby takes the slot, and then the old leader wakes up.
    LeaderPausedAndReplaced,
    BothKilled,
    BothPaused,
    KilledAroundASweep,
}

pub const ALL: [DaemonFault; 6] =
    [LeaderKilled, LeaderTerminated, LeaderPausedAndReplaced, BothKilled, BothPaused, KilledAroundASweep];

pub async fn strike<T: Topology>(run: &mut Run<T>, fault: DaemonFault) {
    let outlast = run.outlast();
    let leader = until_some("a daemon leads", || leader(&run.daemons)).await;
    match fault {
        LeaderKilled => run.daemons.remove(leader).kill(),
        LeaderTerminated => assert!(run.daemons.remove(leader).terminate().await.success()),
        LeaderPausedAndReplaced => {
            run.daemons[leader].signal(Signal::SIGSTOP);
            run.rig.pg.sql("select pg_terminate_backend(active_pid) from pg_replication_slots").await;
            outlast.await;
            run.daemons[leader].signal(Signal::SIGCONT);
        }
        BothKilled => {
            run.daemons.clear();
            outlast.await;
        }
        BothPaused => {
            run.daemons.iter().for_each(|daemon| daemon.signal(Signal::SIGSTOP));
            outlast.await;
            run.daemons.iter().for_each(|daemon| daemon.signal(Signal::SIGCONT));
        }
        KilledAroundASweep => {
            let table = run.rng.choice(TABLES).unwrap();
            run.writers.halt().await.migrate(&format!("truncate {table}")).await;
            tokio::time::sleep(Duration::from_millis(run.rng.u64(..30))).await;
            run.daemons.clear();
            outlast.await;
            run.writers.halt().await.migrate(&super::shop::fill(table, run.recorder.stamp())).await;
        }
    }
}

async fn leader(daemons: &[Daemon]) -> Option<usize> {
    for (index, daemon) in daemons.iter().enumerate() {
        if daemon.metric("walcache_leader", &[]).await == 1.0 {
            return Some(index);
        }
    }
    None
}
