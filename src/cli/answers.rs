//! What `get`, `list` and `query` share: where their values come from, and how an answer is printed.

use std::io::Write;

use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, stdin};

use super::{one_line, say};
use crate::config::Config;
use crate::error::{Error, Kind, Result};
use crate::protocol::key::MOST_KEY_BYTES;
use crate::reader::{Cache, Consistency, Outcome, Token};

/// Leaves room for the tabs and the line's end, so that a key is refused by its own rule.
const LONGEST_LINE: u64 = 2 * MOST_KEY_BYTES as u64;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Put `cache` or `postgres` and a tab before each answer
    #[arg(long)]
    show_source: bool,
    /// Reflect the commits that this token, from `SELECT walcache.token()`, stands for
    #[arg(long, value_name = "TOKEN")]
    after: Option<Token>,
    /// Reflect every commit that finished before the read began
    #[arg(long)]
    exact: bool,
}

/// For lists and queries.
#[derive(clap::Args)]
pub(super) struct StatementOptions {
    #[command(flatten)]
    pub common: Options,
    /// Say on standard error why each read was a hit or not
    #[arg(long)]
    why: bool,
}

impl StatementOptions {
    pub fn print(&self, (json, outcome): (serde_json::Result<Box<RawValue>>, Outcome)) -> Result<()> {
        if self.why {
            writeln!(std::io::stderr(), "{outcome}")?;
        }
        self.common.print(outcome.is_hit(), Some(json))
    }
}

impl Options {
    pub fn consistency(&self) -> Consistency {
        Consistency { token: self.after.clone(), is_exact: self.exact }
    }

    pub fn print(&self, is_hit: bool, json: Option<serde_json::Result<Box<RawValue>>>) -> Result<()> {
        let source = match (self.show_source, is_hit) {
            (false, _) => "",
            (true, true) => "cache\t",
            (true, false) => "postgres\t",
        };
        let json =
            json.transpose().map_err(|error| Error::postgres(format!("Postgres gave bad JSON: {error}")))?;
        say(format_args!("{source}{}", one_line(json.as_ref().map(|json| json.get().as_bytes()))))
    }
}

pub(super) async fn connect(config: Config) -> Result<Cache> {
    Cache::builder().name(config.schema).open(config.postgres, config.redis).await
}

/// Checks that the bytes are JSON, and keeps them as they are.
pub(super) fn raw(json: &[u8]) -> serde_json::Result<Box<RawValue>> {
    serde_json::from_slice(json)
}

/// `\N` stands for null, as in `COPY`.
pub(super) fn nullable(value: String) -> Option<String> {
    Some(value).filter(|value| value != r"\N")
}

/// Answers `values`, or if they are `-`, the values on each line of standard input as it comes.
/// An empty line is one empty value, unless the question takes none.
pub(super) async fn for_each(
    values: Vec<String>,
    takes_values: bool,
    answer: impl AsyncFn(Vec<String>) -> Result<()>,
) -> Result<()> {
    if values != ["-"] {
        return answer(values).await;
    }
    let mut input = BufReader::new(stdin());
    loop {
        let mut line = Vec::new();
        let length = (&mut input).take(LONGEST_LINE).read_until(b'\n', &mut line).await?;
        if length == 0 {
            return Ok(());
        } else if length as u64 == LONGEST_LINE {
            let message =
                format!("a line of input is too long: its values may have {MOST_KEY_BYTES} bytes together");
            return Err(Error::new(Kind::Key, message));
        }
        let line = str::from_utf8(&line)
            .map_err(|_| Error::new(Kind::Local, "a line of input is not valid UTF-8"))?;
        let line = line.trim_start_matches('\u{feff}').lines().next().unwrap_or_default();
        let values = line.split('\t').filter(|_| takes_values || !line.is_empty());
        answer(values.map(str::to_owned).collect()).await?;
    }
}
