//! `walcache get`

use super::answers::{self, Options};
use crate::config::Config;
use crate::error::Result;
use crate::reader::Request;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The table to read
    #[arg(value_name = "TABLE")]
    table_name: String,
    /// The key's parts, or - to answer each line of standard input, with tabs between its parts
    #[arg(value_name = "PART", required = true, allow_negative_numbers = true)]
    parts: Vec<String>,
    #[command(flatten)]
    options: Options,
    /// Read by a unique column or index, not by the primary key
    #[arg(long, value_name = "LOOKUP")]
    by: Option<String>,
}

pub(super) async fn run(config: Config, arguments: Arguments) -> Result<()> {
    let Arguments { table_name, parts, options, by } = arguments;
    let cache = answers::connect(config).await?;
    let (rows, _) = cache.table_readers(&table_name)?;
    let answer = async |key| {
        let token = cache.token_for(&options.consistency()).await;
        let request = Request { lookup: by.as_deref(), token: token.as_ref() };
        let answers = rows.read(request, &[key], answers::raw).await?;
        answers.into_iter().try_for_each(|answer| options.print(answer.is_hit(), answer.value))
    };
    answers::for_each(parts, true, answer).await
}
