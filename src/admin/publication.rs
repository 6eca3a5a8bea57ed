//! The SQL that makes the publication hold exactly the configured tables.

use super::shape::is_unwritable_if_published;
use crate::postgres::catalog::{Catalog, Table};
use crate::protocol::manifest::Definition;
use crate::protocol::name::{TableName, literal, quote};

const OPTIONS: &str = "(publish = 'insert, update, delete, truncate', publish_via_partition_root = true)";

/// Changes whenever the table's own entry in the publication does, even if that is undone again.
/// `None` unless all of the table's changes are published under its name.
pub(crate) fn stamp(catalog: &Catalog, oid: u32) -> Option<String> {
    let publication = catalog.publication.as_ref().filter(|publication| publication.complete)?;
    let published = publication.tables.get(&oid).filter(|published| !published.filtered)?;
    let table = catalog.tables.iter().find(|table| table.oid == oid);
    let is_hidden = table.is_some_and(|table| !ancestor_removals("", catalog, table).is_empty());
    (!is_hidden).then(|| format!("{} {}", publication.stamp, published.stamp))
}

/// The name that a table has now, if nothing has the one in its entry. The publication follows a rename.
pub(crate) fn renamed_to<'a>(catalog: &'a Catalog, entry: &Definition) -> Option<&'a TableName> {
    let published = catalog.publication.as_ref()?.tables.get(&entry.shape.oid)?;
    catalog.table(&entry.options.table).is_none().then_some(&published.table)
}

/// Postgres sends a partition's changes under the name of an ancestor that is published, by itself or with a schema.
fn ancestor_removals(name: &str, catalog: &Catalog, table: &Table) -> Vec<Step> {
    let Some(found) = catalog.publication.as_ref().filter(|_| !table.ancestors.is_empty()) else {
        return Vec::new();
    };
    let ancestors = table.ancestors.iter().filter_map(|oid| found.tables.get(oid));
    ancestors.map(|ancestor| removal(name, &ancestor.table)).chain(schema_removals(name, catalog)).collect()
}

pub(crate) fn advice(name: &str, catalog: &Catalog, table: &TableName) -> String {
    let mut steps = additions(name, catalog, [table]);
    steps.extend(catalog.table(table).into_iter().flat_map(|table| ancestor_removals(name, catalog, table)));
    let sql: Vec<_> = steps.iter().map(|step| format!("{};", step.sql)).collect();
    format!(
        "{table} is not in the publication under its own name; if no lock is in the way, walcache's role may not publish it, so run: {}",
        sql.join(" ")
    )
}

pub(crate) struct Step {
    pub sql: String,
    /// The one that it must lock.
    pub table: Option<TableName>,
    /// The error that means it has been done already.
    done: Option<&'static str>,
}

impl Step {
    /// The step in a form that can be run twice.
    pub fn repeatable(&self) -> String {
        match self.done {
            Some(error) => format!(
                "DO {};",
                literal(&format!("BEGIN {}; EXCEPTION WHEN {error} THEN NULL; END", self.sql))
            ),
            None => format!("{};", self.sql),
        }
    }
}

/// What it takes for all of `tables` to be published. Each must have a shape.
pub(crate) fn additions<'a>(
    name: &str,
    catalog: &Catalog,
    tables: impl IntoIterator<Item = &'a TableName>,
) -> Vec<Step> {
    let quoted = quote(name);
    let mut steps = Vec::new();
    match &catalog.publication {
        None => steps.push(Step {
            sql: format!("CREATE PUBLICATION {quoted} WITH {OPTIONS}"),
            table: None,
            done: Some("duplicate_object"),
        }),
        Some(found) if !found.complete => steps.push(Step {
            sql: format!("ALTER PUBLICATION {quoted} SET {OPTIONS}"),
            table: None,
            done: None,
        }),
        Some(_) => {}
    }
    for table in tables.into_iter().filter_map(|table| catalog.table(table)) {
        match catalog.publication.as_ref().and_then(|found| found.tables.get(&table.oid)) {
            Some(published) if !published.filtered => continue,
            Some(_) => steps.push(removal(name, &table.table)),
            None => {}
        }
        let mut sql = format!("ALTER PUBLICATION {quoted} ADD TABLE ONLY {}", table.table.sql());
        if table.primary_key().is_none() && is_unwritable_if_published(table, catalog) {
            // The application's reads queue behind this lock.
            sql = format!(
                "SET LOCAL lock_timeout = '200ms'; ALTER TABLE {} REPLICA IDENTITY FULL; {sql}",
                table.table.sql()
            );
        }
        steps.push(Step { sql, table: Some(table.table.clone()), done: Some("duplicate_object") });
    }
    steps
}

/// What it takes for no table but those in `kept` to be published.
pub(crate) fn removals(name: &str, catalog: &Catalog, kept: &[TableName]) -> Vec<Step> {
    let published = catalog.publication.iter().flat_map(|found| found.tables.values());
    published
        .filter(|published| !kept.contains(&published.table))
        .map(|published| removal(name, &published.table))
        .chain(schema_removals(name, catalog))
        .collect()
}

/// Takes the table out, if being in the publication makes its `UPDATE`s fail.
pub(crate) fn urgent_removal(name: &str, catalog: &Catalog, table: &Table) -> Option<Step> {
    let is_published = catalog.publication.as_ref()?.tables.contains_key(&table.oid);
    (is_published && is_unwritable_if_published(table, catalog)).then(|| removal(name, &table.table))
}

fn schema_removals(name: &str, catalog: &Catalog) -> impl Iterator<Item = Step> {
    catalog.publication.iter().flat_map(|found| &found.schemas).map(move |schema| Step {
        sql: format!("ALTER PUBLICATION {} DROP TABLES IN SCHEMA {}", quote(name), quote(schema)),
        table: None,
        done: Some("undefined_object"),
    })
}

fn removal(name: &str, table: &TableName) -> Step {
    Step {
        sql: format!("ALTER PUBLICATION {} DROP TABLE ONLY {}", quote(name), table.sql()),
        table: Some(table.clone()),
        done: Some("undefined_object"),
    }
}

pub(crate) fn script(steps: &[Step]) -> String {
    steps.iter().map(|step| step.repeatable() + "\n").collect()
}
