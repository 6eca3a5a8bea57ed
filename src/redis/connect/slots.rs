//! Reads the answer to `CLUSTER SLOTS`.

use redis::Value;

use crate::error::{Error, Result};
use crate::net::Address;

const SLOT_COUNT: usize = 16384;

/// A primary or replica of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Member {
    pub address: Address,
    pub id: String,
}

#[derive(Debug)]
pub(super) struct Slots {
    /// In the order of their lowest slots.
    pub primaries: Vec<Address>,
    /// For each slot, an index into `primaries`.
    pub owners: Vec<u16>,
    pub members: Vec<Member>,
}

impl Slots {
    /// A member that gives no host shares that of the node that was asked.
    pub fn read(reply: &[Vec<Value>], asked: &Address) -> Result<Self> {
        let ranges = reply.iter().map(|range| read_range(range, asked)).collect::<Option<Vec<_>>>();
        let mut ranges = ranges.ok_or_else(|| Error::redis("its answer to CLUSTER SLOTS cannot be read"))?;
        ranges.sort_by_key(|(first, ..)| *first);
        let mut slots = Self { primaries: Vec::new(), owners: Vec::new(), members: Vec::new() };
        for (first, last, members) in ranges {
            let Some(primary) = members.first().filter(|_| first == slots.owners.len()) else { break };
            let owner = index_of(&mut slots.primaries, primary.address.clone());
            slots.owners.resize(last + 1, owner as u16);
            for member in members {
                index_of(&mut slots.members, member);
            }
        }
        match slots.owners.len() {
            SLOT_COUNT => Ok(slots),
            slot => Err(Error::redis(format!("no node of the cluster serves hash slot {slot}"))),
        }
    }
}

/// Adds the item if it is new.
fn index_of<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

fn read_range(range: &[Value], asked: &Address) -> Option<(usize, usize, Vec<Member>)> {
    let [Value::Int(first), Value::Int(last), members @ ..] = range else { return None };
    let slot = |number: i64| usize::try_from(number).ok().filter(|&slot| slot < SLOT_COUNT);
    let members = members.iter().map(|member| read_member(member, asked)).collect::<Option<_>>()?;
    Some((slot(*first)?, slot(*last)?, members))
}

fn read_member(member: &Value, asked: &Address) -> Option<Member> {
    let [host, Value::Int(port), id, ..] = member.as_sequence()? else { return None };
    let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
    let address = match host.as_deref().filter(|host| !host.is_empty()).or(asked.host()) {
        Some(host) => Address::tcp(host, u16::try_from(*port).ok()?),
        None => asked.clone(),
    };
    Some(Member { address, id: redis::from_redis_value_ref(id).ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(first: i64, last: i64, members: &[(&str, i64)]) -> Vec<Value> {
        let text = |text: &str| Value::BulkString(text.into());
        let member =
            |&(host, port)| Value::Array(vec![text(host), Value::Int(port), text(&format!("id{port}"))]);
        [Value::Int(first), Value::Int(last)].into_iter().chain(members.iter().map(member)).collect()
    }

    #[test]
    fn a_primary_with_several_ranges_is_one_node() {
        let reply =
            [range(101, 16383, &[("", 1)]), range(100, 100, &[("b", 2), ("c", 3)]), range(0, 99, &[("", 1)])];
        let slots = Slots::read(&reply, &Address::tcp("seed", 9)).unwrap();
        assert_eq!(slots.primaries, [Address::tcp("seed", 1), Address::tcp("b", 2)]);
        assert_eq!(slots.owners[99..=101], [0, 1, 0]);
        assert_eq!(slots.members.len(), 3);
    }

    #[test]
    fn an_uncovered_slot_is_named() {
        let reply = [range(0, 99, &[("a", 1)]), range(101, 16383, &[("b", 2)])];
        assert!(Slots::read(&reply, &Address::tcp("a", 1)).unwrap_err().message.contains("slot 100"));
    }
}
