//! A Redis Cluster of three shards, each a primary and a replica.
//!
//! Replicas take over only when told to, so a loaded machine causes no failover of its own.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use redis::Value;

use super::replica::PROMPT_SYNC;
use super::{Redis, Store, until, until_some};

const SLOTS: usize = 16384;
const SETTINGS: [[&str; 2]; 5] = [
    ["--cluster-enabled", "yes"],
    ["--cluster-node-timeout", "4000"],
    ["--cluster-replica-no-failover", "yes"],
    ["--cluster-allow-replica-migration", "no"],
    PROMPT_SYNC,
];

pub struct Cluster {
    /// A shard's two nodes are side by side.
    pub nodes: Vec<Redis>,
    /// For each shard, an index into `nodes`.
    primaries: [AtomicUsize; Self::SHARDS],
}

/// A hash slot on its way from one shard to another.
#[must_use = "the slot stays half moved until `finish`"]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    source: &'a Redis,
    target: &'a Redis,
}

impl Cluster {
    pub const SHARDS: usize = 3;
    pub const BUCKETS: u32 = 64;

    pub async fn new() -> Self {
        let nodes = join_all((0..2 * Self::SHARDS).map(|_| Redis::with(SETTINGS.as_flattened()))).await;
        let cluster = Self { nodes, primaries: std::array::from_fn(|shard| AtomicUsize::new(2 * shard)) };
        for (shard, primary) in cluster.primaries().into_iter().enumerate() {
            let [first, next] = [shard, shard + 1].map(|shard| shard * SLOTS / Self::SHARDS);
            primary.run(&["CLUSTER", "ADDSLOTSRANGE", &first.to_string(), &(next - 1).to_string()]).await;
            primary.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(shard + 1).to_string()]).await;
        }
        for (index, node) in cluster.nodes.iter().enumerate() {
            for other in &cluster.nodes[..index] {
                node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.port.to_string()]).await;
            }
        }
        for shard in 0..Self::SHARDS {
            cluster.attach_replica(shard).await;
        }
        cluster.until_stable().await;
        cluster
    }

    async fn attach_replica(&self, shard: usize) {
        let (replica, id) = (self.replica(shard), id(self.primary(shard)).await);
        until("the replica follows its primary", || async {
            replica.info_field("role").await.as_deref() == Some("slave")
                || replica.try_query::<()>(&["CLUSTER", "REPLICATE", &id]).await.is_ok()
        })
        .await;
    }

    pub fn primary(&self, shard: usize) -> &Redis {
        &self.nodes[self.primaries[shard].load(Ordering::SeqCst)]
    }

    pub fn replica(&self, shard: usize) -> &Redis {
        &self.nodes[self.primaries[shard].load(Ordering::SeqCst) ^ 1]
    }

    pub fn primaries(&self) -> Vec<&Redis> {
        (0..Self::SHARDS).map(|shard| self.primary(shard)).collect()
    }

    /// The documented rule: a row's key on a Cluster, from its key on a single Redis.
    pub fn tagged(key: &str) -> String {
        Self::in_partition(key, crc32fast::hash(key.as_bytes()) % Self::BUCKETS)
    }

    pub fn in_partition(key: &str, bucket: u32) -> String {
        format!("{key}{{{bucket:02o}}}")
    }

    /// The keys of all shards that match a pattern, sorted.
    pub async fn keys(&self, pattern: &str) -> Vec<String> {
        let mut keys = join_all(self.primaries().iter().map(|node| node.keys(pattern))).await.concat();
        keys.sort();
        keys
    }

    /// Returns once every node is serving, every replica has caught up, and all agree who is what.
    pub async fn until_stable(&self) {
        for shard in 0..Self::SHARDS {
            self.replica(shard).catch_up_with(self.primary(shard)).await;
        }
        let replicas = join_all((0..Self::SHARDS).map(|shard| id(self.replica(shard)))).await;
        for node in &self.nodes {
            until("the cluster agrees", || async {
                let view: String = node.query(&["CLUSTER", "NODES"]).await;
                let known =
                    |id: &String| view.lines().any(|line| line.starts_with(id) && line.contains("slave"));
                let state: String = node.query(&["CLUSTER", "INFO"]).await;
                replicas.iter().all(known) && state.contains("cluster_state:ok")
            })
            .await;
        }
    }

    /// Promotes a shard's replica, whether or not its primary lives.
    pub async fn fail_over(&self, shard: usize) {
        self.replica(shard).run(&["CLUSTER", "FAILOVER", "TAKEOVER"]).await;
        self.primaries[shard].fetch_xor(1, Ordering::SeqCst);
    }

    /// Kills a shard's primary, fails over, and brings the dead node back as the replica.
    /// To lose writes too, call `replica(shard).fall_behind()` some time before.
    pub async fn kill_primary(&self, shard: usize) {
        self.primary(shard).kill();
        self.fail_over(shard).await;
        self.replica(shard).start().await;
        // On Valkey, a primary that died before it learnt its replica's shard comes back as an empty primary.
        self.attach_replica(shard).await;
        self.until_stable().await;
    }

    /// The shard that serves a bucket.
    pub async fn shard_of(&self, bucket: u32) -> usize {
        let key = &Self::in_partition("absent", bucket);
        until_some("a shard serves the bucket", || async {
            let answers = join_all(self.primaries().into_iter().map(|node| node.try_get(key))).await;
            answers.iter().position(Result::is_ok)
        })
        .await
    }

    /// Starts moving a bucket's hash slot to the next shard.
    pub async fn start_migration(&self, bucket: u32) -> Migration<'_> {
        let shard = self.shard_of(bucket).await;
        let (source, target) = (self.primary(shard), self.primary((shard + 1) % Self::SHARDS));
        let slot: u16 = source.query(&["CLUSTER", "KEYSLOT", &Self::in_partition("", bucket)]).await;
        let slot = slot.to_string();
        target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(source).await]).await;
        source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(target).await]).await;
        Migration { cluster: self, slot, source, target }
    }

    /// Moves each of these buckets, with its keys, to the next shard.
    pub async fn reshard(&self, buckets: impl IntoIterator<Item = u32>) {
        for bucket in buckets {
            self.start_migration(bucket).await.finish().await;
        }
    }

    /// `GET` by a key's full name, wherever it is.
    pub async fn get_tagged(&self, key: &str) -> Option<String> {
        until_some("a shard answers for the key", || async {
            for node in self.primaries() {
                let error = match node.try_get(key).await {
                    Ok(value) => return Some(value),
                    Err(error) => error,
                };
                if let (Some("ASK"), Some((address, _))) = (error.code(), error.redirect_node()) {
                    let target =
                        self.nodes.iter().find(|node| address.ends_with(&format!(":{}", node.port)))?;
                    let mut asking = redis::pipe();
                    asking.cmd("ASKING").ignore().get(key);
                    let (value,) = asking.query_async(&mut target.connection().await.ok()?).await.ok()?;
                    return Some(value);
                }
            }
            None
        })
        .await
    }
}

