//! Decides what the configuration and the catalog mean for a table's entry in the manifest.
//!
//! A new version makes the daemon sweep the table, so it is given only when a stored row or hint could be
//! wrong, or stay too long. Any other rewrite of the entry changes its `revision`, which is enough for readers
//! to learn of it and for entries of lists and queries to stop counting.

use super::publication;
use super::shape::{provisional_shape, shape_of};
use crate::postgres::catalog::Catalog;
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::{Definition, KEYLESS_ROWS, LaterFields, Options, Settings, Shape};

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

/// What a table's entry must become.
#[derive(Debug)]
pub(crate) struct EntryChange {
    pub definition: Definition,
    /// Why the version must be raised. `None` if the cached rows are still good.
    pub cause: Option<&'static str>,
}

/// The table's shape under `options`. `old` tells which columns must stay hidden under a new name.
pub(crate) fn current_shape(
    old: Option<&Definition>,
    options: &Options,
    settings: &Settings,
    catalog: &Catalog,
) -> Result<Shape, String> {
    let name = &options.table;
    if options.removed {
        return Err(format!(
            "{name} has left the configuration: run `walcache setup` to forget it, or configure it again"
        ));
    }
    if let Some(new_name) = old.and_then(|old| publication::renamed_to(catalog, old)) {
        return Err(format!(
            "{name} was renamed to {new_name}: give it that name in the configuration, or rename it back"
        ));
    }
    let known = old.filter(|old| still_hides(old, options));
    shape_of(&settings.prefix, options, catalog, known.map(|old| &old.shape))
}

/// Whether every column that `old`'s shape hides is meant to stay hidden under `options`.
fn still_hides(old: &Definition, options: &Options) -> bool {
    !old.hides_too_much
        && old.options.columns.is_none()
        && old.options.exclude.iter().all(|name| options.exclude.contains(name))
}

/// `None` if the entry stands as it is. A table that has no entry yet is refused if it cannot be served and hides nothing.
pub(crate) fn entry_change(
    old: Option<&Definition>,
    options: &Options,
    settings: &Settings,
    catalog: &Catalog,
    now: Moment,
) -> Result<Option<EntryChange>, String> {
    if old.is_some_and(|old| old.unknown_requirements().is_some()) {
        return Ok(None);
    }
    let (shape, problem) = match (current_shape(old, options, settings, catalog), old) {
        (Ok(shape), _) => (shape, None),
        (Err(problem), Some(old)) => (old.shape.clone(), Some(problem)),
        (Err(problem), None) => match provisional_shape(&settings.prefix, options, catalog) {
            Some(shape) => (shape, Some(problem)),
            None => return Err(problem),
        },
    };
    let hides_too_much = problem.is_some()
        && old.is_none_or(|old| old.hides_too_much || old.options != *options && !still_hides(old, options));
    let published = publication::stamp(catalog, shape.oid);
    let urgent = catalog
        .table(&options.table)
        .and_then(|table| publication::urgent_removal(&settings.publication, catalog, table));
    let problem = problem.map(|problem| match urgent {
        Some(step) => format!(
            "{problem}. Its UPDATEs and DELETEs fail while it is published; if walcache's role may not unpublish it, run: {};",
            step.sql
        ),
        None => problem,
    });
    let problem = problem.or_else(|| {
        published.is_none().then(|| publication::advice(&settings.publication, catalog, &options.table))
    });
    let new = Definition {
        options: options.clone(),
        requires: shape.pattern.hashed.then(|| KEYLESS_ROWS.to_owned()).into_iter().collect(),
        shape,
        problem,
        published,
        horizon: now.xid,
        row_security: catalog.table(&options.table).is_some_and(|table| table.row_security),
        collations: catalog
            .table(&options.table)
            .iter()
            .flat_map(|table| &table.columns)
            .map(|column| column.collation)
            .collect(),
        hides_too_much,
        later: LaterFields::default(),
    };
    let Some(old) = old else {
        return Ok(Some(EntryChange { definition: new, cause: Some(cause::CONFIGURATION) }));
    };
    // The fingerprint covers the lookups' indexes, so a new lookup changes it though the catalog is the same.
    let under_old_options = (old.options != *options)
        .then(|| current_shape(Some(old), &old.options, settings, catalog).ok())
        .flatten();
    Ok(compare(old, new, under_old_options, now))
}

/// `under_old_options` is the table's present shape had the options not changed, if they have and it has one.
fn compare(
    old: &Definition,
    mut new: Definition,
    under_old_options: Option<Shape>,
    now: Moment,
) -> Option<EntryChange> {
    if new.published == old.published {
        new.horizon = old.horizon;
    }
    new.options.later = old.options.clone().migrated().later;
    let unconfigured = under_old_options.as_ref().unwrap_or(&new.shape);
    let cause = if outdates_keys(&old.options, &new.options)
        || old.requires != new.requires
        || !has_same_rows(unconfigured, &new.shape)
    {
        Some(cause::CONFIGURATION)
    } else if new.published != old.published && new.shape.oid == old.shape.oid && new.published.is_some() {
        Some(cause::PUBLICATION)
    } else if new.problem != old.problem && new.problem.is_some() {
        Some(cause::UNSERVABLE)
    } else if new.problem != old.problem
        || new.published != old.published
        || !only_gains_partitions(&old.shape, unconfigured)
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
        // With a new version they are dropped, since they may describe the table as it was.
        new.later = old.later.clone();
    }
    (new != *old).then_some(EntryChange { definition: new, cause })
}

/// A lower `ttl` would leave rows for too long. A removed lookup would leave hints whose index nobody watches,
/// and they would count again if the lookup came back.
fn outdates_keys(old: &Options, new: &Options) -> bool {
    new.ttl_ms < old.ttl_ms || old.lookups.iter().any(|lookup| !new.lookups.contains(lookup))
}

fn has_same_rows(one: &Shape, other: &Shape) -> bool {
    (&one.columns, &one.pattern) == (&other.columns, &other.pattern)
}

/// A new partition changes no cached row, since its keys were in no other.
fn only_gains_partitions(old: &Shape, new: &Shape) -> bool {
    let Shape { oid, columns, primary_key, pattern, fingerprint, members } = new;
    let kept = old.members.iter().all(|(oid, was)| members.get(oid).is_some_and(|is| is.stamp == was.stamp));
    kept && (oid, columns, primary_key, pattern, fingerprint)
        == (&old.oid, &old.columns, &old.primary_key, &old.pattern, &old.fingerprint)
}

#[cfg(test)]
mod tests;
