//! Writes a proposal as TOML, with each reason in a comment.

use bytesize::ByteSize;

use super::proposal::{Proposal, Proposed};
use crate::protocol::manifest::Mode;
use crate::protocol::name::TableName;

const OPENING: &str = "\
# Proposed by `walcache init`. Look it over, above all for secrets that it did not recognise.
# The URLs stay out of this file: set DATABASE_URL and REDIS_URL, or WALCACHE_POSTGRES and WALCACHE_REDIS.
";

/// `name` is the installation's, if it is not the default.
pub(crate) fn render(proposal: &Proposal, name: Option<&str>) -> String {
    let memory = proposal.tables.iter().fold(0, |sum: u64, table| sum.saturating_add(table.memory));
    let mut text = OPENING.to_owned();
    text += &comment(&match memory {
        0 => "Postgres has counted no rows yet, so there is no estimate of Redis's memory.".to_owned(),
        _ => format!(
            "With every row cached, Redis would need about {}. It holds only those used within `ttl`.",
            ByteSize(memory).display().si()
        ),
    });
    if proposal.needs_administrator {
        text += &comment(
            "This role does not own the tables: have an administrator run what `walcache setup --print` gives.",
        );
    }
    text.extend(name.map(|name| format!("\nname = {}\n", string(name))));
    text.extend(proposal.tables.iter().map(section));
    if !proposal.left_out.is_empty() {
        text += "\n# Left out:\n";
        text.extend(proposal.left_out.iter().map(|reason| comment(&format!("- {reason}"))));
    }
    text
}

fn section(proposed: &Proposed) -> String {
    let options = &proposed.options;
    let mut text = format!("\n[tables.{}]\n", key(&typed(&options.table)));
    if proposed.rows > 0 {
        let size = ByteSize(proposed.memory).display().si();
        text += &comment(&format!("About {} rows, or {size} in Redis.", proposed.rows));
    }
    let mut set = |setting: &str, value: String, reason: &str| {
        if value != "[]" {
            text += &format!("{}{setting} = {value}\n", comment(reason));
        }
    };
    let mode = match options.mode {
        Mode::WriteThrough => "write-through",
        Mode::UpdateIfCached => "update-if-cached",
        Mode::Invalidate => "invalidate",
    };
    let strings = |names: &[String]| list(names.iter().map(|name| string(name)));
    let groupings = options.lists.iter().map(|columns| match &columns[..] {
        [only] => string(only),
        several => strings(several),
    });
    set("mode", string(mode), &proposed.reason_for_mode);
    set("lookups", strings(&options.lookups), "Its unique indexes.");
    set("lists", list(groupings), "Its indexed foreign keys.");
    set("exclude", strings(&proposed.secrets), "These look like secrets.");
    set(
        "columns",
        strings(options.columns.as_deref().unwrap_or_default()),
        "It seems to hold credentials, so a new column stays out until it is listed here.",
    );
    if options.full_identity {
        set(
            "full_identity",
            "true".into(),
            "A join table with no primary key: walcache gives it REPLICA IDENTITY FULL.",
        );
    }
    if options.hash_key {
        set("hash_key", "true".into(), "The primary key looks like a secret, so keys carry its SHA-256.");
    }
    text
}

/// The table as a user would type it.
fn typed(table: &TableName) -> String {
    let is_plain = |name: &str| !name.contains(['.', '"']) && name.trim() == name;
    if !is_plain(&table.schema) || !is_plain(&table.name) {
        table.sql()
    } else if table.schema == "public" {
        table.name.clone()
    } else {
        format!("{}.{}", table.schema, table.name)
    }
}

fn key(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        text.to_owned()
    } else {
        string(text)
    }
}

/// TOML spells a string as JSON does, except that it escapes DEL too.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}

/// A line break in a table's name must not end the comment.
fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(char::is_control, " "))
}
