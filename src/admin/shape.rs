//! Decides whether a table can be published without harm and served without error, and in what shape.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use sha2::{Digest, Sha256};

use crate::postgres::catalog::{Attribute, Catalog, Index, Relation, Table};
use crate::postgres::table_sql::{hidden_dependency, no_such_lookup};
use crate::protocol::key::Pattern;
use crate::protocol::key::template::Template;
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::{Column, Form, Member, Options, Shape};
use crate::protocol::name::suggestion;

/// The error names the table, the cause and the fix. `known` is its last shape under the same exclusions.
pub(crate) fn shape_of(
    prefix: &str,
    options: &Options,
    catalog: &Catalog,
    known: Option<&Shape>,
) -> Result<Shape, String> {
    let name = &options.table;
    let table =
        catalog.table(name).ok_or_else(|| format!("{name} does not exist: create it, or stop caching it"))?;
    check_kind(table, catalog)?;
    let key_columns = match table.primary_key() {
        Some(index) => usable_key(table, index, catalog)?,
        None => check_without_key(table, options, catalog).map(|()| Vec::new())?,
    };
    for member in &table.members {
        check_member(table, member, &key_columns, catalog)?;
    }
    let cached = cached_columns(table, options, known)?;
    let is_cached = |column: &Attribute| cached.iter().any(|other| other.number == column.number);
    if let Some(hidden) = key_columns.iter().find(|column| !is_cached(column)).filter(|_| !options.hash_key) {
        return Err(format!(
            "the column {:?} of {name} is not cached, but as the primary key it would be in every key: cache it, or set hash_key = true",
            hidden.name
        ));
    }
    let mut lookups = Vec::new();
    for lookup in &options.lookups {
        let others = table.lookups().map(|(name, _)| name);
        let index = table.lookup(lookup).ok_or_else(|| no_such_lookup(name, lookup, others))?;
        if let Some(hidden) =
            table.dependencies(index).iter().chain(&key_columns).find(|column| !is_cached(column))
        {
            return Err(hidden_dependency(name, lookup, &hidden.name));
        }
        lookups.push(index);
    }
    for grouping in &options.lists {
        check_grouping(table, grouping, &cached, catalog)?;
    }
    let primary_key: Vec<_> = key_columns.iter().map(|column| column.name.clone()).collect();
    Ok(Shape {
        oid: table.oid,
        columns: columns(table, catalog, is_cached),
        pattern: pattern(prefix, options, &primary_key)?,
        primary_key,
        fingerprint: fingerprint(table, &lookups, catalog),
        members: members(table),
    })
}

/// For a new table that cannot be served yet, but that readers can read by key: they need an entry to learn what to
/// hide. One with a `key` template has none, since it must first be checked against the others' keys.
pub(crate) fn provisional_shape(prefix: &str, options: &Options, catalog: &Catalog) -> Option<Shape> {
    let table = catalog.table(&options.table).filter(|_| options.hides_columns() && options.key.is_none())?;
    let key_columns = table.key_columns(table.primary_key()?);
    let primary_key: Vec<_> = key_columns.iter().map(|column| column.name.clone()).collect();
    let allowed = table.allowed(options, None);
    let is_shown = |column: &Attribute| {
        allowed.iter().any(|other| other.number == column.number)
            || options.columns.is_none()
                && primary_key.contains(&column.name)
                && !options.exclude.contains(&column.name)
    };
    Some(Shape {
        oid: table.oid,
        columns: columns(table, catalog, is_shown),
        pattern: pattern(prefix, options, &primary_key).ok()?,
        primary_key,
        fingerprint: String::new(),
        members: members(table),
    })
}

fn columns(table: &Table, catalog: &Catalog, is_cached: impl Fn(&Attribute) -> bool) -> Vec<Column> {
    let described = table.columns.iter().map(|column| Column {
        name: column.name.clone(),
        number: column.number,
        type_oid: column.type_oid,
        form: catalog.form(column.type_oid),
        generated: column.generated.is_some(),
        cached: is_cached(column),
    });
    described.collect()
}

