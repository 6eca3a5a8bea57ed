//! The statement that reads a list. The conditions' values and the page are only ever its parameters.

use tokio_postgres::types::Type;

use super::select::{Operand, Writer};
use crate::error::{Error, Kind, Result, excerpt};
use crate::protocol::list::List;
use crate::protocol::name::{TableName, quote, suggestion};

pub(crate) struct ListSql {
    pub sql: String,
    /// The text and type of each parameter.
    pub values: Vec<(String, Type)>,
}

/// The parts of the SQL that all of a table's lists share.
pub(crate) struct ListWriter {
    table: TableName,
    /// Every column. One that is not cached has no operand.
    columns: Vec<(String, Option<Operand>)>,
    primary_key: Vec<String>,
    /// Up to the conditions.
    head: String,
    context: String,
}

impl ListWriter {
    pub(super) fn new(writer: &Writer) -> Self {
        let named = |name: &String| format!("t.{}", quote(name));
        let selected: Vec<_> = writer.columns.iter().map(|column| named(&column.name)).collect();
        let is_cached = |number| writer.columns.iter().any(|column| column.number == number);
        let all = writer.table.columns.iter();
        Self {
            table: writer.table.table.clone(),
            columns: all.map(|c| (c.name.clone(), is_cached(c.number).then(|| writer.operand(c)))).collect(),
            primary_key: writer
                .table
                .key_columns(writer.primary_key)
                .iter()
                .map(|c| named(&c.name))
                .collect(),
            head: format!("SELECT {} FROM {} t", selected.join(", "), writer.table.table.sql()),
            context: writer.context(writer.primary_key),
        }
    }

    pub fn write(&self, list: &List) -> Result<ListSql> {
        let (mut sql, mut values) = (self.head.clone(), Vec::new());
        let mut parameter = |text: String, kind: &Type| {
            values.push((text, kind.clone()));
            format!("${}", values.len())
        };
        for (number, (column, value)) in list.conditions.iter().enumerate() {
            let operand = self.operand(column)?;
            sql += if number == 0 { " WHERE " } else { " AND " };
            sql += &match value {
                Some(value) => {
                    let value = parameter(value.clone(), &operand.parameter);
                    format!("{} {} {value}", operand.expression, operand.equals)
                }
                // `IS NULL` would also hold for a composite whose fields are all null.
                None if operand.is_composite => format!("t.{} IS NOT DISTINCT FROM NULL", quote(column)),
                None => format!("t.{} IS NULL", quote(column)),
            };
        }
        sql += " ORDER BY ";
        for (column, direction) in &list.order_by {
            self.operand(column)?;
            sql += &format!("t.{} {}, ", quote(column), direction.word());
        }
        sql += &self.primary_key.join(", ");
        for (word, rows) in [("LIMIT", list.limit), ("OFFSET", Some(list.offset).filter(|&rows| rows > 0))] {
            if let Some(rows) = rows {
                sql += &format!(" {word} {}", parameter(rows.min(i64::MAX as u64).to_string(), &Type::INT8));
            }
        }
        Ok(ListSql { sql, values })
    }

    /// Gives one row: an array of the JSON of the list's rows, and the context that shows whether `sql` is out of date.
    pub fn with_context(&self, sql: &str) -> String {
        let json = "pg_catalog.row_to_json(listed.*)::pg_catalog.text";
        format!("SELECT ARRAY(SELECT {json} FROM ({sql}) listed), ARRAY[{}]", self.context)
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
