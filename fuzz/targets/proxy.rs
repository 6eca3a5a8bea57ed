//! Whatever either side sends and whatever is decided about a held read, the proxy's session does not panic.
//! While every read is passed on, each side gets exactly the other's bytes.
#![no_main]
#![allow(dead_code, unused_imports, reason = "the daemon uses the rest")]

#[path = "../../src/protocol/lexer/mod.rs"]
mod lexer;

#[path = "../../src/proxy"]
mod proxy {
    pub mod session;
    pub mod wire;
}

/// The real one also keeps what the cache knows of the text.
mod reader {
    pub mod statements {
        pub struct Statement(crate::lexer::Lexed);

        impl Statement {
            pub fn new(sql: &str) -> Option<Self> {
                crate::lexer::lex(sql).map(Self)
            }

            pub fn text(&self) -> &str {
                &self.0.text
            }
        }
    }
}

use std::io::IoSlice;

use proxy::session::{Context, Need, Session};
use proxy::wire::message::build;
use proxy::wire::pipe::Pipe;

const LOGGED_IN: &[u8] = b"S\0\0\0\x19client_encoding\0UTF8\0Z\0\0\0\x05I";
/// Whole batches, which mutation alone would take long to find.
const PHRASES: [&[(u8, &[u8])]; 8] = [
    &[(b'Q', b"select 'a' from t\0")],
    &[(b'P', b"\0select 1 from t\0\0\0")],
    &[(b'P', b"s\0select null from t\0\0\0"), (b'S', b"")],
    &[(b'B', b"\0\0\0\0\0\0\0\0"), (b'E', b"\0\0\0\0\0"), (b'S', b"")],
    &[(b'B', b"\0s\0\0\0\0\0\0\0"), (b'D', b"P\0"), (b'E', b"\0\0\0\0\0"), (b'S', b"")],
    &[(b'P', b"\0begin\0\0\0"), (b'B', b"\0\0\0\0\0\0\0\0"), (b'E', b"\0\0\0\0\0")],
    &[(b'C', b"SELECT 1\0"), (b'Z', b"I")],
    &[(b'1', b""), (b'2', b""), (b'C', b"BEGIN\0"), (b'Z', b"T")],
];

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(u8, &[u8])>)| {
    let (passes_all, steps) = input;
    let mut session = Session::new(Pipe::default(), Pipe::default(), true);
    session.downstream.room().extend_from_slice(LOGGED_IN);
    let (mut sent, mut written) = ([Vec::new(), LOGGED_IN.to_vec()], [Vec::new(), Vec::new()]);
    let mut is_untouched = true;
    for (choice, bytes) in steps {
        let side = usize::from(choice & 1);
        let bytes = match (choice >> 1 & 3, bytes.split_first()) {
            (0, _) | (_, None) => bytes.to_vec(),
            (1, Some((&kind, body))) => build(kind, &[body]).to_vec(),
            (_, Some((&phrase, _))) => PHRASES[usize::from(phrase & 7)]
                .iter()
                .flat_map(|(kind, body)| build(*kind, &[body]))
                .collect(),
        };
        sent[side].extend(&bytes);
        [&mut session.upstream, &mut session.downstream][side].room().extend_from_slice(&bytes);
        while let Some(need) = session.advance(&|_| choice > 127) {
            match (need, if passes_all { 0 } else { choice >> 3 & 7 }) {
                (Need::Read(read), 1 | 2) => session.hit(read, build(b'C', &[b"SELECT 0\0"])),
                (Need::Read(read), 3) => session.collect(read, 20, None),
                (Need::Read(read), 7) => session.collect(read, 20, Some("select".into())),
                (Need::Read(_), 4) => session.ask("select", &["a"]),
                (Need::Read(read), decision) => session.pass(read, decision == 5),
                (Need::Rest, 1) => break,
                (Need::Rest, _) => session.release(),
            }
            session.set_context(Context { digest: "".into(), epoch: 0 }, true);
        }
        if let Some(Some(answer)) = session.take_answer() {
            let _ = (answer.row(), answer.agreed_types());
        }
        drain(&mut session.upstream, &mut written[0]);
        drain(&mut session.downstream, &mut written[1]);
        // A read behind a BEGIN gets a Sync of ours, whatever is decided.
        is_untouched &= passes_all
            && !sent[0].to_ascii_lowercase().windows(5).any(|word| matches!(word, b"begin" | b"start"));
    }
    for (side, pipe) in [&session.upstream, &session.downstream].into_iter().enumerate() {
        assert!(!is_untouched || [&written[side], pipe.unread()].concat() == sent[side]);
    }
});

fn drain(pipe: &mut Pipe, written: &mut Vec<u8>) {
    while !pipe.is_written() {
        let mut slices = [IoSlice::new(&[])];
        pipe.to_write(&mut slices);
        let count = slices[0].len().min(7);
        written.extend(&slices[0][..count]);
        pipe.note_written(count);
    }
}
