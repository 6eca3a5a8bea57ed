//! `walcache status`

use std::io::{IsTerminal, stdout};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use comfy_table::presets::NOTHING;
use futures_util::future::try_join_all;
use serde::Serialize;

use super::installation::Installation;
use super::say;
use super::wants::Wants;
use super::warnings::Warnings;
use crate::admin::slot::Slot;
use crate::admin::store::json;
use crate::admin::waiting::WaitingTable;
use crate::config::Config;
use crate::daemon::observe::condition::{Condition, Facts};
use crate::error::{Error, Kind, Result};
use crate::protocol::cached_table::CachedTable;
use crate::protocol::key::{InternalKeys, TaggedKey};
use crate::protocol::manifest::Mode;
use crate::redis::connect::Redis;
use crate::redis::state::State;

const REDRAW_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Print one line of JSON, whose fields are stable
    #[arg(long)]
    json: bool,
    /// Show it again every second
    #[arg(long)]
    watch: bool,
}

/// The JSON's field names and words are a promise.
#[derive(Serialize)]
struct Status {
    /// A daemon holds the slot.
    running: bool,
    slot: String,
    slot_exists: bool,
    slot_temporary: bool,
    lag_bytes: Option<u64>,
    retained_wal_bytes: Option<u64>,
    max_retained_wal_bytes: u64,
    max_staleness_seconds: f64,
    /// `None` if Redis does not answer.
    wants: Option<Wants>,
    tables: Vec<TableStatus>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct TableStatus {
    name: String,
    /// `serving`, `paused`, `suspended` or `stale`.
    state: &'static str,
    reason: Option<String>,
    mode: Mode,
    ttl_seconds: f64,
    version: i64,
    /// The most by which a hit can be behind now.
    staleness_seconds: Option<f64>,
    /// Which of `rows`, `lists` and `queries` can hit now.
    serves: Vec<&'static str>,
    groupings: Vec<Vec<String>>,
}

/// What a table's fresh keys say, taken together.
#[derive(Clone, Copy)]
struct Freshness {
    /// The age of the oldest.
    staleness: Duration,
    have_stamps: bool,
}

pub(super) async fn run(config: &Config, arguments: Arguments) -> Result<()> {
    if !arguments.watch {
        return show(config, arguments.json, "").await;
    }
    let clear = if stdout().is_terminal() && !arguments.json { CLEAR_SCREEN } else { "" };
    loop {
        match show(config, arguments.json, clear).await {
            Err(error) if error.kind == Kind::Local => return Err(error),
            Err(error) => tracing::error!("{error}"),
            Ok(()) => {}
        }
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
}

/// Fails if Redis does, but only after showing what Postgres knows: the retained WAL matters most just then.
async fn show(config: &Config, as_json: bool, before: &str) -> Result<()> {
    let installation = Installation::open(config).await?;
    let cached_tables = installation.cached_tables(&[])?;
    let cached = Cached::read(&installation, &cached_tables).await;
    let mut status = Status::read(&installation, &cached_tables, cached.as_ref()).await?;
    status.add(Warnings::read(&installation).await?);
    say(format_args!("{before}{}", if as_json { json(&status) } else { status.text() }))?;
    cached.map(drop)
}

/// What Redis knows.
struct Cached {
    states: Vec<State>,
    /// For each table.
    freshness: Vec<Option<Freshness>>,
    wants: Wants,
}

impl Cached {
    async fn read(installation: &Installation<'_>, cached_tables: &[Arc<CachedTable>]) -> Result<Self> {
        let redis = installation.redis().await?;
        let states = State::read(&redis, &InternalKeys::new(&installation.manifest.settings.prefix)).await?;
        let wants = Wants::try_channel(installation.config, &installation.manifest.settings, &redis).await;
        let mut cached = Self { states, freshness: Vec::new(), wants };
        for cached_table in cached_tables {
            cached.freshness.push(freshness(&redis, cached_table).await?);
        }
        Ok(cached)
    }
}

impl Status {
    async fn read(
        installation: &Installation<'_>,
        cached_tables: &[Arc<CachedTable>],
        cached: Result<&Cached, &Error>,
    ) -> Result<Self> {
        let settings = &installation.manifest.settings;
        let slot = Slot::read(&installation.session, &settings.slot).await?;
        let position = installation.store().position().await?;
        let states = cached.map(|cached| &cached.states[..]);
        let applied = states
            .unwrap_or_default()
            .iter()
            .map(|state| Some(state.checkpoint.as_ref()?.applied))
            .min()
            .flatten();
        let running = slot.as_ref().is_some_and(|slot| slot.holder.is_some());
        let freshness = |number: usize| cached.ok().and_then(|cached| cached.freshness[number]);
        let tables = cached_tables
            .iter()
            .enumerate()
            .map(|(number, cached_table)| TableStatus::new(cached_table, states, freshness(number), running));
        Ok(Self {
            running,
            slot: settings.slot.clone(),
            slot_exists: slot.is_some(),
            slot_temporary: slot.as_ref().is_some_and(|slot| slot.temporary),
            lag_bytes: applied.map(|applied| position.0.saturating_sub(applied.0)),
            retained_wal_bytes: slot.map(|slot| slot.retained_bytes),
            max_retained_wal_bytes: settings.max_retained_wal,
            max_staleness_seconds: settings.max_staleness().as_secs_f64(),
            wants: cached.ok().map(|cached| cached.wants.clone()),
            tables: tables.collect(),
            warnings: Vec::new(),
        })
    }

    fn add(&mut self, warnings: Warnings) {
        for table in &mut self.tables {
            if let (Some(reason), Some(blocker)) = (&mut table.reason, warnings.blockers.get(&table.name)) {
                *reason += &format!(" Meanwhile {blocker}");
            }
        }
        self.tables.extend(warnings.waiting.into_iter().map(TableStatus::waiting));
        self.warnings = warnings.texts;
    }

    fn text(&self) -> String {
        let size = |bytes: Option<u64>| {
            bytes.map_or_else(|| "unknown".to_owned(), |bytes| ByteSize(bytes).display().si().to_string())
        };
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING).set_header([
            "TABLE",
            "STATE",
            "STALENESS",
            "MODE",
            "TTL",
            "SERVES",
            "REASON",
        ]);
        for status in &self.tables {
            table.add_row([
                status.name.clone(),
                status.state.to_owned(),
                status.staleness_seconds.map_or_else(|| "-".to_owned(), |seconds| format!("{seconds:.1}s")),
                json(&status.mode).trim_matches('"').to_owned(),
                humantime::format_duration(Duration::from_millis((status.ttl_seconds * 1000.0) as u64))
                    .to_string(),
                status.served(),
                status.reason.clone().unwrap_or_default(),
            ]);
        }
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        let retained = match self.retained_wal_bytes {
            None => "none, as there is no slot".to_owned(),
            bytes => format!("{} of {}", size(bytes), size(Some(self.max_retained_wal_bytes))),
        };
        let retained =
            if self.slot_temporary { format!("{retained}, in a temporary slot") } else { retained };
        let warnings: String = self.warnings.iter().map(|text| format!("Warning:       {text}\n")).collect();
        format!(
            "Daemon:        {}\nLag:           {}\nRetained WAL:  {retained}\nWants:         {}\n{warnings}\n{}",
            if self.running { "running" } else { "not running, or not streaming" },
            size(self.lag_bytes),
            self.wants.as_ref().map_or_else(|| "unknown".to_owned(), Wants::to_string),
            table.trim_fmt()
        )
    }
}

impl TableStatus {
    fn waiting(WaitingTable { options, reason }: WaitingTable) -> Self {
        Self {
            name: options.table.to_string(),
            state: Condition::Suspended.word(),
            reason: Some(reason),
            mode: options.mode,
            ttl_seconds: options.ttl_ms as f64 / 1000.0,
            version: 0,
            staleness_seconds: None,
            serves: Vec::new(),
            groupings: options.lists,
        }
    }

