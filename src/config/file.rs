//! `walcache.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::proxy::ProxyOptions;
use super::units::{Size, Span};
use crate::error::{Error, Result};
use crate::protocol::key::template::Template;
use crate::protocol::manifest::Mode;
use crate::protocol::name::suggestion;

pub(super) const DEFAULT_FILE: &str = "walcache.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub postgres: Option<String>,
    pub postgres_file: Option<PathBuf>,
    pub redis: Option<String>,
    pub redis_file: Option<PathBuf>,
    pub name: Option<String>,
    pub prefix: Option<String>,
    pub slot: Option<String>,
    pub failover_slot: bool,
    pub permanent_slot: bool,
    pub publication: Option<String>,
    pub schema: Option<String>,
    pub listen: Option<String>,
    pub ttl: Option<Span>,
    pub max_staleness: Option<Span>,
    pub max_retained_wal: Option<Size<1_000_000>>,
    pub max_row_size: Option<Size<100>>,
    pub wants: Option<bool>,
    pub proxy: ProxyOptions,
    pub tables: BTreeMap<String, TableSection>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section such as [tables.customers]")]
pub(super) struct TableSection {
    pub ttl: Option<Span>,
    pub mode: Mode,
    pub exclude: Vec<String>,
    pub columns: Option<Vec<String>>,
    pub key: Option<KeyTemplate>,
    pub hash_key: bool,
    pub lookups: Vec<String>,
    pub warm: bool,
    pub full_identity: bool,
    pub lists: Vec<Grouping>,
    pub max_staleness: Option<Span>,
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "each item must be a column or a list of columns, as in lists = [\"customer_id\", [\"shop_id\", \"status\"]]"
)]
pub(super) enum Grouping {
    Column(String),
    Columns(Vec<String>),
}

impl Grouping {
    pub fn into_columns(self) -> Vec<String> {
        match self {
            Self::Column(column) => vec![column],
            Self::Columns(columns) => columns,
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct KeyTemplate(pub String);

impl TryFrom<String> for KeyTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match Template::parse(&text) {
            Ok(_) => Ok(Self(text)),
            Err(cause) => Err(format!(
                "the key template {text:?} is malformed: {cause}; write it like \"invoice:{{id}}\""
            )),
        }
    }
}

impl File {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        Self::parse(&read(path)?).map_err(|cause| Error::usage(format!("{}, {cause}", path.display())))
    }

    /// The error gives the line's number but not its text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error: toml::de::Error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            let number = before.matches('\n').count();
            let line = text.lines().nth(number).unwrap_or_default();
            format!("line {}: {}", number + 1, explain(error.message(), line))
        })
    }
}

pub(super) fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        Error::usage(format!("cannot read {}: {error}; it must be a file of UTF-8 text", path.display()))
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn explain(message: &str, line: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (unknown, known) = (quoted.next().unwrap_or_default(), quoted.collect::<Vec<_>>());
    let nearest = suggestion(unknown, &known);
    if message.starts_with("unknown variant") {
        format!("unknown mode {unknown:?}{nearest}: use one of {}", known.join(", "))
    } else if message.starts_with("unknown field") {
        let fix = if known.contains(&"tables") {
            "a table's settings go below its [tables.NAME], and the general ones are"
        } else if known.contains(&"allow_stale") {
            "general settings go above [proxy], and the proxy's are"
        } else if line.trim_start().starts_with('[') {
            "a name with a schema needs quotes, as in [tables.\"billing.invoices\"], and a table's settings are"
        } else {
            "general settings go above the first [tables.NAME], and a table's are"
        };
        format!("unknown setting {unknown:?}{nearest}: {fix} {}", known.join(", "))
    } else if let Some((_, expected)) =
        message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid"))
    {
        // serde's own words quote the value.
        match expected {
            "a map" => "write a section for each table, as in [tables.customers]".to_owned(),
            "a sequence" => "expected a list, as in [\"email\"]".to_owned(),
            "a boolean" => "expected true or false, without quotes".to_owned(),
            other => format!("expected {other}"),
        }
    } else if line.contains(['“', '”', '‘', '’']) {
        format!("{message}; the line has curly quotes, where TOML needs straight ones")
    } else if line.contains('\u{a0}') {
        format!("{message}; the line has a no-break space, where TOML needs a plain one")
    } else {
        message.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        File::parse(text).err().unwrap()
    }

    #[test]
    fn an_error_gives_its_line_and_the_nearest_setting() {
        assert!(
            error("\r\n[tables.t]\r\nexlude = []")
                .starts_with("line 3: unknown setting \"exlude\" (did you mean \"exclude\"?)")
        );
        assert!(error("[tables.t]\nmode = 'write_through'").contains("did you mean \"write-through\""));
        assert!(error("[tables.billing.invoices]").contains("needs quotes"));
        assert!(error("[tables.t]\nkey = 'a:{id'").starts_with("line 2: the key template"));
    }

    #[test]
    fn a_wrong_value_is_shown_a_right_one() {
        for (text, shown) in [
            ("wants = 'no'", "line 1: expected true or false"),
            ("[tables.t]\nlists = 'a'", "line 2: expected a list"),
            ("[tables.t]\nlists = [['a', 1]]", "line 2: each item must be a column or a list"),
            ("[tables.t]\nlists = [{ column = 'a' }]", "line 2: each item must be"),
            ("[tables.t]\nmax_staleness = '500ms'", "line 2: the duration \"500ms\" is out of range"),
            ("[tables.t]\nwants = false", "general settings go above"),
            ("lists = ['a']", "below its [tables.NAME]"),
        ] {
            assert!(error(text).contains(shown), "{text}: {}", error(text));
        }
    }

    #[test]
    fn an_error_does_not_quote_a_password() {
        for text in [
            "postgres = postgres://u:hunter2@db",
            "postgres = \"postgres://u:hunter2@db",
            "postgress = 'u:hunter2'",
        ] {
            assert!(!error(text).contains("hunter2"), "{text}");
        }
    }
}
