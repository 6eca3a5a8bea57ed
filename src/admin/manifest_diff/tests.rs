use super::*;
use crate::protocol::manifest::sample::definition;
use crate::protocol::manifest::{Member, Mode};

const NOW: Moment = Moment { xid: 900, position: Lsn(77) };

/// The catalog has changed.
fn after(change: impl FnOnce(&mut Definition)) -> Option<EntryChange> {
    let mut new = Definition { horizon: NOW.xid, ..definition() };
    change(&mut new);
    compare(&definition(), new, None, NOW)
}

/// The configuration has changed, and the catalog has not.
fn cause_of_configuring(change: fn(&mut Definition)) -> Option<&'static str> {
    let mut old = definition();
    old.options.lookups.push("email".into());
    let mut new = old.clone();
    change(&mut new);
    compare(&old, new, Some(definition().shape), NOW).unwrap().cause
}

#[test]
fn nothing_changed_is_no_change() {
    assert!(after(|_| {}).is_none());
}

#[test]
fn a_new_partition_is_watched_from_now_with_no_sweep() {
    let member = Member { stamp: "new".into(), watched_since: Lsn(0) };
    let change = after(|new| drop(new.shape.members.insert(2, member))).unwrap();
    assert_eq!((change.cause, change.definition.shape.members[&2].watched_since), (None, NOW.position));
}

#[test]
fn each_other_change_names_its_cause() {
    let cause = |change: fn(&mut Definition)| after(change).unwrap().cause.unwrap();
    assert_eq!(cause(|new| new.shape.members.clear()), "schema");
    assert_eq!(cause(|new| new.shape.fingerprint.push('x')), "schema");
    assert_eq!(cause(|new| new.problem = Some("gone".into())), "unservable");
    assert_eq!(cause(|new| new.published = Some("again".into())), "publication");
}

#[test]
fn configuring_sweeps_only_if_a_key_could_be_wrong_or_stay_too_long() {
    let harmless: [fn(&mut Definition); 6] = [
        |new| new.options.ttl_ms += 1,
        |new| new.options.mode = Mode::Invalidate,
        |new| new.options.warm = true,
        |new| new.options.lists.push(vec!["v".into()]),
        |new| new.options.max_staleness_ms = Some(1000),
        |new| {
            new.options.lookups.push("phone".into());
            new.shape.fingerprint.push('x');
        },
    ];
    assert_eq!(harmless.map(cause_of_configuring), [None; 6]);
    let harmful: [fn(&mut Definition); 4] = [
        |new| new.options.ttl_ms -= 1,
        |new| new.options.lookups.clear(),
        |new| new.shape.columns[1].cached = false,
        |new| new.shape.pattern.hashed = true,
    ];
    assert_eq!(harmful.map(cause_of_configuring), [Some("configuration"); 4]);
}

#[test]
fn a_migration_cannot_hide_behind_a_harmless_setting() {
    let mut new = definition();
    new.options.ttl_ms += 1;
    new.shape.fingerprint.push('x');
    let migrated = Some(new.shape.clone());
    assert_eq!(compare(&definition(), new, migrated, NOW).unwrap().cause, Some("schema"));
}

#[test]
fn only_publishing_waits_for_open_transactions() {
    let horizon = |change: fn(&mut Definition)| after(change).unwrap().definition.horizon;
    assert_eq!(horizon(|new| new.published = Some("again".into())), NOW.xid);
    assert_eq!(horizon(|new| new.shape.fingerprint.push('x')), definition().horizon);
}
