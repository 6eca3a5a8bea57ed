//! The manifest: the configuration and each table's shape, kept in Postgres so that every daemon and
//! reader works from the same one. It holds names and numbers, never SQL.
//!
//! These types are a stored format. A field may be added with a default. If older versions must not ignore
//! it, its name goes into `requires` too. Any other change needs a new [`FORMAT`].

mod form;
mod later;
#[cfg(test)]
pub(crate) mod sample;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

pub(crate) use form::Form;
pub(crate) use later::LaterFields;

use crate::protocol::key::Pattern;
use crate::protocol::lsn::Lsn;
use crate::protocol::name::TableName;

pub(crate) const FORMAT: i32 = 1;
/// In a definition's `requires`: rows in Redis lack the columns of their primary key.
pub(crate) const KEYLESS_ROWS: &str = "keyless_rows";

#[derive(Debug, Deserialize)]
pub(crate) struct Manifest {
    pub settings: Settings,
    /// Goes into the digests of values. `None` in a schema that lacks the functions for statements.
    pub salt: Option<String>,
    /// By the table's spelling in keys.
    pub tables: BTreeMap<String, Entry>,
    /// The patterns of removed tables and replaced templates, until their keys are swept.
    pub retired: Vec<Pattern>,
}

impl Manifest {
    /// Versions only rise, so this one has been restored from before `other`, and may show what that hides.
    pub fn is_older_than(&self, other: &Self) -> bool {
        self.tables
            .iter()
            .any(|(label, entry)| other.tables.get(label).is_some_and(|later| entry.version < later.version))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub prefix: String,
    pub slot: String,
    pub publication: String,
    pub max_staleness_ms: u64,
    pub max_retained_wal: u64,
    pub max_row_size: u64,
    /// Whether the leader fills what readers publish.
    #[serde(default = "yes")]
    pub wants: bool,
    /// Keys carry bucket tags although Redis does not call itself a Cluster. The daemon finds this out.
    #[serde(default)]
    pub sharded: bool,
    #[serde(flatten)]
    pub later: LaterFields,
}

fn yes() -> bool {
    true
}

impl Settings {
    pub fn max_staleness(&self) -> Duration {
        Duration::from_millis(self.max_staleness_ms)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Entry {
    /// Raised whenever the table's cached rows can no longer be trusted.
    pub version: i64,
    /// Why the version was last raised.
    pub cause: String,
    pub paused: bool,
    /// Changes with anything about the entry or the settings, which is how a reader learns of it.
    pub revision: String,
    pub definition: Definition,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub options: Options,
    /// The last shape in which the table could be served.
    pub shape: Shape,
    /// Why it cannot be served now, with the fix.
    pub problem: Option<String>,
    /// Changes whenever the table's place in the publication does. `None` while it has none.
    pub published: Option<String>,
    /// Transactions up to this one were open when the table was published or the slot jumped, and may not
    /// be streamed whole.
    pub horizon: u64,
    /// What a query gives then depends on who asks, so none is cached.
    #[serde(default)]
    pub row_security: bool,
    /// Of each column. A new one changes no row, but it reorders lists, and so must change the revision.
    #[serde(default)]
    pub collations: Vec<u32>,
    /// `shape` is from before `options`, and may hide a column that they no longer exclude.
    #[serde(default)]
    pub hides_too_much: bool,
    /// What a daemon or reader must understand, or else leave the table alone.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
    #[serde(flatten)]
    pub later: LaterFields,
}

fn null_as_empty<'de, D: Deserializer<'de>>(names: D) -> Result<Vec<String>, D::Error> {
    Option::deserialize(names).map(Option::unwrap_or_default)
}

impl Definition {
    /// The names in `requires` that this version does not know, as a message shows them.
    pub fn unknown_requirements(&self) -> Option<String> {
        let unknown: Vec<_> = self.requires.iter().filter(|name| *name != KEYLESS_ROWS).collect();
        (!unknown.is_empty()).then(|| format!("{unknown:?}"))
    }

    pub fn has_keyless_rows(&self) -> bool {
        self.requires.iter().any(|name| name == KEYLESS_ROWS)
    }

    /// The columns that a row has in Redis.
    pub fn stored_columns(&self) -> impl Iterator<Item = &Column> {
        let left_out = if self.has_keyless_rows() { &self.shape.primary_key[..] } else { &[] };
        self.shape.columns.iter().filter(|column| column.cached && !left_out.contains(&column.name))
    }
}

/// A table's configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Options {
    pub table: TableName,
    pub ttl_ms: u64,
    pub mode: Mode,
    pub exclude: Vec<String>,
    pub columns: Option<Vec<String>>,
    pub key: Option<String>,
    pub hash_key: bool,
    pub lookups: Vec<String>,
    pub warm: bool,
    /// If the table has no primary key, walcache may give it `REPLICA IDENTITY FULL`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub full_identity: bool,
    /// Columns that are tracked from the start. Under the name `lists`, readers of 0.2 would expect group stamps.
    #[serde(default, rename = "tracked")]
    pub lists: Vec<Vec<String>>,
    /// The table's own bound, below the general one.
    #[serde(default)]
    pub max_staleness_ms: Option<u64>,
    /// What a daemon's configuration would have shown, and only `setup` may. For people to read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_hidden: Vec<String>,
    /// The table has left the configuration. Its entry stays, unserved, to keep its columns from readers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
    #[serde(flatten)]
    pub later: LaterFields,
}

impl Options {
    pub fn hides_columns(&self) -> bool {
        self.columns.is_some() || !self.exclude.is_empty()
    }

    /// Takes over the `lists` that 0.2 stored.
    pub fn migrated(mut self) -> Self {
        self.lists = self.later.take_groupings().unwrap_or(self.lists);
        self
    }

    /// Up to a tenth less than `ttl`, so that rows loaded together do not expire together.
    pub fn jittered_ttl_ms(&self) -> u64 {
        self.ttl_ms - fastrand::u64(..=self.ttl_ms / 10)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Mode {
    #[default]
    WriteThrough,
    UpdateIfCached,
    Invalidate,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub oid: u32,
    pub columns: Vec<Column>,
    /// Empty if it has none. Then statements on it are cached, but no row is.
    pub primary_key: Vec<String>,
    pub pattern: Pattern,
    /// A digest of everything else in the catalog that the cached rows depend on.
    pub fingerprint: String,
    /// The table itself and its partitions, by OID.
    pub members: BTreeMap<u32, Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    pub number: i16,
    pub type_oid: u32,
    pub form: Form,
    pub generated: bool,
    pub cached: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// Changes when the relation is truncated, rewritten, attached again or given another identity.
    pub stamp: String,
    /// Nobody was watching the stamp before this position.
    pub watched_since: Lsn,
}
