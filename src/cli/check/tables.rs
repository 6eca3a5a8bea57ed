//! What `check` asks about each configured table.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use tokio_postgres::types::{ToSql, Type};

use super::report::Outcome::{Failed, Passed, Warned};
use super::report::Report;
use crate::admin::grants;
use crate::admin::preflight::Preflight;
use crate::admin::setup::NOT_ALLOWED;
use crate::config::Config;
use crate::error::Result;
use crate::postgres::catalog::{Catalog, Table};
use crate::postgres::lock_gate::LOCKED;
use crate::postgres::param::Text;
use crate::postgres::pool::{Limits, Pool};
use crate::postgres::session::{Query, Session};
use crate::postgres::table_sql::TableSql;
use crate::protocol::manifest::{Options, Shape};
use crate::protocol::name::quote;

/// How many tables' queries are tried together.
const AT_ONCE: usize = 4;

pub(super) async fn check(
    session: &Session,
    preflight: &Preflight,
    config: &Config,
    report: &mut Report,
) -> Result<()> {
    for refusal in &preflight.refusals {
        report.add(Failed, "configuration", refusal);
    }
    for wanted in &config.tables {
        let Some(pattern) = &wanted.pattern else { continue };
        match preflight.desired.tables.values().filter(|options| pattern.matches(&options.table)).count() {
            0 => report.add(
                Warned,
                &wanted.typed,
                "no schema has such a table yet: correct the name if one should",
            ),
            count => report.add(Passed, &wanted.typed, format!("tables that it stands for: {count}")),
        }
    }
    for table in preflight.waiting.values() {
        report.add(Failed, &format!("table {}", table.options.table), &table.reason);
    }
    for (label, shape) in &preflight.shapes {
        let Some(entry) = preflight.entry(label) else { continue };
        let unknown = entry.problem.as_ref().filter(|_| entry.unknown_requirements().is_some());
        if let Some(problem) = unknown.or(shape.as_ref().err()) {
            report.add(Failed, &format!("table {label}"), problem);
        }
    }
    let pool = Pool::new(config.postgres.clone(), &Limits::default())?;
    let mut checker = Checker {
        session,
        preflight,
        role: quote(config.postgres.user()),
        report,
        unreadable: Vec::new(),
        grants: BTreeSet::new(),
    };
    let tries = preflight.sound().map(async |(options, shape, table)| {
        (options, shape, table, run_queries(&pool, &preflight.catalog, table, options).await)
    });
    let mut tries = stream::iter(tries).buffered(AT_ONCE);
    while let Some((options, shape, table, tried)) = tries.next().await {
        checker.table(options, shape, table, tried).await?;
    }
    let Checker { unreadable, grants, .. } = checker;
    if !unreadable.is_empty() {
        let (tables, grants) = (unreadable.join(", "), Vec::from_iter(grants).join("\n"));
        report.add(
            Failed,
            "grants",
            format!("the role cannot read {tables}, which reloads and warming need:\n{grants}"),
        );
    }
    Ok(())
}

struct Checker<'a> {
    session: &'a Session,
    preflight: &'a Preflight,
    role: String,
    report: &'a mut Report,
    /// Gathered over all tables, so that each grant is prescribed once.
    unreadable: Vec<String>,
    grants: BTreeSet<String>,
}

