//! The grants that let a role read the cached tables.

use std::collections::BTreeSet;

use super::preflight::Preflight;
use crate::postgres::catalog::{Catalog, Table};
use crate::protocol::manifest::{Options, Shape};
use crate::protocol::name::quote;

/// The daemon's role gets whole tables. It sees every column in the stream anyway, and must be able to load
/// one that is added later.
pub(crate) fn for_daemon(preflight: &Preflight, role: &str) -> String {
    script(preflight, role, |_| String::new())
}

/// A reader's role gets no column that the configuration hides.
pub(crate) fn for_reader(preflight: &Preflight, role: &str) -> String {
    script(preflight, role, |shape| {
        if shape.columns.iter().all(|column| column.cached) {
            return String::new();
        }
        // A row is found by its key even if that is hidden, and `tableoid` tells which partition holds it.
        let needed =
            shape.columns.iter().filter(|column| column.cached || shape.primary_key.contains(&column.name));
        let names: Vec<_> = needed.map(|column| quote(&column.name)).collect();
        format!(" ({}, tableoid)", names.join(", "))
    })
}

fn script(preflight: &Preflight, role: &str, column_list: impl Fn(&Shape) -> String) -> String {
    let role = quote(role);
    let schemas: BTreeSet<_> = preflight
        .sound()
        .flat_map(|(options, _, table)| schemas(options, table, &preflight.catalog))
        .collect();
    let usage = schemas.iter().map(|schema| format!("GRANT USAGE ON SCHEMA {} TO {role};\n", quote(schema)));
    let select = preflight.sound().map(|(options, shape, _)| {
        format!("GRANT SELECT{} ON {} TO {role};\n", column_list(shape), options.table.sql())
    });
    usage.chain(select).collect()
}

/// The schemas that a table's queries name: its own, and those of the types and operators that find its rows.
pub(crate) fn schemas<'a>(options: &Options, table: &'a Table, catalog: &'a Catalog) -> BTreeSet<&'a String> {
    let lookups = options.lookups.iter().filter_map(|name| table.lookup(name));
    let named = lookups.chain(table.primary_key()).flat_map(|index| {
        let types =
            table.key_columns(index).into_iter().filter_map(|column| catalog.base_type(column.type_oid));
        types.map(|(_, base)| &base.name.schema).chain(&index.operator_schemas)
    });
    named.chain([&table.table.schema]).filter(|schema| *schema != "pg_catalog").collect()
}
