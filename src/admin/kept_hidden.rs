//! A daemon that starts may hide more than the manifest does, never less.
//!
//! Nothing tells an old file from a new one, and a daemon can be restarted with an old one by no one's decision.
//! So whatever a start would show stays hidden, and is recorded for `status`, until a person runs `setup`.

use tokio_postgres::types::Type;

use super::desired::Desired;
use super::shape::shape_of;
use crate::config::Config;
use crate::error::Result;
use crate::postgres::catalog::{Catalog, Table};
use crate::postgres::session::Query;
use crate::protocol::manifest::{Definition, Manifest, Options};

/// Adds to `desired` what `manifest` hides. The manifest must be locked, or another daemon could hide more meanwhile.
pub(crate) async fn apply(
    postgres: &impl Query,
    config: &Config,
    manifest: &Manifest,
    desired: &mut Desired,
) -> Result<()> {
    let restricted: Vec<_> =
        manifest.tables.iter().filter(|(_, entry)| hides_something(&entry.definition.options)).collect();
    if restricted.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = desired.names().into_iter().chain(Desired::of(manifest).names()).collect();
    let catalog = Catalog::read(postgres, &names, None).await?;
    // A schema that is new to a pattern starts from what the pattern's other schemas hide.
    for (_, options) in desired.tables.iter_mut().filter(|(label, _)| !manifest.tables.contains_key(*label)) {
        let pattern_of =
            |options: &Options| config.patterns_for(&options.table).next().map(|it| it.typed.clone());
        let Some(pattern) = pattern_of(options) else { continue };
        let mut others = restricted.iter().map(|(_, entry)| &entry.definition);
        if let Some(other) = others.find(|other| pattern_of(&other.options).as_ref() == Some(&pattern)) {
            let merged = merge(other, options, catalog.table(&options.table));
            *options = without_what_needs_them(merged, options, &catalog);
        }
    }
    let oids: Vec<_> = restricted.iter().map(|(_, entry)| entry.definition.shape.oid).collect();
    let sql = "SELECT ARRAY(SELECT oid FROM pg_class WHERE oid = ANY ($1))";
    let existing: Vec<u32> = postgres.value(sql, &[(&oids, Type::OID_ARRAY)]).await?;
    for (label, entry) in restricted {
        let old = &entry.definition;
        // A renamed table takes its secrets along.
        let is_same = |options: &&mut Options| {
            options.table == old.options.table
                || catalog.table(&options.table).is_some_and(|table| table.oid == old.shape.oid)
        };
        for options in desired.tables.values_mut().filter(is_same).filter(|options| **options != old.options)
        {
            let merged = merge(old, options, catalog.table(&options.table));
            *options = without_what_needs_them(merged, options, &catalog);
        }
        // With no entry, readers would select every column, and a later start would know of nothing to hide.
        let mut present = desired.tables.values().filter_map(|options| catalog.table(&options.table));
        if !desired.tables.contains_key(label)
            && (catalog.table(&old.options.table).is_some()
                || existing.contains(&old.shape.oid) && present.all(|table| table.oid != old.shape.oid))
        {
            desired.tables.insert(label.clone(), Options { removed: true, ..old.options.clone() });
        }
    }
    Ok(())
}

/// What the log and `status` say of a table whose configuration is not in force.
pub(crate) fn warning(options: &Options) -> Option<String> {
    let table = &options.table;
    let kept = if options.removed {
        format!("{table} is no longer cached, and readers are still kept from its hidden columns")
    } else if options.kept_hidden.is_empty() {
        return None;
    } else {
        format!(
            "{table} still hides {}, which a daemon's configuration shows",
            options.kept_hidden.join(", ")
        )
    };
    Some(format!("{kept}: a start never shows what was hidden. If that is meant, run `walcache setup`"))
}

fn hides_something(options: &Options) -> bool {
    options.hash_key || options.hides_columns()
}

/// `wanted`, but showing nothing that `old` hides. `table` is `None` while it does not exist.
fn merge(old: &Definition, wanted: &Options, table: Option<&Table>) -> Options {
    let mut merged = wanted.clone();
    let exists = |name: &String| table.is_none_or(|table| table.has_column(name));
    // Under its present name, which the options may not know.
    let hidden: Vec<String> = match table {
        Some(table) => {
            let shown = table.allowed(&old.options, Some(&old.shape));
            let hidden =
                table.columns.iter().filter(|column| shown.iter().all(|other| other.number != column.number));
            // One that is missing, and was not renamed, may be on its way in a migration.
            let is_renamed = |name: &String| {
                old.shape.columns.iter().any(|it| it.name == *name && table.column(it.number).is_some())
            };
            let awaited = old.options.exclude.iter().filter(|name| !exists(name) && !is_renamed(name));
            hidden.map(|column| &column.name).chain(awaited).cloned().collect()
        }
        None => old.options.exclude.clone(),
    };
    let is_wanted = |name: &String| match &wanted.columns {
        Some(listed) => listed.contains(name),
        None => !wanted.exclude.contains(name),
    };
    match (&old.options.columns, &wanted.columns) {
        (Some(before), listed) => {
            let unknown =
                listed.iter().flatten().filter(|name| !before.contains(name) && !hidden.contains(name));
            merged.kept_hidden =
                hidden.iter().filter(|name| is_wanted(name)).chain(unknown).cloned().collect();
            merged.kept_hidden.extend(listed.is_none().then(|| "new columns".to_owned()));
            let shown = listed
                .as_ref()
                .unwrap_or(before)
                .iter()
                .filter(|name| before.contains(name) && is_wanted(name));
            let shown = shown.filter(|name| listed.is_some() || exists(name));
            (merged.columns, merged.exclude) = (Some(shown.cloned().collect()), Vec::new());
        }
        (None, Some(listed)) => {
            let is_hidden = |name: &String| hidden.contains(name) || old.options.exclude.contains(name);
            let (kept, shown) = listed.iter().cloned().partition(is_hidden);
            (merged.kept_hidden, merged.columns) = (kept, Some(shown));
        }
        // The entry itself goes on hiding those, under whatever names they take.
        (None, None) if !old.options.exclude.iter().any(is_wanted) => {}
        (None, None) => {
            merged.kept_hidden = hidden.into_iter().filter(is_wanted).collect();
            merged.exclude.extend(merged.kept_hidden.clone());
        }
    }
    if old.options.hash_key && !wanted.hash_key {
        merged.hash_key = true;
        merged.kept_hidden.push("its primary key in key names".to_owned());
    }
    merged
}

/// A lookup or grouping on a column that stays hidden would make the whole table unservable.
fn without_what_needs_them(merged: Options, wanted: &Options, catalog: &Catalog) -> Options {
    let is_sound = |options: &Options| shape_of("walcache", options, catalog, None).is_ok();
    if merged.kept_hidden.is_empty() || !is_sound(wanted) {
        return merged;
    }
    let bare = Options { lookups: Vec::new(), lists: Vec::new(), ..merged.clone() };
    let mut fitting = merged;
    fitting.lookups.retain(|lookup| is_sound(&Options { lookups: vec![lookup.clone()], ..bare.clone() }));
    fitting.lists.retain(|grouping| is_sound(&Options { lists: vec![grouping.clone()], ..bare.clone() }));
    fitting
}