    fn new(
        cached_table: &CachedTable,
        states: Result<&[State], &Error>,
        freshness: Option<Freshness>,
        running: bool,
    ) -> Self {
        let (entry, options) = (&cached_table.entry, &cached_table.entry.definition.options);
        let record = State::agreed(states.unwrap_or_default(), &cached_table.label)
            .filter(|record| record.version == entry.version);
        let facts = Facts {
            is_unservable: entry.definition.problem.is_some(),
            is_paused: entry.paused,
            is_suspended: running
                && states.is_ok()
                && record.as_ref().is_none_or(|record| record.suspended.is_some()),
        };
        let condition = facts.condition(freshness.is_some());
        let have_stamps = freshness.is_some_and(|freshness| freshness.have_stamps);
        let has_key = !entry.definition.shape.primary_key.is_empty();
        let kinds = [
            ("rows", freshness.is_some() && has_key),
            ("lists", have_stamps && has_key && !entry.definition.row_security),
            ("queries", have_stamps && !entry.definition.row_security),
        ];
        let reason = match condition {
            Condition::Serving => {
                (!running).then(|| "no daemon is running, so only until max_staleness".to_owned())
            }
            Condition::Paused => Some("until `walcache resume`".to_owned()),
            Condition::Suspended => entry.definition.problem.clone().or_else(|| {
                let cause = record.and_then(|record| record.suspended).unwrap_or_else(|| entry.cause.clone());
                Some(format!("{cause}: waiting for the sweep, the stream or an open transaction"))
            }),
            Condition::Stale if states.is_err() => Some("Redis does not answer".to_owned()),
            Condition::Stale if !running => Some("no daemon is running".to_owned()),
            Condition::Stale => Some("the daemon is behind, or is applying a large transaction".to_owned()),
        };
        Self {
            name: cached_table.label.clone(),
            state: condition.word(),
            reason,
            mode: options.mode,
            ttl_seconds: options.ttl_ms as f64 / 1000.0,
            version: entry.version,
            staleness_seconds: freshness.map(|freshness| freshness.staleness.as_secs_f64()),
            serves: kinds.into_iter().filter_map(|(kind, can_hit)| can_hit.then_some(kind)).collect(),
            groupings: options.lists.clone(),
        }
    }

