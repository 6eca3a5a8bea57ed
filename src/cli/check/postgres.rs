//! What `check` asks of Postgres.

use bytesize::ByteSize;
use tokio_postgres::types::Type;

use super::Verdict::{Failed, Passed, Warned};
use super::{HOSTED, Report};
use crate::admin::preflight::Preflight;
use crate::admin::publication;
use crate::admin::slot::Slot;
use crate::admin::{self, prerequisites};
use crate::config::Config;
use crate::daemon::stream::replication;
use crate::fault::Result;
use crate::name::quote;
use crate::postgres::catalog::Table;
use crate::postgres::session::{Query, Session};

const BY_ADMINISTRATOR: &str = "have an administrator run the output of `walcache setup --print`";

/// An error is one that stops all further checks.
pub(super) async fn check(config: &Config, report: &mut Report) -> Result<()> {
    let session = admin::connect(&config.postgres).await?;
    let version = session.connection.version;
    report.add(
        Passed,
        "Postgres",
        format!("{} is a primary, version {}.{}", config.postgres, version / 10_000, version % 10_000),
    );
    report.add(
        Passed,
        "encoding",
        session.value::<String>("SELECT current_setting('server_encoding')", &[]).await?,
    );
    let is_direct = report.require("pooler", prerequisites::no_pooler(&session), "none in the way").is_some();
    report.require("wal_level", prerequisites::logical_wal(&session).await, "logical");
    report.require(
        "synchronous_standby_names",
        prerequisites::not_synchronous_now(&session, config).await,
        "does not take in walcache",
    );
    capacity(&session, config, report).await?;
    if is_direct {
        report.require(
            "replication",
            replication::open(&config.postgres, &session).await,
            "the role may connect for it",
        );
    }
    match Preflight::take(&session, config).await {
        Ok(preflight) => {
            tables(&session, &preflight, config, report).await;
            privileges(&session, &preflight, config, report).await?;
        }
        Err(fault) => report.add(Failed, "tables", fault),
    }
    Ok(())
}

async fn capacity(session: &Session, config: &Config, report: &mut Report) -> Result<()> {
    let row = session.row(include_str!("../../../sql/capacity.sql"), &[]).await?;
    let (slots, senders, keep_size): (i64, i64, i64) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
    let raise = |setting: &str| {
        format!(
            "none is free: give {setting} a higher value, and restart Postgres:\nALTER SYSTEM SET {setting} = 20;\n{HOSTED}"
        )
    };
    match Slot::read(session, &config.settings.slot).await {
        Err(fault) => report.add(Failed, "slot", fault),
        Ok(Some(slot)) if slot.invalidated => {
            report.add(Warned, "slot", "invalidated; the daemon will replace it and reset the cache")
        }
        Ok(Some(slot)) => report.add(
            Passed,
            "slot",
            format!("exists, and retains {}", ByteSize(slot.retained_bytes).display().si()),
        ),
        Ok(None) if slots > 0 => report.add(Passed, "slot", format!("{slots} free")),
        Ok(None) => report.add(Failed, "slot", raise("max_replication_slots")),
    }
    match senders {
        1.. => report.add(Passed, "WAL senders", format!("{senders} free")),
        _ => report.add(Failed, "WAL senders", raise("max_wal_senders")),
    }
    let gigabytes = config.settings.max_retained_wal.div_ceil(500_000_000);
    let fix = format!(
        "ALTER SYSTEM SET max_slot_wal_keep_size = '{gigabytes}GB'; SELECT pg_reload_conf();\n{HOSTED}"
    );
    let (verdict, detail) = match u64::try_from(keep_size).map(ByteSize) {
        Err(_) => (Warned, format!("unlimited, so the slot of a dead daemon can fill the disk:\n{fix}")),
        Ok(size) if size.0 < config.settings.max_retained_wal => (
            Warned,
            format!(
                "{size} is below max_retained_wal, so the slot can be lost before any alert. Lower that, or:\n{fix}"
            ),
        ),
        Ok(size) => (Passed, size.to_string()),
    };
    report.add(verdict, "max_slot_wal_keep_size", detail);
    Ok(())
}

