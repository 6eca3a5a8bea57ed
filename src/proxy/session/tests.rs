//! What the tests against Postgres cannot bring about at will.

use std::io::IoSlice;

use super::*;
use crate::proxy::wire::message::build;

const LOGGED_IN: &[u8] = b"S\0\0\0\x19client_encoding\0UTF8\0Z\0\0\0\x05I";

/// `"Q select 1\0|S"`: each message is its type, and after a space its body.
fn messages(text: &str) -> Vec<u8> {
    let message = |text: &str| build(text.as_bytes()[0], &[text.get(2..).unwrap_or_default().as_bytes()]);
    text.split('|').flat_map(message).collect()
}

fn logged_in() -> Session {
    let mut session = Session::new(Pipe::default(), Pipe::default(), true);
    session.downstream.room().extend_from_slice(LOGGED_IN);
    assert!(advance(&mut session).is_none());
    session.events = Events::default();
    session
}

fn written(pipe: &mut Pipe) -> Vec<u8> {
    let mut all = Vec::new();
    while !pipe.is_written() {
        let mut slices = [IoSlice::new(&[])];
        pipe.to_write(&mut slices);
        all.push(slices[0][0]);
        pipe.note_written(1);
    }
    all
}

fn advance(session: &mut Session) -> Option<Need> {
    session.take_replies();
    written(&mut session.downstream);
    session.advance(&|_| false)
}

fn exchange(session: &mut Session, requests: &str, replies: &str) {
    session.upstream.room().extend_from_slice(&messages(requests));
    assert!(advance(session).is_none(), "{requests:?} was held");
    session.downstream.room().extend_from_slice(&messages(replies));
    advance(session);
}

fn holds_a_read(session: &mut Session) -> bool {
    session.upstream.room().extend_from_slice(&messages("Q select 1\0"));
    matches!(advance(session), Some(Need::Read(_)))
}

#[test]
fn a_reply_is_collected_whole_however_it_is_cut() {
    let (request, entry) =
        (messages("P \0select 1\0\0\0|B \0\0\0\0\0\0\0\0|E \0\0\0\0\0|S"), "2|D row|C SELECT 1\0");
    let reply = messages("1|2|A news|D row|C SELECT 1\0|Z I");
    for size in 1..=request.len() {
        let mut session = logged_in();
        for part in request.chunks(size) {
            session.upstream.room().extend_from_slice(part);
            if let Some(Need::Read(read)) = advance(&mut session) {
                session.collect(read, 100, None);
                advance(&mut session);
            }
        }
        let mut relayed = Vec::new();
        for part in reply.chunks(size) {
            session.downstream.room().extend_from_slice(part);
            session.take_replies();
            relayed.extend(written(&mut session.downstream));
        }
        assert_eq!((written(&mut session.upstream), relayed), (request.clone(), reply.clone()));
        assert_eq!(session.take_collected(), Some(Collected::Whole(messages(entry))), "in parts of {size}");
    }
}

#[test]
fn a_reply_with_a_notice_an_error_or_a_new_setting_is_not_kept() {
    for odd in ["N", "E VERROR\0\0", "S TimeZone\0UTC\0"] {
        let mut session = logged_in();
        session.upstream.room().extend_from_slice(&messages("Q select 1\0"));
        let Some(Need::Read(read)) = advance(&mut session) else { panic!("the read was not held") };
        session.collect(read, 100, None);
        exchange(&mut session, "H", &format!("T|D row|{odd}|Z I"));
        assert_eq!(session.take_collected(), Some(Collected::Unfit), "{odd:?}");
    }
}

#[test]
fn nothing_is_held_after_a_failed_copy_that_may_have_swallowed_a_sync() {
    let copy = "P \0copy t from stdin\0\0\0|B \0\0\0\0\0\0\0\0|E \0\0\0\0\0|S|d row|c|S";
    for (end, is_certain) in [("C COPY 1\0", true), ("E VERROR\0\0", false)] {
        let mut session = logged_in();
        exchange(&mut session, copy, &format!("1|2|G|{end}|Z I"));
        assert_eq!(holds_a_read(&mut session), is_certain, "{end:?}");
    }
}

#[test]
fn a_commit_is_reported_before_its_transaction_is_followed_by_another() {
    for (tag, wrote, defined) in [
        ("C SHOW", false, false),
        ("T \0\0|C SELECT 0", true, false),
        ("C SELECT 0", true, true),
        ("C UPDATE 1", true, false),
        ("C GRANT", true, true),
    ] {
        let mut session = logged_in();
        exchange(&mut session, "Q begin; anything\0", &format!("C BEGIN\0|{tag}\0|Z T"));
        assert_eq!(session.events, Events::default(), "{tag}");
        exchange(&mut session, "Q commit and chain\0", "C COMMIT\0|Z T");
        assert_eq!((session.events.wrote, session.events.defined), (wrote, defined), "{tag}");
    }
}

#[test]
fn only_a_harmless_statement_leaves_the_session_known() {
    for (sql, is_harmless) in [
        ("BEGIN", true),
        ("start transaction isolation level read committed read only;", true),
        ("-- ping", true),
        ("DEALLOCATE pdo_stmt_1", true),
        ("begin isolation level serializable", false),
        ("begin; set role other", false),
        ("-- ping\rset role other", false),
        ("deallocate a;reset all", false),
        ("rollback to a", false),
    ] {
        let mut session = logged_in();
        session.set_context(Context { digest: "".into(), epoch: 0 }, true);
        exchange(&mut session, &format!("Q {sql}\0"), "Z I");
        assert_eq!(session.context().is_some(), is_harmless, "{sql:?}");
    }
}