impl Migration<'_> {
    /// Moves up to `count` keys, and says whether there were any.
    pub async fn move_keys(&self, count: usize) -> bool {
        let keys: Vec<String> =
            self.source.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, &count.to_string()]).await;
        let port = self.target.port.to_string();
        let mut migrate = vec!["MIGRATE", "127.0.0.1", &port, "", "0", "30000", "REPLACE", "KEYS"];
        migrate.extend(keys.iter().map(String::as_str));
        if !keys.is_empty() {
            self.source.query::<Value>(&migrate).await;
        }
        !keys.is_empty()
    }

    pub async fn finish(self) {
        while self.move_keys(20).await {}
        let owner = id(self.target).await;
        for node in [self.target, self.source].into_iter().chain(self.cluster.primaries()) {
            node.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &owner]).await;
        }
        // The new owner raises its epoch without a vote. A next move that had not heard of it could be undone.
        let epoch = async |node: &Redis| {
            let info: String = node.query(&["CLUSTER", "INFO"]).await;
            info.lines().find_map(|line| line.strip_prefix("cluster_current_epoch:")?.parse::<u64>().ok())
        };
        let raised = epoch(self.target).await;
        for node in &self.cluster.nodes {
            until("the new epoch spreads", || async { epoch(node).await >= raised }).await;
        }
    }
}

impl Redis {
    async fn try_get(&self, key: &str) -> redis::RedisResult<Option<String>> {
        self.try_query(&["GET", key]).await
    }
}

async fn id(node: &Redis) -> String {
    node.query(&["CLUSTER", "MYID"]).await
}

impl Store for Cluster {
    /// One seed, the first primary at the start.
    fn url(&self) -> String {
        self.nodes[0].url.clone()
    }

    /// A fresh key counts as present only when every bucket has it.
    async fn get(&self, key: &str) -> Option<String> {
        if !key.contains(":~fresh:") {
            return self.get_tagged(&Self::tagged(key)).await;
        }
        let keys = Vec::from_iter((0..Self::BUCKETS).map(|bucket| Self::in_partition(key, bucket)));
        let values = join_all(keys.iter().map(|key| self.get_tagged(key))).await;
        values.into_iter().collect::<Option<Vec<_>>>()?.pop()
    }
}