impl Checker<'_> {
    async fn table(
        &mut self,
        options: &Options,
        shape: &Shape,
        table: &Table,
        tried: Result<()>,
    ) -> Result<()> {
        let subject = format!("table {}", table.table);
        let key = shape.primary_key.join(", ");
        let detail = match &*key {
            "" => "no primary key, so statements on it are cached, but no row is".to_owned(),
            key => format!("primary key ({key}), which its replica identity covers"),
        };
        self.report.add(Passed, &subject, detail);
        self.access(&subject, options, shape, table, tried).await?;
        if self.preflight.catalog.version >= 180_000
            && table.columns.iter().any(|column| column.generated.is_some())
        {
            let publication = quote(&self.preflight.desired.settings.publication);
            let detail = format!(
                "Postgres refuses SET EXPRESSION on a virtual column of a published table. Begin such a migration's \
                 transaction with: ALTER PUBLICATION {publication} DROP TABLE ONLY {};",
                table.table.sql()
            );
            self.report.add(Passed, &subject, detail);
        }
        for grouping in &options.lists {
            self.grouping(&subject, table, grouping).await?;
        }
        Ok(())
    }

    async fn access(
        &mut self,
        subject: &str,
        options: &Options,
        shape: &Shape,
        table: &Table,
        tried: Result<()>,
    ) -> Result<()> {
        let cached = shape.columns.iter().filter(|column| column.cached).map(|column| &column.name);
        let columns: Vec<_> = cached.chain(&shape.primary_key).collect();
        let schemas = Vec::from_iter(grants::schemas(options, table, &self.preflight.catalog));
        let params = [
            (&table.oid as _, Type::OID),
            (&columns as _, Type::TEXT_ARRAY),
            (&schemas as _, Type::TEXT_ARRAY),
        ];
        let row = self.session.row(include_str!("../../../sql/table_access.sql"), &params).await?;
        let (may_select, closed_schemas, has_policies): (bool, Vec<String>, bool) =
            (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        let role = &self.role;
        if table.row_security {
            let mut detail = "has row-level security, which the cache knows nothing of: whoever can read Redis sees every row".to_owned();
            if has_policies {
                detail += &format!(
                    ". Its policies keep this role from loading rows. If all may be cached:\nALTER ROLE {role} BYPASSRLS;"
                );
            }
            self.report.add(Warned, subject, detail);
        }
        let mut lacks_grants = !may_select || closed_schemas.contains(&table.table.schema);
        if !lacks_grants && !has_policies {
            match tried {
                Ok(()) => self.report.add(Passed, subject, "its queries run"),
                Err(error) if error.has_code(NOT_ALLOWED) && !closed_schemas.is_empty() => {
                    lacks_grants = true
                }
                Err(error) if error.has_code(LOCKED) => {
                    self.report.add(Warned, subject, "is locked, so its queries were not tried")
                }
                Err(error) => {
                    self.report.add(Failed, subject, format!("its queries fail, so misses would: {error}"))
                }
            }
        }
        if lacks_grants {
            self.unreadable.push(table.table.to_string());
            let usage = closed_schemas
                .iter()
                .map(|schema| format!("GRANT USAGE ON SCHEMA {} TO {role};", quote(schema)));
            let select = (!may_select).then(|| format!("GRANT SELECT ON {} TO {role};", table.table.sql()));
            self.grants.extend(usage.chain(select));
        }
        Ok(())
    }

    async fn grouping(&mut self, subject: &str, table: &Table, columns: &[String]) -> Result<()> {
        let params = [(&table.oid as _, Type::OID), (&columns as _, Type::TEXT_ARRAY)];
        let index: Option<String> =
            self.session.value(include_str!("../../../sql/grouping_index.sql"), &params).await?;
        let grouping = columns.join(", ");
        let Some(index) = index else {
            let quoted: Vec<_> = columns.iter().map(|column| quote(column)).collect();
            // Postgres cannot build a partitioned table's index concurrently.
            let how = if table.is_partitioned() { "" } else { " CONCURRENTLY" };
            let fix = format!("CREATE INDEX{how} ON {} ({});", table.table.sql(), quoted.join(", "));
            let detail = format!(
                "({grouping}) in `lists` has no index, so each miss of its lists scans the table:\n{fix}"
            );
            self.report.add(Warned, subject, detail);
            return Ok(());
        };
        self.report.add(Passed, subject, format!("({grouping}) in `lists` has the index {index}"));
        Ok(())
    }
}

/// Runs the statements of a miss, of each lookup and of `warm`. They are given no keys, so they read no row.
async fn run_queries(pool: &Pool, catalog: &Catalog, table: &Table, options: &Options) -> Result<()> {
    if table.primary_key().is_none() {
        return Ok(());
    }
    let table_sql = TableSql::of(pool, catalog, table, None, None).await?;
    let (zero, no_keys, null) = (0i64, Text("{}"), None::<Text<&str>>);
    let params = |value, types: &[Type]| {
        let first: (&(dyn ToSql + Sync), Type) = (&zero, Type::INT8);
        std::iter::once(first).chain(types.iter().map(|kind| (value, kind.clone()))).collect::<Vec<_>>()
    };
    for lookup in std::iter::once(None).chain(options.lookups.iter().map(|name| Some(name.as_str()))) {
        let select = table_sql.select(lookup)?;
        // The statement for one key needs the same rights, but would try a null, which a domain may refuse.
        pool.query(&select.sql.many, &params(&no_keys, &select.arrays), &[]).await?;
    }
    pool.query(&table_sql.pages.next, &params(&null, &table_sql.pages.after), &table_sql.pages.path)
        .await
        .map(drop)
}