    fn served(&self) -> String {
        let groupings: Vec<_> = self.groupings.iter().map(|columns| columns.join(" + ")).collect();
        let describe = |&kind: &&str| match kind {
            "lists" if !groupings.is_empty() => format!("lists ({})", groupings.join("; ")),
            _ => kind.to_owned(),
        };
        let kinds: Vec<_> = self.serves.iter().map(describe).collect();
        if kinds.is_empty() { "-".to_owned() } else { kinds.join(", ") }
    }
}

/// `None` unless the table has all its fresh keys.
async fn freshness(redis: &Redis, cached_table: &CachedTable) -> Result<Option<Freshness>> {
    let each =
        try_join_all(TaggedKey::everywhere(&cached_table.fresh_key, redis.has_tags()).into_iter().map(
            |fresh| async move {
                let mut read = redis::pipe();
                read.cmd("GET").arg(fresh.key.as_slice()).cmd("PTTL").arg(fresh.key.as_slice());
                let (value, millis): (Option<Vec<u8>>, i64) =
                    redis.node(fresh.bucket).pipeline(&read).await?;
                let value = value.as_ref().and_then(|value| cached_table.parse_fresh(value));
                Result::<_>::Ok(value.zip(u64::try_from(millis).ok()).map(|(value, left)| Freshness {
                    staleness: cached_table.max_staleness().saturating_sub(Duration::from_millis(left)),
                    have_stamps: cached_table.stamps(&value).is_some(),
                }))
            },
        ));
    let all: Option<Vec<_>> = each.await?.into_iter().collect();
    Ok(all.into_iter().flatten().reduce(|one, other| Freshness {
        staleness: one.staleness.max(other.staleness),
        have_stamps: one.have_stamps && other.have_stamps,
    }))
}
