//! `walcache query`

use super::answers::{self, StatementOptions};
use crate::config::Config;
use crate::error::Result;
use crate::reader::Parameters;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// One SELECT, with $1, $2 and so on for its parameters
    #[arg(value_name = "SQL")]
    sql: String,
    /// The parameters, \N for null, or - to answer each line of standard input, with tabs between its parameters
    #[arg(value_name = "PARAMETER", allow_negative_numbers = true)]
    parameters: Vec<String>,
    #[command(flatten)]
    options: StatementOptions,
}

pub(super) async fn run(config: Config, arguments: Arguments) -> Result<()> {
    let Arguments { sql, parameters, options } = arguments;
    let (cache, consistency) = (answers::connect(config).await?, options.common.consistency());
    let answer = async |values: Vec<String>| {
        let parameters = Parameters::new(values.into_iter().map(answers::nullable).collect::<Vec<_>>())?;
        options.print(cache.query_reader().read(&sql, &parameters, &consistency, answers::raw).await?)
    };
    answers::for_each(parameters, sql.contains("$1"), answer).await?;
    cache.drain().await;
    Ok(())
}
