//! Decodes version 2 of the pgoutput protocol. Column values are borrowed from the message.

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Message<'a> {
    Begin {
        commit_lsn: u64,
        commit_micros: i64,
        xid: u32,
    },
    Commit {
        end_lsn: u64,
    },
    Relation(Relation),
    Change(Change<'a>),
    Truncate(Vec<u32>),
    /// An origin, a type's name or a logical message.
    Ignored,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Relation {
    pub oid: u32,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    pub in_identity: bool,
}

/// An insert has only `new` and a delete only `old`. An update has `old` only if the replica identity
/// changed, is stored out of line or is `FULL`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Change<'a> {
    pub relation: u32,
    pub operation: Operation,
    pub old: Option<Vec<Datum<'a>>>,
    pub new: Option<Vec<Datum<'a>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Insert,
    Update,
    Delete,
    Truncate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Datum<'a> {
    Null,
    /// A large value that the update did not touch, and that the WAL therefore lacks.
    Unchanged,
    Text(&'a [u8]),
}

/// The messages of a transaction that is sent in blocks while it runs.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Streaming<'a> {
    Start {
        xid: u32,
        is_first: bool,
    },
    /// What a subtransaction did. `tag` followed by `body` is a message for [`decode`].
    Part {
        subxid: u32,
        tag: u8,
        body: &'a [u8],
    },
    Stop,
    /// Of the whole transaction if the two are the same.
    Abort {
        xid: u32,
        subxid: u32,
    },
    Commit {
        xid: u32,
        commit_lsn: u64,
        end_lsn: u64,
        commit_micros: i64,
    },
    Ignored,
}

/// `None` if the message is malformed, and `Some(None)` if it is one for [`decode`].
pub(crate) fn decode_streaming(message: &[u8], in_block: bool) -> Option<Option<Streaming<'_>>> {
    let mut input = Input(message);
    let decoded = match (in_block, input.byte()?) {
        (false, b'S') => Streaming::Start { xid: input.u32()?, is_first: input.byte()? == 1 },
        (false, b'A') => Streaming::Abort { xid: input.u32()?, subxid: input.u32()? },
        (false, b'c') => {
            let (xid, _flags) = (input.u32()?, input.byte()?);
            Streaming::Commit {
                xid,
                commit_lsn: u64::from_be_bytes(input.array()?),
                end_lsn: u64::from_be_bytes(input.array()?),
                commit_micros: i64::from_be_bytes(input.array()?),
            }
        }
        (false, _) => return Some(None),
        (true, b'E') => Streaming::Stop,
        (true, tag @ (b'R' | b'I' | b'U' | b'D' | b'T')) => {
            return Some(Some(Streaming::Part { subxid: input.u32()?, tag, body: input.0 }));
        }
        (true, b'O' | b'Y' | b'M') => return Some(Some(Streaming::Ignored)),
        (true, _) => return None,
    };
    input.0.is_empty().then_some(Some(decoded))
}

