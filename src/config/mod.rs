//! The configuration: flags over the environment over the file.

mod file;
mod flags;
mod proxy;
mod schema_pattern;
mod units;
mod url;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use file::{DEFAULT_FILE, File, Grouping, TableSection};
pub(crate) use flags::Flags;
pub(crate) use proxy::{DEFAULT_PROXY, ProxyOptions, ProxySettings};
use schema_pattern::SchemaPattern;
use url::url;

use crate::error::{Error, Result};
use crate::postgres::connect::Conninfo;
use crate::protocol::manifest::{LaterFields, Options, Settings};
use crate::protocol::name::TableName;
use crate::redis::connect::RedisUrl;

pub(crate) const DEFAULT_NAME: &str = "walcache";
/// Postgres cuts longer names short.
const LONGEST_NAME: usize = 63;

pub(crate) struct Config {
    pub postgres: Conninfo,
    pub redis: RedisUrl,
    listen: String,
    proxy: ProxyOptions,
    pub schema: String,
    pub settings: Settings,
    /// Whether standbys are to keep a copy of the slot.
    pub failover_slot: bool,
    /// Whether the slot outlives the daemon even where nothing limits its WAL.
    pub permanent_slot: bool,
    pub tables: Vec<WantedTable>,
    /// Those named by `--table`.
    pub flagged_tables: Vec<String>,
}

/// What `init` needs. There may be no file and no Redis yet.
pub(crate) struct Draft {
    pub postgres: Conninfo,
    pub path: PathBuf,
    pub name: String,
    /// Those named by `--table`.
    pub tables: Vec<String>,
}

impl Draft {
    pub fn load(flags: Flags) -> Result<Self> {
        let path = flags.config.unwrap_or_else(|| DEFAULT_FILE.into());
        let file = File::load(Some(&*path).filter(|path| path.exists()))?;
        let sources = ((flags.postgres, flags.postgres_file), (file.postgres, file.postgres_file));
        let (postgres, _) = url("postgres", "DATABASE_URL", sources.0, sources.1)?;
        let name = flags.name.or(file.name).unwrap_or_else(|| DEFAULT_NAME.to_owned());
        Ok(Self { postgres: Conninfo::parse(&postgres)?, path, name, tables: flags.table_flags })
    }
}

/// A configured table whose name has not been looked up yet.
#[derive(Clone)]
pub(crate) struct WantedTable {
    pub typed: String,
    pub candidates: Vec<TableName>,
    pub pattern: Option<SchemaPattern>,
    section: TableSection,
    default_ttl: Duration,
}

impl WantedTable {
    /// One of the tables that its pattern stands for.
    pub fn for_table(&self, table: &TableName) -> Self {
        Self { typed: table.sql(), candidates: vec![table.clone()], pattern: None, ..self.clone() }
    }

    fn matches(&self, table: &TableName) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.matches(table))
    }

    pub fn template(&self) -> Option<&str> {
        self.section.key.as_ref().map(|template| template.0.as_str())
    }

    pub fn options(&self, table: TableName) -> Options {
        let section = self.section.clone();
        Options {
            table,
            ttl_ms: section.ttl.map_or(self.default_ttl, |ttl| ttl.0).as_millis() as u64,
            mode: section.mode,
            // Beside `columns` it only records what was left out on purpose.
            exclude: if section.columns.is_some() { Vec::new() } else { section.exclude },
            columns: section.columns,
            key: section.key.map(|template| template.0),
            hash_key: section.hash_key,
            lookups: section.lookups,
            warm: section.warm,
            full_identity: section.full_identity,
            lists: section.lists.into_iter().map(Grouping::into_columns).collect(),
            max_staleness_ms: section.max_staleness.map(|bound| bound.0.as_millis() as u64),
            kept_hidden: Vec::new(),
            removed: false,
            later: LaterFields::default(),
        }
    }
}

impl Config {
    pub fn load(flags: Flags) -> Result<Self> {
        let default_file = Some(PathBuf::from(DEFAULT_FILE)).filter(|path| path.exists());
        let file = File::load(flags.config.or(default_file).as_deref())?;
        let (postgres, postgres_file) = url(
            "postgres",
            "DATABASE_URL",
            (flags.postgres, flags.postgres_file),
            (file.postgres, file.postgres_file),
        )?;
        let (redis, redis_file) =
            url("redis", "REDIS_URL", (flags.redis, flags.redis_file), (file.redis, file.redis_file))?;
        let name = flags.name.or(file.name).unwrap_or_else(|| DEFAULT_NAME.to_owned());
        let default_ttl = file.ttl.map_or(Duration::from_secs(300), |ttl| ttl.0);
        let config = Self {
            postgres: Conninfo::parse(&postgres)?.following(postgres_file),
            redis: RedisUrl::parse(&redis)?.following(redis_file),
            listen: flags.listen.or(file.listen).unwrap_or_else(|| "127.0.0.1:9727".to_owned()),
            proxy: file.proxy,
            schema: file.schema.unwrap_or_else(|| name.clone()),
            settings: Settings {
                prefix: file.prefix.unwrap_or_else(|| name.clone()),
                slot: file.slot.unwrap_or_else(|| name.clone()),
                publication: file.publication.unwrap_or(name),
                max_staleness_ms: file.max_staleness.map_or(30_000, |bound| bound.0.as_millis() as u64),
                max_retained_wal: file.max_retained_wal.map_or(10_000_000_000, |size| size.0),
                max_row_size: file.max_row_size.map_or(8_000_000, |size| size.0),
                wants: file.wants.unwrap_or(true),
                sharded: false,
                later: LaterFields::default(),
            },
            failover_slot: file.failover_slot,
            permanent_slot: file.permanent_slot,
            tables: tables(file.tables.into_iter().collect(), flags.table_flags.clone(), default_ttl)?,
            flagged_tables: flags.table_flags,
        };
        config.check_names()?;
        config.check_bounds()?;
        config.check_columns()?;
        Ok(config)
    }

