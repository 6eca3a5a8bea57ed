//! `walcache list`

use super::answers::{self, StatementOptions};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::protocol::list::{Direction, List};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The table to read
    #[arg(value_name = "TABLE")]
    table_name: String,
    /// A value for each --where, \N for null, or - to answer each line of standard input, with tabs between its values
    #[arg(value_name = "VALUE", allow_negative_numbers = true)]
    values: Vec<String>,
    /// Only rows where this column has its value
    #[arg(long = "where", value_name = "COLUMN")]
    conditions: Vec<String>,
    /// Sort by this column, or in descending order by -COLUMN
    #[arg(long, value_name = "[-]COLUMN", allow_hyphen_values = true)]
    order_by: Vec<String>,
    /// At most this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Skip this many rows
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u64,
    #[command(flatten)]
    options: StatementOptions,
}

pub(super) async fn run(config: Config, arguments: Arguments) -> Result<()> {
    let Arguments { table_name, values, conditions, order_by, limit, offset, options } = arguments;
    let order_by: Vec<_> = order_by.iter().map(|column| sort_key(column)).collect();
    let (cache, consistency) = (answers::connect(config).await?, options.common.consistency());
    let (_, lists) = cache.table_readers(&table_name)?;
    let answer = async |values: Vec<String>| {
        if values.len() != conditions.len() {
            let (wanted, given) = (conditions.len(), values.len());
            return Err(Error::usage(format!("give one value for each --where: {wanted}, not {given}")));
        }
        let conditions = conditions.iter().cloned().zip(values.into_iter().map(answers::nullable));
        let list = List::new(conditions, order_by.clone(), limit, offset)?;
        options.print(lists.read(&list, &consistency, answers::raw).await?)
    };
    answers::for_each(values, !conditions.is_empty(), answer).await?;
    cache.drain().await;
    Ok(())
}

fn sort_key(text: &str) -> (String, Direction) {
    match text.strip_prefix('-') {
        Some(column) => (column.to_owned(), Direction::Desc),
        None => (text.to_owned(), Direction::Asc),
    }
}
