//! No message panics the decoder or makes it allocate beyond its own size, and a change loses no byte.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/daemon/stream/pgoutput.rs"]
mod pgoutput;

use pgoutput::{Datum, Message, Streaming, decode, decode_streaming};

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    for in_block in [false, true] {
        match decode_streaming(message, in_block).flatten() {
            None | Some(Streaming::Ignored) => {}
            Some(Streaming::Part { subxid, tag, body }) => {
                assert_eq!([&[tag], &subxid.to_be_bytes()[..], body].concat(), message);
            }
            Some(_) => assert_eq!(decode_streaming(&message[..message.len() - 1], in_block), None),
        }
    }
    let allocated = match decode(message) {
        None | Some(Message::Ignored) => return,
        Some(Message::Begin { .. } | Message::Commit { .. }) => 0,
        Some(Message::Relation(relation)) => relation.columns.capacity(),
        Some(Message::Truncate(relations)) => relations.capacity(),
        Some(Message::Change(change)) => {
            let mut rest = &message[5..];
            for tuple in change.old.iter().chain(&change.new) {
                rest = rest[1..].strip_prefix(&*encode(tuple)).expect("a tuple encodes as it came");
            }
            assert!(rest.is_empty());
            change.old.iter().chain(&change.new).map(Vec::capacity).sum()
        }
    };
    assert!(allocated <= message.len());
    assert_eq!(decode(&message[..message.len() - 1]), None, "a message that is cut short was accepted");
});

fn encode(tuple: &[Datum]) -> Vec<u8> {
    let mut bytes = Vec::from((tuple.len() as u16).to_be_bytes());
    for datum in tuple {
        match datum {
            Datum::Null => bytes.push(b'n'),
            Datum::Unchanged => bytes.push(b'u'),
            Datum::Text(text) => bytes.extend([b"t", &(text.len() as u32).to_be_bytes()[..], text].concat()),
        }
    }
    bytes
}
