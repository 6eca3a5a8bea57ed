//! What `check` asks of Postgres.

use bytesize::ByteSize;
use tokio_postgres::types::Type;

use super::report::Outcome::{Failed, Passed, Warned};
use super::report::{HOSTED, Report};
use super::tables;
use crate::admin::preflight::Preflight;
use crate::admin::publication;
use crate::admin::slot::{Slot, someone_elses};
use crate::admin::stray_slots::StraySlot;
use crate::admin::{self, migrations, prerequisites, temporary_slot};
use crate::config::Config;
use crate::daemon::stream::replication;
use crate::error::Result;
use crate::postgres::manifest;
use crate::postgres::session::{Query, Session};
use crate::protocol::name::quote;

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
    if config.failover_slot {
        report.require(
            "failover_slot",
            prerequisites::failover_slots(&session, config),
            "this version has them",
        );
    }
    functions(&session, config, report).await?;
    capacity(&session, config, report).await?;
    other_hosts(&session, config, report).await;
    if is_direct {
        report.require(
            "replication",
            replication::open(&config.postgres, &session).await,
            "the role may connect for it",
        );
    }
    match Preflight::take(&session, config).await {
        Ok(preflight) => {
            tables::check(&session, &preflight, config, report).await?;
            privileges(&session, &preflight, config, report).await?;
        }
        Err(error) => report.add(Failed, "tables", error),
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
        Err(error) => report.add(Failed, "slot", error),
        Ok(Some(slot)) if slot.two_phase => match manifest::read(session, &config.schema, Some(&[])).await? {
            Some(_) => report.add(
                Warned,
                "slot",
                "made for two-phase commit; the daemon will replace it and reset the cache",
            ),
            None => report.add(Failed, "slot", someone_elses(&config.settings.slot)),
        },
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
    let (outcome, detail) = match u64::try_from(keep_size).map(ByteSize) {
        Err(_) if temporary_slot::is_called_for(session, config).await? => {
            (Warned, format!("{}:\n{fix}", temporary_slot::EXPLANATION))
        }
        Err(_) => {
            (Warned, format!("unlimited, so the permanent slot of a dead daemon can fill the disk:\n{fix}"))
        }
        Ok(size) if size.0 < config.settings.max_retained_wal => (
            Warned,
            format!(
                "{size} is below max_retained_wal, so the slot can be lost before any alert. Lower that, or:\n{fix}"
            ),
        ),
        Ok(size) => (Passed, size.to_string()),
    };
    report.add(outcome, "max_slot_wal_keep_size", detail);
    Ok(())
}

async fn functions(session: &Session, config: &Config, report: &mut Report) -> Result<()> {
    let role = quote(config.postgres.user());
    let mut grants = String::new();
    for row in session.rows(include_str!("../../../sql/denied_functions.sql"), &[]).await? {
        grants += &format!("\nGRANT EXECUTE ON FUNCTION {} TO {role};", row.try_get::<_, &str>(0)?);
    }
    match grants.is_empty() {
        true => report.add(Passed, "functions", "the role may call those that the daemon needs"),
        false => report.add(
            Failed,
            "functions",
            format!("the role may not call some that the daemon needs:{grants}"),
        ),
    }
    Ok(())
}

async fn other_hosts(session: &Session, config: &Config, report: &mut Report) {
    for found in StraySlot::find(&config.postgres, session, &config.settings.slot).await {
        let detail = match found {
            Ok(stray) => stray.warning(),
            Err(error) => {
                format!("a former primary keeps its slot, and this host cannot be looked at: {error}")
            }
        };
        report.add(Warned, "other hosts", detail);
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
    if let Some(advice) = migrations::advice(preflight.schema_version) {
        report.add(Warned, "schema", advice);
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
