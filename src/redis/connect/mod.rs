//! Connects to the primaries of a single Redis, a Sentinel service or a Cluster.

mod dialect;
mod node;
mod refusal;
mod sentinel;
mod slots;
mod subscription;
mod topology;
mod url;

pub(crate) use self::node::Node;
pub(crate) use self::subscription::{DENIED, Message, Subscription};
pub(crate) use self::topology::Redis;
pub(crate) use self::url::RedisUrl;
