//! Decides which tables to cache, and how.
//!
//! Every setting is tried with the function that `check` and `run` judge a table by, so none is proposed that
//! they would refuse.

use std::collections::BTreeSet;

use tokio_postgres::types::Type;

use super::mode::{self, ENOUGH};
use super::secrets::{names_a_secret, names_a_table_of_secrets};
use super::statistics::Statistics;
use crate::admin::shape::shape_of;
use crate::postgres::catalog::{Attribute, Catalog, Table};
use crate::protocol::manifest::{Form, Mode, Options};
use crate::protocol::name::TableName;

/// Where frameworks record their migrations.
const BOOKKEEPING: [&str; 11] = [
    "SequelizeMeta",
    "__drizzle_migrations",
    "_prisma_migrations",
    "_sqlx_migrations",
    "alembic_version",
    "ar_internal_metadata",
    "django_migrations",
    "flyway_schema_history",
    "knex_migrations",
    "knex_migrations_lock",
    "schema_migrations",
];
/// What Redis takes for a key beyond its value, as docs/scaling.md has it.
const KEY_BYTES: u64 = 170;
const HINT_BYTES: u64 = KEY_BYTES + 180;
const UNKNOWN_WIDTH: u64 = 32;
const INSERTS_OF_A_LOG: u64 = 100_000;

#[derive(Default)]
pub(crate) struct Proposal {
    pub tables: Vec<Proposed>,
    /// Each with a reason that names it.
    pub left_out: Vec<String>,
    /// Our role cannot publish the tables itself.
    pub needs_administrator: bool,
}

pub(crate) struct Proposed {
    pub options: Options,
    pub reason_for_mode: String,
    pub rows: u64,
    /// Bytes in Redis if every row were cached.
    pub memory: u64,
}

/// With `named` tables the user has chosen, so only one that cannot be served is left out.
pub(crate) fn propose(catalog: &Catalog, statistics: &[Statistics], named: bool) -> Proposal {
    let owns_any = statistics.iter().any(|table| table.owned);
    let is_in_use = statistics.iter().any(|table| table.reads() >= ENOUGH);
    let mut proposal = Proposal::default();
    for statistics in statistics {
        let Some(table) = catalog.table(&statistics.table) else { continue };
        let outcome = options(table, statistics, catalog).and_then(|options| {
            let objection = objection(table, statistics, &options, owns_any, is_in_use).filter(|_| !named);
            objection.map_or(Ok(options), |why| Err(format!("{} {why}", table.table)))
        });
        match outcome {
            Ok(options) => {
                let memory = statistics.rows.saturating_mul(row_memory(table, statistics, &options, catalog));
                let (mode, reason_for_mode) = mode::choose(statistics, memory);
                proposal.needs_administrator |= !statistics.owned;
                let options = Options { mode, ..options };
                proposal.tables.push(Proposed { options, reason_for_mode, rows: statistics.rows, memory });
            }
            Err(reason) => proposal.left_out.push(reason),
        }
    }
    proposal
}

/// Why a table that could be cached is better left alone.
fn objection(
    table: &Table,
    statistics: &Statistics,
    options: &Options,
    owns_any: bool,
    is_in_use: bool,
) -> Option<&'static str> {
    let only_grows = statistics.inserts >= INSERTS_OF_A_LOG
        && statistics.reads() + statistics.changes < statistics.inserts / 1000;
    if BOOKKEEPING.contains(&table.table.name.as_str()) {
        Some("is a framework's record of its migrations")
    // A role that owns nothing was made for walcache, and an administrator will publish the tables for it.
    } else if owns_any && !statistics.owned {
        Some("belongs to another role, so this one may not publish it")
    } else if statistics.owned && !table.readable {
        Some("may not be read by this role")
    } else if table.row_security {
        Some("has row-level security, and whoever can read Redis would see every row")
    // In a database that was only just loaded, every table looks like that.
    } else if is_in_use && only_grows && options.lookups.is_empty() && options.lists.is_empty() {
        Some("looks like a log: rows are added and hardly ever read")
    } else {
        None
    }
}

/// The error says why the table cannot be served at all.
fn options(table: &Table, statistics: &Statistics, catalog: &Catalog) -> Result<Options, String> {
    let judge = |options: &Options| shape_of("walcache", options, catalog, None);
    let mut options = plain(table.table.clone());
    let primary_key = judge(&options)?.primary_key;
    for column in table.columns.iter().filter(|column| can_hold_a_secret(column, catalog)) {
        let is_key = primary_key.contains(&column.name);
        let is_bearer = primary_key == [column.name.as_str()] && names_a_table_of_secrets(&table.table.name);
        if is_bearer || names_a_secret(&column.name) {
            options.exclude.push(column.name.clone());
            options.hash_key |= is_key;
        }
    }
    for index in table.indexes.iter().filter(|index| !index.primary) {
        let finds_it =
            |column: &&Attribute| table.lookup(&column.name).is_some_and(|found| found.oid == index.oid);
        options
            .lookups
            .push(table.columns.iter().find(finds_it).map_or(&index.name, |column| &column.name).clone());
        if judge(&options).is_err() {
            options.lookups.pop();
        }
    }
    for numbers in statistics.foreign_keys.iter().filter(|numbers| !is_unique(table, numbers)) {
        options
            .lists
            .push(numbers.iter().filter_map(|&number| Some(table.column(number)?.name.clone())).collect());
        if judge(&options).is_err() {
            options.lists.pop();
        }
    }
    judge(&options).map(|_| options)
}

fn plain(table: TableName) -> Options {
    Options {
        table,
        ttl_ms: 0,
        mode: Mode::default(),
        exclude: Vec::new(),
        columns: None,
        key: None,
        hash_key: false,
        lookups: Vec::new(),
        warm: false,
        lists: Vec::new(),
        max_staleness_ms: None,
        later: Default::default(),
    }
}

/// Rules out `password_changed_at` and `token_count`.
fn can_hold_a_secret(column: &Attribute, catalog: &Catalog) -> bool {
    let is_date = column.type_oid == Type::DATE.oid();
    !is_date
        && !matches!(
            catalog.form(column.type_oid),
            Form::Bool | Form::Number | Form::Timestamp | Form::TimestampTz
        )
}

/// Such columns pick one row, which needs no grouping.
fn is_unique(table: &Table, columns: &[i16]) -> bool {
    let columns = BTreeSet::from_iter(columns);
    table
        .indexes
        .iter()
        .any(|index| !index.partial && index.columns.iter().all(|number| columns.contains(number)))
}

fn row_memory(table: &Table, statistics: &Statistics, options: &Options, catalog: &Catalog) -> u64 {
    let field = |column: &Attribute| {
        let value = match catalog.form(column.type_oid) {
            Form::Bool => 5,
            Form::Number => 7,
            Form::Timestamp | Form::TimestampTz => 34,
            _ if column.type_oid == Type::UUID.oid() => 38,
            _ => statistics.widths.get(&column.name).map_or(UNKNOWN_WIDTH, |width| width + 2),
        };
        (column.name.len() + r#""":,"#.len()) as u64 + value
    };
    let json: u64 = table.allowed(options, None).into_iter().map(field).sum();
    KEY_BYTES + json + HINT_BYTES * options.lookups.len() as u64
}
