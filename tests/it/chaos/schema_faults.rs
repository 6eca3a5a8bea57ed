//! Migrations that change what readers must see, mostly without row events.

use self::SchemaChange::*;
use super::redis_faults::Topology;
use super::run::Run;
use super::shop::{CALM, TABLES, fill};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SchemaChange {
    Truncated,
    ColumnReplaced,
    ColumnRenamed,
    ColumnRenamedAndBack,
    KeyRenamedAndBack,
    Rewritten,
    EnumLabelRenamed,
    TableSwapped,
    PartitionTruncated,
    PartitionDetachedAndBack,
    Unpublished,
    UnpublishedAndBack,
}

pub const ALL: [SchemaChange; 12] = [
    Truncated,
    ColumnReplaced,
    ColumnRenamed,
    ColumnRenamedAndBack,
    KeyRenamedAndBack,
    Rewritten,
    EnumLabelRenamed,
    TableSwapped,
    PartitionTruncated,
    PartitionDetachedAndBack,
    Unpublished,
    UnpublishedAndBack,
];

pub async fn strike<T: Topology>(run: &mut Run<T>, change: SchemaChange) {
    let pauses = (change == KeyRenamedAndBack).then(|| [(); 3].map(|()| run.outlast()));
    let (table, stamp, pg) = (run.rng.choice(TABLES).unwrap(), run.recorder.stamp(), &run.rig.pg);
    // A restore brings old names back, so only Postgres knows the current ones.
    let tier = pg.one("select enumlabel from pg_enum").await;
    let label = format!(
        "select attname from pg_attribute where attrelid = '{table}'::regclass and attname ^@ 'label'"
    );
    let label = pg.one(&label).await;

    let restamp = |table| format!("update {table} set stamp = {stamp}");
    let unpublish = format!("alter publication walcache drop table {table}; {}", restamp(table));
    let sql = match change {
        Truncated => format!("truncate {table}; {}", fill(table, stamp)),
        ColumnReplaced => format!("alter table {table} drop if exists extra, add extra int default {stamp}"),
        ColumnRenamed => format!("alter table {table} rename {label} to label{stamp}"),
        ColumnRenamedAndBack => format!(
            "alter table {table} rename {label} to passing; {}; alter table {table} rename passing to {label}",
            restamp(table)
        ),
        // The stream cannot name the rows, and the catalog ends as it began. Only a new epoch outdates the entries.
        KeyRenamedAndBack => format!(
            "alter table {CALM} rename id to passing; {}; alter table {CALM} rename passing to id",
            restamp(CALM)
        ),
        Rewritten => format!("alter table {table} alter stamp type bigint using {stamp}"),
        EnumLabelRenamed => format!("alter type tier rename value '{tier}' to 'tier{stamp}'"),
        TableSwapped => format!(
            "create table successor (like carts including all); insert into successor table carts; {};
            drop table carts; alter table successor rename to carts",
            restamp("successor")
        ),
        PartitionTruncated => format!("truncate orders_low; {}", fill("orders", stamp)),
        PartitionDetachedAndBack => format!(
            "alter table orders detach partition orders_low; {};
            alter table orders attach partition orders_low for values from (0) to (100)",
            restamp("orders_low")
        ),
        Unpublished => unpublish,
        UnpublishedAndBack => format!("{unpublish}; alter publication walcache add table only {table}"),
    };
    let halted = run.writers.halt().await;
    let Some([before, until_swept, after]) = pauses else {
        halted.migrate(&sql).await;
        return match change {
            Unpublished => run.recorder.has_left_the_publication(table),
            TableSwapped => run.recorder.has_left_the_publication("carts"),
            _ => {}
        };
    };
    // Any other write to the table would outdate its entries too.
    before.await;
    halted.migrate(&sql).await;
    until_swept.await;
    after.await;
}