async fn tables(session: &Session, preflight: &Preflight, config: &Config, report: &mut Report) {
    let problems: Vec<_> = preflight.shapes.values().filter_map(|shape| shape.as_ref().err()).collect();
    let missing =
        preflight.waiting.values().map(|table| &table.reason).filter(|reason| !problems.contains(reason));
    for refusal in preflight.refusals.iter().chain(missing) {
        report.add(Failed, "configuration", refusal);
    }
    for (label, options) in &preflight.desired.tables {
        let subject = format!("table {label}");
        match (preflight.shapes.get(label), preflight.catalog.table(&options.table)) {
            (Some(Ok(shape)), Some(table)) => {
                report.add(
                    Passed,
                    &subject,
                    format!(
                        "primary key ({}), which its replica identity covers",
                        shape.primary_key.join(", ")
                    ),
                );
                let cached: Vec<_> = shape
                    .columns
                    .iter()
                    .filter(|column| column.cached)
                    .map(|column| quote(&column.name))
                    .collect();
                readable(session, table, &cached.join(", "), config, report).await;
            }
            (Some(Err(problem)), _) => report.add(Failed, &subject, problem),
            _ => {}
        }
    }
}

async fn readable(session: &Session, table: &Table, columns: &str, config: &Config, report: &mut Report) {
    let (subject, name, role) =
        (format!("table {}", table.table), table.table.sql(), quote(config.postgres.user()));
    if let Err(fault) = session.execute(&format!("SELECT {columns} FROM {name} LIMIT 0")).await {
        let fix = format!(
            "GRANT USAGE ON SCHEMA {} TO {role}; GRANT SELECT ON {name} TO {role};",
            quote(&table.table.schema)
        );
        report.add(
            Failed,
            &subject,
            format!("cannot be read, which reloads and warming need ({fault}):\n{fix}"),
        );
    }
    if table.row_security {
        let detail = format!(
            "has row-level security, which the cache knows nothing of: whoever can read Redis sees every row, and a role \
             that its policies apply to cannot load one. If that is intended:\nALTER ROLE {role} BYPASSRLS;"
        );
        report.add(Warned, &subject, detail);
    }
}

async fn privileges(
    session: &Session,
    preflight: &Preflight,
    config: &Config,
    report: &mut Report,
) -> Result<()> {
    let (name, catalog) = (&config.settings.publication, &preflight.catalog);
    let oids = preflight.sound_tables().filter_map(|table| catalog.table(table)).map(|table| table.oid);
    let unpublished: Vec<_> = oids.filter(|&oid| publication::stamp(catalog, oid).is_none()).collect();
    let params =
        [(&config.schema as _, Type::TEXT), (name as _, Type::TEXT), (&unpublished as _, Type::OID_ARRAY)];
    let row = session.row(include_str!("../../../sql/privileges.sql"), &params).await?;
    let (may_create, owns_tables): (bool, bool) = (row.try_get(0)?, row.try_get(3)?);
    let (may_write, owns_publication): (Option<bool>, Option<bool>) = (row.try_get(1)?, row.try_get(2)?);
    match (preflight.is_installed(), may_write.unwrap_or(may_create)) {
        (true, true) => report.add(Passed, "schema", "installed, and the role may write the manifest"),
        (false, true) => report.add(Passed, "schema", "the role may create it"),
        (true, false) => {
            report.add(Failed, "schema", format!("the role may not write the manifest: {BY_ADMINISTRATOR}"))
        }
        (false, false) => {
            report.add(Failed, "schema", format!("the role may not create it: {BY_ADMINISTRATOR}"))
        }
    }
    if unpublished.is_empty() && catalog.publication.is_some() {
        report.add(Passed, "publication", "has every table");
    } else if owns_tables && owns_publication.unwrap_or(may_create) {
        report.add(Passed, "publication", "the role may publish the tables");
    } else {
        report.add(Failed, "publication", format!("the role may not publish the tables: {BY_ADMINISTRATOR}"));
    }
    Ok(())
}