/// `None` if the message is malformed.
pub(crate) fn decode(message: &[u8]) -> Option<Message<'_>> {
    let mut input = Input(message);
    let decoded = match input.byte()? {
        b'B' => Message::Begin {
            commit_lsn: u64::from_be_bytes(input.array()?),
            commit_micros: i64::from_be_bytes(input.array()?),
            xid: input.u32()?,
        },
        b'C' => {
            let _flags_and_commit_lsn = input.take(9)?;
            let end_lsn = u64::from_be_bytes(input.array()?);
            let _commit_time = input.take(8)?;
            Message::Commit { end_lsn }
        }
        b'R' => Message::Relation(input.relation()?),
        b'I' => Message::Change(input.change(Operation::Insert)?),
        b'U' => Message::Change(input.change(Operation::Update)?),
        b'D' => Message::Change(input.change(Operation::Delete)?),
        b'T' => {
            let count = input.u32()?;
            let _options = input.byte()?;
            Message::Truncate((0..count).map(|_| input.u32()).collect::<Option<_>>()?)
        }
        b'O' | b'Y' | b'M' => return Some(Message::Ignored),
        _ => return None,
    };
    input.0.is_empty().then_some(decoded)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn count(&mut self) -> Option<usize> {
        self.array().map(u16::from_be_bytes).map(usize::from)
    }

    fn string(&mut self) -> Option<&'a str> {
        let text = self.take(self.0.iter().position(|&byte| byte == 0)?)?;
        self.byte()?;
        str::from_utf8(text).ok()
    }

    fn relation(&mut self) -> Option<Relation> {
        let oid = self.u32()?;
        let (_schema, _name, _identity) = (self.string()?, self.string()?, self.byte()?);
        let columns = (0..self.count()?).map(|_| {
            let (flags, name, type_oid, _modifier) = (self.byte()?, self.string()?, self.u32()?, self.u32()?);
            Some(RelationColumn { name: name.to_owned(), type_oid, in_identity: flags & 1 == 1 })
        });
        Some(Relation { oid, columns: columns.collect::<Option<_>>()? })
    }

    fn change(&mut self, operation: Operation) -> Option<Change<'a>> {
        let relation = self.u32()?;
        let (old, new) = match (operation, self.byte()?) {
            (Operation::Insert | Operation::Update, b'N') => (None, Some(self.tuple()?)),
            (Operation::Delete, b'K' | b'O') => (Some(self.tuple()?), None),
            (Operation::Update, b'K' | b'O') => {
                let old = self.tuple()?;
                self.byte().filter(|&tag| tag == b'N')?;
                (Some(old), Some(self.tuple()?))
            }
            _ => return None,
        };
        Some(Change { relation, operation, old, new })
    }

    fn tuple(&mut self) -> Option<Vec<Datum<'a>>> {
        // Each column takes at least a byte, so a false count cannot make us allocate.
        let count = self.count().filter(|&count| count <= self.0.len())?;
        let mut tuple = Vec::with_capacity(count);
        for _ in 0..count {
            tuple.push(match self.byte()? {
                b'n' => Datum::Null,
                b'u' => Datum::Unchanged,
                b't' => {
                    let length = self.u32()?;
                    Datum::Text(self.take(length as usize)?)
                }
                _ => return None,
            });
        }
        Some(tuple)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";
    const RELATION: &[u8] = b"R\0\0\0\x07public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff";
    const TRUNCATE: &[u8] = b"T\0\0\0\x02\0\0\0\0\x07\0\0\0\x08";
    const BEGIN: &[u8] = b"B\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\x03";

    #[test]
    fn messages_decode() {
        let (old, new) = (vec![Datum::Text(b"1"), Datum::Null], vec![Datum::Text(b"2"), Datum::Unchanged]);
        let change = Change { relation: 7, operation: Operation::Update, old: Some(old), new: Some(new) };
        assert_eq!(decode(UPDATE), Some(Message::Change(change)));
        let columns = vec![RelationColumn { name: "id".into(), type_oid: 23, in_identity: true }];
        assert_eq!(decode(RELATION), Some(Message::Relation(Relation { oid: 7, columns })));
        assert_eq!(decode(TRUNCATE), Some(Message::Truncate(vec![7, 8])));
        assert_eq!(decode(BEGIN), Some(Message::Begin { commit_lsn: 1, commit_micros: 2, xid: 3 }));
    }

    #[test]
    fn a_message_that_is_cut_short_or_too_long_is_malformed() {
        for message in [UPDATE, RELATION, TRUNCATE, BEGIN] {
            assert!((0..message.len()).all(|length| decode(&message[..length]).is_none()));
            assert_eq!(decode(&[message, b"x"].concat()), None);
        }
    }

    const START: &[u8] = b"S\0\0\0\x03\x01";
    const ABORT: &[u8] = b"A\0\0\0\x03\0\0\0\x04";
    const COMMIT: &[u8] = b"c\0\0\0\x03\0\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x04";

    #[test]
    fn streaming_messages_decode_only_whole_and_in_their_place() {
        let commit = Streaming::Commit { xid: 3, commit_lsn: 1, end_lsn: 2, commit_micros: 4 };
        let start = Streaming::Start { xid: 3, is_first: true };
        for (message, expected) in
            [(START, start), (ABORT, Streaming::Abort { xid: 3, subxid: 4 }), (COMMIT, commit)]
        {
            assert_eq!(decode_streaming(message, false), Some(Some(expected)));
            assert_eq!(decode_streaming(message, true), None);
            assert!((0..message.len()).all(|length| decode_streaming(&message[..length], false).is_none()));
            assert_eq!(decode_streaming(&[message, b"x"].concat(), false), None);
        }
        assert_eq!((decode_streaming(BEGIN, false), decode_streaming(BEGIN, true)), (Some(None), None));
    }

    #[test]
    fn a_false_count_is_malformed() {
        assert_eq!(decode(b"T\xff\xff\xff\xff\0"), None);
        assert_eq!(decode(b"I\0\0\0\x07N\xff\xffn"), None);
        assert_eq!(decode(b"I\0\0\0\x07N\0\x01t\xff\xff\xff\xff"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_damage_panics_or_allocates_beyond_the_message(
            mut message in prop::sample::select(vec![UPDATE, RELATION, TRUNCATE, BEGIN, START, ABORT, COMMIT]).prop_map(<[u8]>::to_vec),
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        ) {
            for (place, byte) in damage {
                *place.get_mut(&mut message) = byte;
            }
            for in_block in [false, true] {
                if let Some(Some(Streaming::Part { body, .. })) = decode_streaming(&message, in_block) {
                    prop_assert_eq!(body, &message[5..]);
                }
            }
            let allocated = match decode(&message) {
                Some(Message::Change(change)) => change.old.iter().chain(&change.new).map(Vec::capacity).sum(),
                Some(Message::Relation(relation)) => relation.columns.capacity(),
                Some(Message::Truncate(oids)) => oids.capacity(),
                _ => 0,
            };
            prop_assert!(allocated <= message.len());
        }
    }
}
