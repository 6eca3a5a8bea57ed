//! The command line: arguments in, text out.

mod answers;
mod check;
mod control;
mod demo;
mod explain;
mod get;
mod init;
mod installation;
mod list;
mod logging;
mod progress;
mod query;
mod serve;
mod setup;
mod status;
mod teardown;
mod top;
mod verify;
mod wants;
mod warm;
mod warnings;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, Draft, Flags, ProxyOptions};
use crate::error::{Error, Kind, Result};

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;
const OUTPUT_CLOSED: &str = "output closed";

/// Keeps Redis in step with Postgres, from logical replication.
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:\n  walcache run --postgres postgres://walcache@db/shop --redis redis://cache --table customers"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
    /// How to write the log, on standard error. WALCACHE_LOG sets its level
    #[arg(long, global = true, env = "WALCACHE_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: logging::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon, setting up what is missing if its role may; with --proxy, a proxy too
    #[command(
        after_help = "Example:\n  walcache run --postgres postgres://walcache@db/shop --redis redis://cache --table customers"
    )]
    Run(ProxyOptions),
    /// Serve Postgres's protocol, and answer reads from the cache
    #[command(after_help = "Example:\n  walcache proxy --proxy 127.0.0.1:6543")]
    Proxy(ProxyOptions),
    /// Start throwaway servers and a sample shop, and show walcache working
    #[command(after_help = "Example:\n  walcache demo --keep")]
    Demo {
        /// Leave everything running until Ctrl-C, and print commands to try
        #[arg(long)]
        keep: bool,
    },
    /// Write a walcache.toml proposed from the database's catalog and statistics
    #[command(after_help = "Example:\n  DATABASE_URL=postgres://app@db/shop walcache init")]
    Init(init::Arguments),
    /// Report each prerequisite as passed, warned or failed, and change nothing
    #[command(after_help = "Example:\n  walcache check --config /etc/walcache/walcache.toml")]
    Check,
    /// Create or update the schema, publication and manifest, or print the SQL
    #[command(after_help = "Example:\n  walcache setup --print --reader app | psql postgres://admin@db/shop")]
    Setup(setup::Arguments),
    /// Remove the slot, publication, schema and keys
    #[command(after_help = "Example:\n  walcache teardown --yes")]
    Teardown(teardown::Arguments),
    /// Show lag, retained WAL and each table's state
    #[command(after_help = "Example:\n  walcache status --json")]
    Status(status::Arguments),
    /// List the statements that readers have met, with their hits, misses and time in Postgres
    #[command(after_help = "Example:\n  walcache top --limit 10")]
    Top(top::Arguments),
    /// Read a row through the library and print it, or null
    #[command(
        after_help = "Examples:\n  walcache get order_lines 7 2\n  walcache get --by email customers someone@example.com"
    )]
    Get(get::Arguments),
    /// Read a list through the library and print it as a JSON array
    #[command(
        after_help = "Example:\n  walcache list orders --where customer_id --order-by=-id --limit 20 42"
    )]
    List(list::Arguments),
    /// Run a SELECT through the library and print its rows as a JSON array
    #[command(after_help = "Example:\n  walcache query 'select count(*) from orders where status = $1' paid")]
    Query(query::Arguments),
    /// Say whether a SELECT is cached, and what outdates its result
    #[command(
        after_help = "Example:\n  walcache explain 'select count(*) from orders where customer_id = 42'"
    )]
    Explain(explain::Arguments),
    /// Load existing rows into Redis, safely beside live writes
    #[command(after_help = "Example:\n  walcache warm customers --rate 5000")]
    Warm(warm::Arguments),
    /// Compare cached rows with Postgres: exit 1 for a difference, 2 if it could not compare
    #[command(after_help = "Example:\n  walcache verify customers --sample 1000")]
    Verify(verify::Arguments),
    /// Have the tables' keys swept
    #[command(after_help = "Example:\n  walcache flush customers orders")]
    Flush(control::Arguments),
    /// Send all reads of the tables to Postgres
    #[command(after_help = "Example:\n  walcache pause customers")]
    Pause(control::Arguments),
    /// Let paused tables be read from Redis again
    #[command(after_help = "Example:\n  walcache resume customers")]
    Resume(control::Arguments),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  walcache completions bash > /etc/bash_completion.d/walcache")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the `walcache` command.
pub fn main() -> ExitCode {
    // clap would count a WALCACHE_ variable as an argument, and complain instead of helping.
    if std::env::args_os().len() <= 1 {
        let _ = write!(std::io::stderr(), "{}", Cli::command().render_help());
        return ExitCode::from(WRONG_USAGE);
    }
    let cli = Cli::parse();
    logging::start(cli.log_format);
    let (is_daemon, is_verify) = (
        matches!(cli.command, Command::Run(_) | Command::Proxy(_)),
        matches!(cli.command, Command::Verify(_)),
    );
    // One thread: the work is a single stream, and handing it between threads would cost more than it saves.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(cli.command.run(cli.flags));
        // A read of standard input, or a name lookup, may never return.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        if is_daemon && cli.log_format == logging::Format::Json {
            tracing::error!("{error}");
        } else if !error.has_code(OUTPUT_CLOSED) {
            let _ = writeln!(std::io::stderr(), "error: {error}");
        }
        let is_usage = is_verify || matches!(error.kind, Kind::Usage | Kind::Table | Kind::Key | Kind::Query);
        ExitCode::from(if is_usage { WRONG_USAGE } else { FAILURE })
    })
}

impl Command {
    async fn run(self, flags: Flags) -> Result<ExitCode> {
        let config = || Config::load(flags.clone());
        match self {
            Self::Run(options) => serve::run(config()?, options).await?,
            Self::Proxy(options) => serve::proxy(&config()?, options).await?,
            Self::Demo { keep } => demo::run(keep).await?,
            Self::Init(arguments) => init::run(Draft::load(flags)?, arguments).await?,
            Self::Check => return check::run(&config()?).await,
            Self::Setup(arguments) => setup::run(&config()?, arguments).await?,
            Self::Teardown(arguments) => teardown::run(&config()?, arguments).await?,
            Self::Status(arguments) => status::run(&config()?, arguments).await?,
            Self::Top(arguments) => top::run(&config()?, arguments).await?,
            Self::Get(arguments) => get::run(config()?, arguments).await?,
            Self::List(arguments) => list::run(config()?, arguments).await?,
            Self::Query(arguments) => query::run(config()?, arguments).await?,
            Self::Explain(arguments) => explain::run(&config()?, arguments).await?,
            Self::Warm(arguments) => warm::run(&config()?, arguments).await?,
            Self::Verify(arguments) => return verify::run(&config()?, arguments).await,
            Self::Flush(arguments) => control::flush(&config()?, arguments).await?,
            Self::Pause(arguments) => control::pause(&config()?, arguments).await?,
            Self::Resume(arguments) => control::resume(&config()?, arguments).await?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "walcache", &mut script);
                say(String::from_utf8_lossy(&script).trim_end())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Completes on SIGTERM or Ctrl-C, which are caught from this call on.
fn interrupted() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Prints a result. Unlike `println!` it does not panic when the reader has gone, as `head` does.
fn say(line: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            Err(Error::from(error).with_code(OUTPUT_CLOSED))
        }
        written => Ok(written?),
    }
}

/// JSON has line breaks only as white space, in a `json` column that was written with them.
fn one_line(json: Option<&[u8]>) -> String {
    json.map_or_else(|| "null".to_owned(), |json| String::from_utf8_lossy(json).replace(['\n', '\r'], " "))
}