fn check_kind(table: &Table, catalog: &Catalog) -> Result<(), String> {
    let name = &table.table;
    if !matches!(table.kind, 'r' | 'p') {
        return Err(format!(
            "{name} is a view or another relation that sends no changes: cache the tables behind it"
        ));
    }
    if table.kind == 'r' && table.members.len() > 1 {
        return Err(format!(
            "{name} has inheritance children, which its primary key does not cover: cache each child, or partition it"
        ));
    }
    if let Some(root) = catalog.tables.iter().find(|other| table.ancestors.contains(&other.oid)) {
        return Err(format!(
            "{name} is a partition of {}, which is cached as a whole: configure only one of them",
            root.table
        ));
    }
    Ok(())
}

/// The stream tells that such a table has changed, which is enough for statements. It has no row keys.
fn check_without_key(table: &Table, options: &Options, catalog: &Catalog) -> Result<(), String> {
    let (name, sql) = (&table.table, table.table.sql());
    // From version 18, a full identity with a generated column makes updates fail too.
    let can_be_given_one =
        !table.is_partitioned() && table.columns.iter().all(|column| column.generated.is_none());
    if is_unwritable_if_published(table, catalog) && !(can_be_given_one && options.full_identity) {
        let other_way = if can_be_given_one { ", or set full_identity = true" } else { "" };
        return Err(format!(
            "{name} has no primary key, and publishing it would make its UPDATEs fail: ALTER TABLE {sql} ADD PRIMARY KEY (...){other_way}"
        ));
    }
    if options.key.is_some() || options.hash_key || options.warm || !options.lookups.is_empty() {
        return Err(format!(
            "{name} has no primary key, so its rows are not cached: add one, or take out `key`, `hash_key`, `warm` and `lookups`"
        ));
    }
    Ok(())
}

fn usable_key<'a>(table: &'a Table, index: &Index, catalog: &Catalog) -> Result<Vec<&'a Attribute>, String> {
    let name = &table.table;
    if !index.immediate {
        return Err(format!(
            "{name} has a DEFERRABLE primary key, and publishing it would make its UPDATEs fail: make the key NOT DEFERRABLE"
        ));
    }
    let unspellable =
        |column: &&Attribute| column.generated.is_some() || catalog.form(column.type_oid) == Form::Opaque;
    if let Some(column) = table.key_columns(index).into_iter().find(unspellable) {
        return Err(format!(
            "the primary key of {name} has the column {:?}, which is generated or of a type that only Postgres can spell: use a key of plain columns",
            column.name
        ));
    }
    Ok(table.key_columns(index))
}

fn check_member(
    table: &Table,
    member: &Relation,
    key_columns: &[&Attribute],
    catalog: &Catalog,
) -> Result<(), String> {
    let is_root = member.oid == table.oid;
    let subject = if is_root {
        table.table.to_string()
    } else {
        format!("the partition {} of {}", member.name, table.table)
    };
    let fix = |change: &str| match is_root {
        true => format!("ALTER TABLE {} {change}", table.table.sql()),
        false => format!("use ALTER TABLE ... {change} on it"),
    };
    if member.kind == 'f' {
        return Err(format!("{subject} is a foreign table, which sends no changes: detach it"));
    }
    if member.leaving {
        return Err(format!(
            "{subject} is half detached, so queries leave out rows that the stream may still send: wait, or use ALTER TABLE ... DETACH PARTITION ... FINALIZE"
        ));
    }
    if member.persistence != 'p' {
        return Err(format!("{subject} is not logged, so it sends no changes: {}", fix("SET LOGGED")));
    }
    let covers_key = match member.identity {
        'd' | 'f' => true,
        'i' => key_columns.iter().all(|column| member.identity_columns.contains(&column.name)),
        _ => key_columns.is_empty(),
    };
    if !covers_key {
        Err(format!(
            "the replica identity of {subject} does not cover its primary key: {}",
            fix("REPLICA IDENTITY DEFAULT")
        ))
    } else if has_generated_identity(table, member, catalog) {
        Err(format!(
            "the replica identity of {subject} takes in a generated column, and publishing it would make its UPDATEs fail: {}",
            fix("REPLICA IDENTITY DEFAULT")
        ))
    } else {
        Ok(())
    }
}

/// From version 18, Postgres refuses to update such a table while it is published.
fn has_generated_identity(table: &Table, member: &Relation, catalog: &Catalog) -> bool {
    let is_in_identity =
        |column: &Attribute| member.identity == 'f' || member.identity_columns.contains(&column.name);
    catalog.version >= 180_000
        && table.columns.iter().any(|column| column.generated.is_some() && is_in_identity(column))
}

