//! Ways in which a configuration as a whole can clash with what exists, or with itself.

use super::desired::Desired;
use crate::postgres::catalog::Catalog;
use crate::protocol::key::InternalKeys;
use crate::protocol::manifest::{Options, Settings, Shape};

/// The old slot would be left behind to fill the disk, and the old keys would go stale.
pub(super) fn changed_names(old: &Settings, new: &Settings) -> Option<String> {
    let names = [
        ("prefix", &old.prefix, &new.prefix),
        ("slot", &old.slot, &new.slot),
        ("publication", &old.publication, &new.publication),
    ];
    let (setting, old, new) = names.into_iter().find(|(_, old, new)| old != new)?;
    Some(format!(
        "{setting} is {new:?}, but walcache was set up with {old:?}: set it back, or run `walcache teardown` first"
    ))
}

pub(super) fn foreign_publication(desired: &Desired, catalog: &Catalog, installed: bool) -> Option<String> {
    let publication = catalog.publication.as_ref()?;
    let names = desired.names();
    let has_others = !publication.schemas.is_empty()
        || publication.tables.values().any(|published| !names.contains(&published.table));
    (publication.all_tables || (has_others && !installed)).then(|| {
        format!(
            "the publication {:?} already publishes other tables, so it seems to be someone else's: drop it, or set `publication`",
            desired.settings.publication
        )
    })
}

/// Only a template can overlap another table's keys.
pub(super) fn overlapping_keys(settings: &Settings, tables: &[(&Options, &Shape)]) -> Option<String> {
    let internal_keys = InternalKeys::new(&settings.prefix);
    tables.iter().filter(|(options, _)| options.key.is_some()).find_map(|(options, shape)| {
        let clashes = |(other, theirs): &&(&Options, &Shape)| {
            other.table != options.table && shape.pattern.overlaps(&theirs.pattern)
        };
        let other = match tables.iter().find(clashes) {
            Some((other, _)) => format!("those of {}", other.table),
            None => {
                shape.pattern.overlaps_internal_keys(&internal_keys).then(|| "walcache's own".to_owned())?
            }
        };
        Some(format!(
            "the keys of {} could overlap {other}: give its `key` template a different start",
            options.table
        ))
    })
}
