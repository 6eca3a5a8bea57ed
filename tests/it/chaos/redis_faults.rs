//! Faults of Redis, in each of its shapes.

use self::RedisFault::*;
use super::recorder::BOUND;
use super::run::Run;
use crate::support::{Cluster, EVICTION_POLICIES, Redis, Sentinel, Store};

const EVICTIONS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RedisFault {
    Flushed,
    ScriptsFlushed,
    InternalKeysEvicted,
    /// The entries stay, and no longer have the marks of the changes that outdated them.
    ChangeSetsEvicted,
    Full,
    ClientsKilled,
    Hung,
    RestartedEmpty,
    RestartedFromADump,
    /// The slot has been confirmed past this one.
    RestartedFromAnOldDump,
    /// With writes that its replica never got.
    PrimaryKilled,
    Resharded,
}

pub trait Topology: Store + Sized {
    /// The faults to draw from.
    const FAULTS: &[RedisFault] =
        &[Flushed, ScriptsFlushed, InternalKeysEvicted, ChangeSetsEvicted, Full, ClientsKilled];

    fn primaries(&self) -> Vec<&Redis>;

    /// Inflicts a fault that only this topology has.
    async fn suffer(run: &mut Run<Self>, fault: RedisFault);
}

pub async fn strike<T: Topology>(run: &mut Run<T>, fault: RedisFault) {
    let outlast = run.outlast();
    let node = run.rng.choice(run.rig.redis.primaries()).unwrap();
    match fault {
        Flushed => node.run(&["FLUSHALL"]).await,
        ScriptsFlushed => node.run(&["SCRIPT", "FLUSH"]).await,
        ClientsKilled => node.run(&["CLIENT", "KILL", "TYPE", "normal"]).await,
        InternalKeysEvicted => {
            // How many keys there are is up to the machine, and must not shift the faults that follow.
            let mut rng = run.rng.fork();
            for key in node.keys("walcache:~*").await.iter().filter(|_| rng.bool()) {
                node.run(&["DEL", key]).await;
            }
        }
        ChangeSetsEvicted => {
            for _ in 0..EVICTIONS {
                for node in run.rig.redis.primaries() {
                    for key in node.keys("walcache:~changes:*").await {
                        node.run(&["DEL", &key]).await;
                    }
                }
                tokio::time::sleep(BOUND / EVICTIONS).await;
            }
        }
        Full => {
            node.limit_memory(run.rng.choice(EVICTION_POLICIES).unwrap(), -100_000).await;
            outlast.await;
            node.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
        }
        _ => T::suffer(run, fault).await,
    }
}

impl Topology for Redis {
    const FAULTS: &[RedisFault] = &[
        Flushed,
        ScriptsFlushed,
        InternalKeysEvicted,
        ChangeSetsEvicted,
        Full,
        ClientsKilled,
        Hung,
        RestartedEmpty,
        RestartedFromADump,
        RestartedFromAnOldDump,
    ];

    fn primaries(&self) -> Vec<&Redis> {
        vec![self]
    }

    async fn suffer(run: &mut Run<Self>, fault: RedisFault) {
        let outlast = run.outlast();
        let (redis, pg) = (&run.rig.redis, &run.rig.pg);
        match fault {
            Hung => {
                redis.pause();
                outlast.await;
                return redis.resume();
            }
            RestartedEmpty => {
                redis.kill();
                std::fs::remove_file(redis.folder.join("dump.rdb")).ok();
                outlast.await;
            }
            _ => {
                redis.run(&["SAVE"]).await;
                outlast.await;
                if fault == RestartedFromAnOldDump && !run.daemons.is_empty() {
                    pg.until_slot_is_confirmed().await;
                }
                redis.kill();
            }
        }
        redis.start().await;
    }
}

impl Topology for Sentinel {
    fn primaries(&self) -> Vec<&Redis> {
        vec![self.primary()]
    }

    async fn suffer(run: &mut Run<Self>, _: RedisFault) {
        run.rig.redis.replica().fall_behind().await;
        run.outlast().await;
        run.rig.redis.kill_primary().await;
    }
}

impl Topology for Cluster {
    fn primaries(&self) -> Vec<&Redis> {
        self.primaries()
    }

    async fn suffer(run: &mut Run<Self>, fault: RedisFault) {
        let outlast = run.outlast();
        let cluster = &run.rig.redis;
        if fault == PrimaryKilled {
            let shard = run.rng.usize(..Self::SHARDS);
            cluster.replica(shard).fall_behind().await;
            outlast.await;
            return cluster.kill_primary(shard).await;
        }
        // One bucket stays half moved beyond the bound. Others then move while a table is being swept.
        let first = run.rng.u32(..Self::BUCKETS - 4);
        let slow = cluster.start_migration(first).await;
        slow.move_keys(5).await;
        outlast.await;
        slow.finish().await;
        let rewrite = format!("alter table accounts alter stamp type bigint using {}", run.recorder.stamp());
        run.writers.halt().await.migrate(&rewrite).await;
        cluster.reshard(first + 1..first + 4).await;
        cluster.until_stable().await;
    }
}