/// Whether being published makes the table's `UPDATE`s and `DELETE`s fail. [`shape_of`] refuses every such table,
/// unless it may be given a full identity first.
pub(crate) fn is_unwritable_if_published(table: &Table, catalog: &Catalog) -> bool {
    let lacks_identity = |member: &Relation| match member.identity {
        'd' => table.primary_key().is_none_or(|key| !key.immediate),
        'i' => member.identity_columns.is_empty(),
        identity => identity != 'f',
    };
    table
        .members
        .iter()
        .any(|member| lacks_identity(member) || has_generated_identity(table, member, catalog))
}

fn cached_columns<'a>(
    table: &'a Table,
    options: &Options,
    known: Option<&Shape>,
) -> Result<Vec<&'a Attribute>, String> {
    let name = &table.table;
    let (setting, named) =
        options.columns.as_ref().map_or(("exclude", &options.exclude), |listed| ("columns", listed));
    if let Some(missing) =
        named.iter().find(|named| !table.has_column(named) && !options.kept_hidden.contains(named))
    {
        let nearest = suggestion(missing, table.columns.iter().map(|column| &column.name));
        return Err(format!(
            "{name} has no column {missing:?}{nearest}: correct `{setting}` if it was renamed or dropped"
        ));
    }
    Ok(table.allowed(options, known))
}

/// The stream marks a change by spelling these columns' values, so it must have them, and equal ones must be spelled alike.
fn check_grouping(
    table: &Table,
    grouping: &[String],
    cached: &[&Attribute],
    catalog: &Catalog,
) -> Result<(), String> {
    let name = &table.table;
    if grouping.is_empty() || grouping.iter().collect::<BTreeSet<_>>().len() < grouping.len() {
        return Err(format!(
            "the item {grouping:?} in `lists` of {name} must name one or more columns, each once"
        ));
    }
    for named in grouping {
        let Some(column) = table.columns.iter().find(|column| column.name == *named) else {
            let nearest = suggestion(named, table.columns.iter().map(|column| &column.name));
            return Err(format!(
                "{name} has no column {named:?}{nearest}: correct `lists` if it was renamed or dropped"
            ));
        };
        let flaw = if !cached.iter().any(|other| other.number == column.number) {
            "is not cached"
        } else if column.generated.is_some() {
            "is generated, so the stream does not carry it"
        } else if !catalog.has_one_spelling(column) {
            "has a type or collation in which equal values can be spelled differently, so a change could go unnoticed"
        } else {
            continue;
        };
        return Err(format!(
            "the column {named:?} of {name} {flaw}: take it out of `lists`; reads by it are cached all the same"
        ));
    }
    Ok(())
}

fn pattern(prefix: &str, options: &Options, primary_key: &[String]) -> Result<Pattern, String> {
    let name = &options.table;
    let Some(text) = &options.key else {
        return Ok(Pattern::standard(prefix, &name.to_string(), primary_key.len(), options.hash_key));
    };
    let bound = Template::parse(text).and_then(|template| template.bind(primary_key, options.hash_key));
    bound.map_err(|cause| format!("the key template {text:?} does not fit {name}: {cause}"))
}

fn members(table: &Table) -> BTreeMap<u32, Member> {
    let member = |relation: &Relation| {
        let stamp =
            format!("{} {} {}", relation.storage, relation.identity, relation.identity_columns.join(","));
        (relation.oid, Member { stamp, watched_since: Lsn(0) })
    };
    table.members.iter().map(member).collect()
}

fn fingerprint(table: &Table, lookups: &[&Index], catalog: &Catalog) -> String {
    let mut text = String::new();
    for column in &table.columns {
        let _ = write!(text, "{} {};", column.generated.unwrap_or(0), column.deterministic);
    }
    for index in lookups {
        let numbers: Vec<_> = index.columns.iter().map(ToString::to_string).collect();
        let _ = write!(text, "{} {};", numbers.join(","), index.definition);
    }
    let mut reached = BTreeSet::new();
    let mut pending: Vec<_> = table.columns.iter().map(|column| column.type_oid).collect();
    while let Some(oid) = pending.pop() {
        if let Some(kind) = catalog.types.get(&oid).filter(|_| reached.insert(oid)) {
            let _ = write!(text, "{oid} {} {};", kind.own_json, kind.stamp);
            pending.extend(kind.parts.iter().chain(&kind.base).chain(&kind.element));
        }
    }
    hex::encode(&Sha256::digest(text)[..16])
}
