//! Decides which tables to cache, and how.
//!
//! Every setting is tried with the function that `check` and `run` judge a table by, so none is proposed that
//! they would refuse.

use std::collections::BTreeSet;

use tokio_postgres::types::Type;

use super::mode::{self, ENOUGH};
use super::secrets::{Content, is_secret, names_a_table_of_credentials};
use super::statistics::Statistics;
use crate::admin::shape::shape_of;
use crate::postgres::catalog::{Attribute, Catalog, Table};
use crate::protocol::manifest::{Form, Mode, Options};
use crate::protocol::name::TableName;

/// Where frameworks record their migrations.
const MIGRATION_TABLES: [&str; 11] = [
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
    /// The columns that `options.columns` leaves out.
    pub secrets: Vec<String>,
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
                let hidden = table.columns.iter().map(|column| &column.name);
                let hidden =
                    hidden.filter(|name| options.columns.as_ref().is_some_and(|shown| !shown.contains(name)));
                let secrets = hidden.cloned().collect();
                proposal.tables.push(Proposed {
                    options,
                    secrets,
                    reason_for_mode,
                    rows: statistics.rows,
                    memory,
                });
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
    if MIGRATION_TABLES.contains(&table.table.name.as_str()) {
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
    options.full_identity = is_join_table(table);
    let primary_key = judge(&options)?.primary_key;
    let (secrets, shown): (Vec<_>, Vec<_>) = table.columns.iter().partition(|column| {
        is_secret(
            &table.table.name,
            &column.name,
            content(column, catalog),
            primary_key == [column.name.as_str()],
        )
    });
    if shown.is_empty() {
        return Err(format!("{} holds nothing but what look like secrets", table.table));
    }
    // Where there is one secret, a migration may well add another.
    if !secrets.is_empty() || names_a_table_of_credentials(&table.table.name) {
        options.columns = Some(shown.iter().map(|column| column.name.clone()).collect());
        options.hash_key = secrets.iter().any(|column| primary_key.contains(&column.name));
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

/// As Rails and Prisma make them: narrow, so that a full identity adds little WAL, and joined by many statements.
fn is_join_table(table: &Table) -> bool {
    let ids = [Type::INT2, Type::INT4, Type::INT8, Type::UUID].map(|id| id.oid());
    let is_id = |column: &Attribute| {
        ids.contains(&column.type_oid) || column.name.ends_with("_id") || ["A", "B"].contains(&&*column.name)
    };
    table.primary_key().is_none() && (2..=3).contains(&table.columns.len()) && table.columns.iter().all(is_id)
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
        full_identity: false,
        lists: Vec::new(),
        max_staleness_ms: None,
        kept_hidden: Vec::new(),
        removed: false,
        later: Default::default(),
    }
}

fn content(column: &Attribute, catalog: &Catalog) -> Content {
    match catalog.form(column.type_oid) {
        Form::Bool | Form::Timestamp | Form::TimestampTz => Content::Plain,
        Form::Number => Content::Number,
        _ if column.type_oid == Type::DATE.oid() => Content::Plain,
        _ => Content::Any,
    }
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
