//! The query that reads a list. The conditions' values are only ever its parameters.

use tokio_postgres::types::Type;

use super::select::{Operand, Writer, spelled};
use crate::error::{Error, Kind, Result, excerpt};
use crate::protocol::list::{List, MOST_MEMBERS};
use crate::protocol::name::{TableName, quote, suggestion};

/// What the caller needs of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    Rows,
    RowsAndMembers,
    Members,
}

/// The parts of the SQL that all of a table's lists share.
pub(super) struct ListWriter {
    table: TableName,
    /// Every column. One that is not cached has no operand.
    columns: Vec<(String, Option<Operand>)>,
    primary_key: Vec<String>,
    /// What `row` and `context` read of the table.
    inputs: String,
    row: String,
    context: String,
}

impl ListWriter {
    pub fn new(writer: &Writer) -> Self {
        let key_columns = writer.table.key_columns(writer.primary_key);
        let is_cached = |number| writer.columns.iter().any(|column| column.number == number);
        let all = || writer.table.columns.iter();
        let read = all().filter(|c| is_cached(c.number) || writer.primary_key.columns.contains(&c.number));
        let mut inputs: Vec<_> = read.map(|column| quote(&column.name)).collect();
        inputs.extend(writer.table.readable.then(|| "tableoid".to_owned()));
        Self {
            table: writer.table.table.clone(),
            columns: all()
                .map(|c| (c.name.clone(), is_cached(c.number).then(|| writer.operand(c))))
                .collect(),
            primary_key: key_columns.iter().map(|column| format!("t.{}", quote(&column.name))).collect(),
            inputs: inputs.join(", "),
            row: writer.row(),
            context: writer.context(writer.primary_key),
        }
    }

    /// The statement, and the type of each of [`List::values`]. `largest` is the most bytes in a member.
    ///
    /// Its row 0 has the spellings and the context. Each other has its number, JSON, key, relation and digest.
    pub fn write(&self, list: &List, wanted: Wanted, largest: u64) -> Result<(String, Vec<Type>)> {
        let (mut conditions, mut spellings, mut types) = (vec!["true".to_owned()], Vec::new(), Vec::new());
        for (column, value) in &list.conditions {
            let operand = self.operand(column)?;
            if value.is_none() {
                // `IS NULL` would also hold for a composite whose fields are all null, as no group does.
                let test = if operand.is_composite { "IS NOT DISTINCT FROM NULL" } else { "IS NULL" };
                conditions.push(format!("t.{} {test}", quote(column)));
                continue;
            }
            types.push(operand.parameter.clone());
            let parameter = format!("${}", types.len());
            conditions.push(format!("{} {} {parameter}", operand.expression, operand.equals));
            spellings.push(spelled(&operand.form, &parameter));
        }
        let mut order = Vec::new();
        for (column, direction) in &list.order_by {
            self.operand(column)?;
            order.push(format!("t.{} {}", quote(column), direction.word()));
        }
        order.extend(self.primary_key.iter().cloned());

        let end = list.limit.map(|limit| limit.saturating_add(list.offset));
        let (limit, offset, json) = match wanted {
            Wanted::Rows => (list.limit, list.offset, "true".to_owned()),
            Wanted::RowsAndMembers => (end, 0, format!("n > {}", list.offset)),
            // One more than may be cached shows that there are too many.
            Wanted::Members => {
                (Some(end.unwrap_or(u64::MAX).min(MOST_MEMBERS as u64 + 1)), 0, "false".into())
            }
        };
        let members = if wanted == Wanted::Rows { 0 } else { MOST_MEMBERS };
        let bigint = |number: u64| number.min(i64::MAX as u64).to_string();
        let sql = format!(
            "SELECT 0::bigint, NULL::text, ARRAY[{spellings}]::text[], NULL::oid, ARRAY[{context}], NULL::text \
             UNION ALL SELECT n, CASE WHEN {json} THEN json END, key, relation, NULL, \
             CASE WHEN n <= {members} AND octet_length(json) <= {largest} \
             THEN left(encode(sha256(convert_to(json, 'UTF8')), 'hex'), 32) END \
             FROM (SELECT row_number() OVER () AS n, {row} FROM (SELECT {inputs} FROM {table} t \
             WHERE {conditions} ORDER BY {order} LIMIT {limit} OFFSET {offset}) t) listed",
            spellings = spellings.join(", "),
            context = self.context,
            row = self.row,
            inputs = self.inputs,
            table = self.table.sql(),
            conditions = conditions.join(" AND "),
            order = order.join(", "),
            limit = limit.map_or_else(|| "ALL".to_owned(), bigint),
            offset = bigint(offset),
        );
        Ok((sql, types))
    }

    fn operand(&self, column: &str) -> Result<&Operand> {
        let (table, shown) = (&self.table, excerpt(column));
        let message = match self.columns.iter().find(|(name, _)| name == column) {
            Some((_, Some(operand))) => return Ok(operand),
            Some((_, None)) => format!(
                "the column {shown:?} of {table} is not cached, so a list cannot use it: cache it, or leave it out"
            ),
            None => {
                let usable = self.columns.iter().filter(|(_, operand)| operand.is_some());
                let nearest = suggestion(&shown, usable.map(|(name, _)| name));
                format!("{table} has no column {shown:?}{nearest}: correct the list")
            }
        };
        Err(Error::new(Kind::Table, message))
    }
}
