//! Finds the primaries behind a URL.
//!
//! The `redis` crate's Cluster client is not used, because it hides which server answers. It reconnects and
//! follows a slot by itself, whereas a fresh key's expiry must come from the clock of the server that holds it,
//! and a sweep must notice a slot that moved. It also opens its own sockets, so it cannot check a certificate
//! as [`crate::net::tls`] does, or read a renewed one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::try_join_all;

use super::node::{Dialer, Node, ServerRole};
use super::sentinel::Sentinels;
use super::slots::{Member, Slots};
use super::url::{RedisUrl, Service};
use crate::error::{Error, Result};
use crate::lock;
use crate::net::{self, Address};

/// The primaries at one moment, with a connection to each. It never reconnects, retries or follows a
/// redirect: after any error, drop it and connect anew.
#[derive(Clone)]
pub(crate) struct Redis {
    topology: Arc<Topology>,
    sharded: bool,
}

enum Topology {
    Single(Node),
    Sentinel {
        node: Node,
        address: Address,
        sentinels: Box<Sentinels>,
    },
    /// `members` are the URL's, where the next connection looks if its seeds are gone.
    Cluster {
        nodes: Vec<Node>,
        slots: Slots,
        members: Arc<Mutex<Vec<Member>>>,
    },
}

impl Redis {
    /// `timeout` bounds every answer, and each attempt to reach a server unless it is too short for that.
    pub async fn connect(url: &RedisUrl, timeout: Duration) -> Result<Self> {
        let url = &*url.current();
        let dialer = Dialer { login: url.login.clone(), tls: url.tls.clone(), timeout };
        let topology = match &url.service {
            Some(service) => {
                let attempts = url.seeds.iter().map(|seed| through_sentinel(url, service, &dialer, seed));
                net::first_success(attempts.collect()).await
            }
            None => {
                let mut members = lock(&url.members).clone();
                members.retain(|member| !url.seeds.contains(&member.address));
                let seeds = url.seeds.iter().map(|seed| (dialer.clone(), seed, None));
                let introduced =
                    url.seeds.first().map_or_else(|| dialer.clone(), |s| dialer.introduced_by(s));
                let others = members.iter().map(|member| (introduced.clone(), &member.address, Some(member)));
                let attempts =
                    seeds.chain(others).map(|(dialer, seed, member)| through_node(url, dialer, seed, member));
                let attempts = attempts.collect();
                net::first_success(attempts).await
            }
        };
        let topology = topology.map_err(net::summarise)?;
        if let Topology::Cluster { slots, .. } = &topology {
            lock(&url.members).clone_from(&slots.members);
        }
        Ok(Self { topology: Arc::new(topology), sharded: false })
    }

    /// The same connections, for an installation whose manifest has this `sharded`.
    pub fn with_sharded(&self, sharded: bool) -> Self {
        Self { topology: self.topology.clone(), sharded }
    }

    pub fn is_sharded(&self) -> bool {
        self.sharded
    }

    /// Whether keys carry bucket tags.
    pub fn has_tags(&self) -> bool {
        self.sharded || self.speaks_cluster()
    }

    /// Whether this is Redis Cluster, which has the `CLUSTER` commands.
    pub fn speaks_cluster(&self) -> bool {
        matches!(*self.topology, Topology::Cluster { .. })
    }

    /// Never empty.
    pub fn nodes(&self) -> &[Node] {
        match &*self.topology {
            Topology::Single(node) | Topology::Sentinel { node, .. } => std::slice::from_ref(node),
            Topology::Cluster { nodes, .. } => nodes,
        }
    }

    /// Where in [`Self::nodes`] a hash slot is served.
    pub fn node_index(&self, slot: u16) -> usize {
        match &*self.topology {
            Topology::Cluster { slots, .. } => slots.owners[usize::from(slot) % slots.owners.len()].into(),
            _ => 0,
        }
    }

    /// False once Sentinel names another primary. The old one may go on accepting writes for seconds.
    /// Of a Cluster it learns the present members, since by the next connection all that it began with may be gone.
    pub async fn still_current(&self) -> bool {
        match &*self.topology {
            Topology::Sentinel { address, sentinels, .. } => {
                sentinels.primary().await.is_none_or(|primary| primary == *address)
            }
            Topology::Cluster { nodes, slots, members } => {
                let index = fastrand::usize(..nodes.len());
                if let Ok(now) = ask_slots(&nodes[index], &slots.primaries[index]).await {
                    *lock(members) = now.members;
                }
                true
            }
            Topology::Single(_) => true,
        }
    }
}

async fn through_sentinel(
    url: &RedisUrl,
    service: &Service,
    dialer: &Dialer,
    seed: &Address,
) -> Result<Topology> {
    let sentinels = Box::new(Sentinels::new(&url.seeds, service, dialer));
    let address = sentinels.ask_at(seed).await?;
    let node = primary(dialer.introduced_by(seed).open(&address).await?)?;
    Ok(Topology::Sentinel { node, address, sentinels })
}

/// `remembered` is the Cluster member last seen at this address, if the URL does not name it. The address may
/// since have been given to a server of another Cluster, which must not be taken for ours.
async fn through_node(
    url: &RedisUrl,
    dialer: Dialer,
    seed: &Address,
    remembered: Option<&Member>,
) -> Result<Topology> {
    let (node, role) = dialer.open(seed).await?;
    if !role.cluster && remembered.is_none() {
        return primary((node, role)).map(Topology::Single);
    }
    let slots = ask_slots(&node, seed).await?;
    if remembered.is_some_and(|member| slots.members.iter().all(|now| now.id != member.id)) {
        return Err(node.with_address(Error::redis("it has left the cluster")));
    }
    let dialer = if remembered.is_some() { dialer } else { dialer.introduced_by(seed) };
    let opened = slots.primaries.iter().map(|address| async {
        primary(if *address == *seed { (node.clone(), role) } else { dialer.open(address).await? })
    });
    let nodes = try_join_all(opened.collect::<Vec<_>>()).await?;
    Ok(Topology::Cluster { nodes, slots, members: url.members.clone() })
}

async fn ask_slots(node: &Node, address: &Address) -> Result<Slots> {
    let reply: Vec<_> = node.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
    Slots::read(&reply, address).map_err(|error| node.with_address(error))
}

fn primary((node, role): (Node, ServerRole)) -> Result<Node> {
    if role.sentinel {
        return Err(
            node.with_address(Error::redis("it is a sentinel; use redis+sentinel://host/name").definite())
        );
    }
    if role.replica {
        return Err(node.with_address(Error::redis("it is a replica, and walcache uses only a primary")));
    }
    Ok(node)
}
