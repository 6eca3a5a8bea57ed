//! The flags that every command takes.

use std::path::PathBuf;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Configuration")]
pub(crate) struct Flags {
    /// The configuration file [default: walcache.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE", env = "WALCACHE_CONFIG")]
    pub(super) config: Option<PathBuf>,
    /// Postgres's URL [env: WALCACHE_POSTGRES, or as a last resort DATABASE_URL]
    #[arg(long, global = true, value_name = "URL")]
    pub(super) postgres: Option<String>,
    /// A file that holds Postgres's URL [env: WALCACHE_POSTGRES_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) postgres_file: Option<PathBuf>,
    /// Redis's URL [env: WALCACHE_REDIS, or as a last resort REDIS_URL]
    #[arg(long, global = true, value_name = "URL")]
    pub(super) redis: Option<String>,
    /// A file that holds Redis's URL [env: WALCACHE_REDIS_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) redis_file: Option<PathBuf>,
    /// The default for the key prefix, slot, publication and schema [default: walcache]
    #[arg(long, global = true, env = "WALCACHE_NAME")]
    pub(super) name: Option<String>,
    /// A table to cache, in place of the file's list; may be repeated
    #[arg(long = "table", global = true, value_name = "TABLE")]
    pub(super) table_flags: Vec<String>,
    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9727]
    #[arg(long, global = true, value_name = "ADDRESS", env = "WALCACHE_LISTEN")]
    pub(super) listen: Option<String>,
}