    pub fn listen(&self) -> Result<SocketAddr> {
        let address = self.listen.to_socket_addrs().ok().and_then(|mut found| found.next());
        address.ok_or_else(|| {
            Error::usage(format!(
                "listen is {:?}, which is not an address: write it like 127.0.0.1:9727",
                self.listen
            ))
        })
    }

    pub fn require_tables(&self) -> Result<()> {
        if self.tables.is_empty() {
            return Err(Error::usage(
                "no table is configured: give --table NAME, or add [tables.NAME] to walcache.toml",
            ));
        }
        Ok(())
    }

    pub fn has_patterns(&self) -> bool {
        self.tables.iter().any(|table| table.pattern.is_some())
    }

    /// The patterns that configure a table. None does if it has a section of its own.
    pub fn patterns_for(&self, table: &TableName) -> impl Iterator<Item = &WantedTable> {
        let has_section = self.tables.iter().any(|wanted| wanted.candidates.contains(table));
        self.tables.iter().filter(move |wanted| !has_section && wanted.matches(table))
    }

    fn check_bounds(&self) -> Result<()> {
        let general = self.settings.max_staleness();
        let is_higher = |table: &&WantedTable| table.section.max_staleness.is_some_and(|own| own.0 > general);
        self.tables.iter().find(is_higher).map_or(Ok(()), |table| {
            Err(Error::usage(format!(
                "the max_staleness of {} is above the general one, {}: lower it, or raise that",
                table.typed,
                humantime::format_duration(general)
            )))
        })
    }

    fn check_columns(&self) -> Result<()> {
        for WantedTable { typed, section, pattern, .. } in &self.tables {
            if pattern.is_some() && section.key.is_some() {
                return Err(Error::usage(format!(
                    "{typed} stands for many tables, whose keys would overlap under one template: take `key` out"
                )));
            }
            if let Some(both) = section.columns.iter().flatten().find(|name| section.exclude.contains(name)) {
                return Err(Error::usage(format!(
                    "{typed} has {both:?} in both `columns` and `exclude`: take it out of one"
                )));
            }
        }
        Ok(())
    }

    fn check_names(&self) -> Result<()> {
        let Settings { prefix, slot, publication, .. } = &self.settings;
        let refuse = |setting: &str, value: &str, rule: &str| {
            Err(Error::usage(format!("the {setting} {value:?} {rule}: change `name`, or set `{setting}`")))
        };
        for (setting, value) in [("schema", &self.schema), ("publication", publication), ("slot", slot)] {
            if !(1..=LONGEST_NAME).contains(&value.len()) || value.contains(char::is_control) {
                return refuse(setting, value, "must be 1 to 63 bytes of printable text");
            }
        }
        if !slot.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
            return refuse("slot", slot, "may hold only lower-case letters, digits and underscores");
        }
        if prefix.is_empty() || prefix.contains(['{', '}']) {
            return refuse("prefix", prefix, "must be text without braces");
        }
        Ok(())
    }
}

/// Tables named by flags keep their sections, so that a flag cannot undo an `exclude`.
fn tables(
    sections: Vec<(String, TableSection)>,
    named: Vec<String>,
    default_ttl: Duration,
) -> Result<Vec<WantedTable>> {
    let wanted = |(typed, section): (String, _)| {
        let candidates = TableName::candidates(&typed)?;
        Ok(WantedTable {
            pattern: SchemaPattern::of(&typed, &candidates),
            candidates,
            typed,
            section,
            default_ttl,
        })
    };
    let in_file: Vec<_> = sections.into_iter().map(wanted).collect::<Result<_>>()?;
    if named.is_empty() {
        return Ok(in_file);
    }
    let from_flag = |typed: String| {
        let mut table = wanted((typed, TableSection::default()))?;
        let same = |name: &TableName| in_file.iter().find(|other| other.candidates.contains(name));
        let matching = |name: &TableName| in_file.iter().find(|other| other.matches(name));
        let names = || table.candidates.iter();
        if let Some(other) = names().find_map(same).or_else(|| names().find_map(matching)) {
            table.section = other.section.clone();
        }
        Ok(table)
    };
    let mut flagged: Vec<_> = named.into_iter().map(from_flag).collect::<Result<_>>()?;
    let is_covered = |table: &WantedTable| {
        table.candidates.iter().any(|name| {
            flagged.iter().any(|flag| flag.matches(name))
                && flagged.iter().all(|flag| !flag.candidates.contains(name))
        })
    };
    let covered: Vec<_> = in_file.into_iter().filter(is_covered).collect();
    flagged.extend(covered);
    Ok(flagged)
}
