//! Decides what a look at the catalog means for a table's entry in the manifest.

use super::publication;
use super::shape::assess;
use crate::lsn::Lsn;
use crate::manifest::{Definition, Options, Settings, Shape};
use crate::postgres::catalog::Catalog;

/// Why a table is suspended, as logs and metrics name it.
pub(crate) mod cause {
    pub const CONFIGURATION: &str = "configuration";
    pub const FLUSH: &str = "flush";
    pub const INTERRUPTED: &str = "interrupted";
    pub const PUBLICATION: &str = "publication";
    pub const RESET: &str = "reset";
    pub const SCHEMA: &str = "schema";
    pub const TRUNCATE: &str = "truncate";
    pub const UNSERVABLE: &str = "unservable";

    pub const ALL: [&str; 8] =
        [CONFIGURATION, FLUSH, INTERRUPTED, PUBLICATION, RESET, SCHEMA, TRUNCATE, UNSERVABLE];

    /// Keeps metric labels bounded whatever the manifest says.
    pub fn known(cause: &str) -> &'static str {
        ALL.into_iter().find(|known| *known == cause).unwrap_or(SCHEMA)
    }
}

/// A transaction ID and a position, both taken after the catalog was read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    pub xid: u64,
    pub position: Lsn,
}

#[derive(Debug)]
pub(crate) struct Revision {
    pub definition: Definition,
    /// Why the version must be raised. `None` if the cached rows are still good.
    pub cause: Option<&'static str>,
}

/// The table's shape under `options`, with what `old` knows of columns that must stay hidden.
pub(crate) fn reassess(
    old: Option<&Definition>,
    options: &Options,
    settings: &Settings,
    catalog: &Catalog,
) -> Result<Shape, String> {
    let hides_no_less = |old: &&Definition| {
        old.options.columns.is_none() && old.options.exclude.iter().all(|name| options.exclude.contains(name))
    };
    assess(&settings.prefix, options, catalog, old.filter(hides_no_less).map(|old| &old.shape))
}

/// `None` if the entry stands as it is. A table that has no entry yet is refused if it cannot be served.
pub(crate) fn revise(
    old: Option<&Definition>,
    options: &Options,
    settings: &Settings,
    catalog: &Catalog,
    now: Moment,
) -> Result<Option<Revision>, String> {
    let (shape, problem) = match (reassess(old, options, settings, catalog), old) {
        (Ok(shape), _) => (shape, None),
        (Err(problem), Some(old)) => (old.shape.clone(), Some(problem)),
        (Err(problem), None) => return Err(problem),
    };
    let published = publication::stamp(catalog, shape.oid);
    let problem = problem.or_else(|| {
        published.is_none().then(|| publication::advice(&settings.publication, catalog, &options.table))
    });
    let row_security = catalog.table(&options.table).is_some_and(|table| table.row_security);
    Ok(compare(
        old,
        Definition { options: options.clone(), shape, problem, published, horizon: now.xid, row_security },
        now,
    ))
}

fn compare(old: Option<&Definition>, mut new: Definition, now: Moment) -> Option<Revision> {
    let Some(old) = old else { return Some(Revision { definition: new, cause: Some(cause::CONFIGURATION) }) };
    if new.published == old.published {
        new.horizon = old.horizon;
    }
    let cause = if new.options != old.options {
        Some(cause::CONFIGURATION)
    } else if new.published != old.published && new.shape.oid == old.shape.oid && new.published.is_some() {
        Some(cause::PUBLICATION)
    } else if new.problem != old.problem && new.problem.is_some() {
        Some(cause::UNSERVABLE)
    } else if new.problem != old.problem
        || new.published != old.published
        || !only_gains_partitions(&old.shape, &new.shape)
    {
        Some(cause::SCHEMA)
    } else {
        None
    };
    if cause.is_none() {
        for (oid, member) in &mut new.shape.members {
            member.watched_since =
                old.shape.members.get(oid).map_or(now.position, |known| known.watched_since);
        }
    }
    (new != *old).then_some(Revision { definition: new, cause })
}

/// A new partition changes no cached row, since its keys were in no other.
fn only_gains_partitions(old: &Shape, new: &Shape) -> bool {
    let Shape { oid, columns, primary_key, pattern, fingerprint, members } = new;
    let kept = old.members.iter().all(|(oid, was)| members.get(oid).is_some_and(|is| is.stamp == was.stamp));
    kept && (oid, columns, primary_key, pattern, fingerprint)
        == (&old.oid, &old.columns, &old.primary_key, &old.pattern, &old.fingerprint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::Member;
    use crate::manifest::sample::definition;

    const NOW: Moment = Moment { xid: 900, position: Lsn(77) };

    fn after(change: impl FnOnce(&mut Definition)) -> Option<Revision> {
        let mut new = Definition { horizon: NOW.xid, ..definition() };
        change(&mut new);
        compare(Some(&definition()), new, NOW)
    }

    #[test]
    fn nothing_changed_is_no_revision() {
        assert!(after(|_| {}).is_none());
    }

    #[test]
    fn a_new_partition_is_watched_from_now_with_no_sweep() {
        let member = Member { stamp: "new".into(), watched_since: Lsn(0) };
        let revision = after(|new| drop(new.shape.members.insert(2, member))).unwrap();
        assert_eq!(
            (revision.cause, revision.definition.shape.members[&2].watched_since),
            (None, NOW.position)
        );
    }

    #[test]
    fn each_other_change_names_its_cause() {
        let cause = |change: fn(&mut Definition)| after(change).unwrap().cause.unwrap();
        assert_eq!(cause(|new| new.shape.members.clear()), "schema");
        assert_eq!(cause(|new| new.shape.fingerprint.push('x')), "schema");
        assert_eq!(cause(|new| new.options.ttl_ms += 1), "configuration");
        assert_eq!(cause(|new| new.problem = Some("gone".into())), "unservable");
        assert_eq!(cause(|new| new.published = Some("again".into())), "publication");
    }

    #[test]
    fn only_publishing_waits_for_open_transactions() {
        let horizon = |change: fn(&mut Definition)| after(change).unwrap().definition.horizon;
        assert_eq!(horizon(|new| new.published = Some("again".into())), NOW.xid);
        assert_eq!(horizon(|new| new.shape.fingerprint.push('x')), definition().horizon);
    }
}
