//! Writes the manifest.

use serde::Serialize;
use tokio_postgres::types::Type;

use super::desired::Desired;
use super::manifest_diff::{EntryChange, Moment, cause};
use crate::error::{Error, Result};
use crate::postgres::session::{Params, Query, Session};
use crate::postgres::{in_schema, manifest};
use crate::protocol::key::Pattern;
use crate::protocol::lsn::Lsn;
use crate::protocol::manifest::{FORMAT, Manifest, Settings};
use crate::protocol::name::literal;

/// Taken from the clock, so that no version comes back after a restore or a teardown.
const NEXT_VERSION: &str = "greatest(t.version + 1, (extract(epoch FROM clock_timestamp()) * 1000)::bigint)";

const LOCK: &str = "LOCK {schema}.manifest IN SHARE ROW EXCLUSIVE MODE";

pub(crate) struct Store<'a> {
    pub session: &'a Session,
    pub schema: &'a str,
}

impl Store<'_> {
    pub async fn read(&self) -> Result<Manifest> {
        manifest::read(self.session, self.schema, None).await?.ok_or_else(|| self.missing())
    }

    pub fn missing(&self) -> Error {
        Error::postgres(format!(
            "there is no manifest in the schema {:?}: start `walcache run` first, or check `name`",
            self.schema
        ))
    }

    /// Brings the manifest in line with the catalog. After an error the session must be dropped.
    pub async fn follow_catalog(&self) -> Result<()> {
        let manifest = self.lock().await?.ok_or_else(|| self.missing())?;
        self.configure(Some(&manifest), &Desired::of(&manifest)).await?;
        self.commit().await
    }

    /// Begins a transaction that shuts out every other writer of the manifest, and reads it. After an error, here
    /// or before [`Self::commit`], the session is in a failed transaction and must be dropped.
    pub async fn lock(&self) -> Result<Option<Manifest>> {
        self.session.execute(&in_schema(&format!("BEGIN; {LOCK}"), self.schema)).await?;
        manifest::read(self.session, self.schema, None).await
    }

    pub async fn commit(&self) -> Result<()> {
        self.session.execute("COMMIT").await
    }

    /// Makes the manifest agree with `desired` and the catalog. It must be the first write after [`Self::lock`],
    /// which gave `old`: the transaction's ID becomes a horizon, so it must be later than the look at the catalog.
    pub async fn configure(&self, old: Option<&Manifest>, desired: &Desired) -> Result<()> {
        let catalog = desired.catalog(self.session).await?;
        let sql =
            in_schema("SELECT pg_current_xact_id()::text::bigint, {schema}.wal_position()", self.schema);
        let row = self.session.row(&sql, &[]).await?;
        let now = Moment { xid: row.try_get::<_, i64>(0)? as u64, position: row.try_get(1)? };

        let changes = desired.changes(old, &catalog, now)?;
        let later = old.map(|old| old.settings.later.clone()).unwrap_or_default();
        let settings = Settings { later, ..desired.settings.clone() };
        if old.is_none_or(|old| old.settings != settings) {
            let sql = "INSERT INTO {schema}.manifest (format, settings) VALUES ($1, $2::jsonb) \
                ON CONFLICT (only_row) DO UPDATE SET settings = excluded.settings";
            self.write(sql, &[(&FORMAT, Type::INT4), (&json(&settings), Type::TEXT)]).await?;
            // Gives every entry a new revision, with no new version and so no sweep.
            self.write("UPDATE {schema}.tables SET version = version", &[]).await?;
        }
        for (label, change) in changes {
            let was = old.and_then(|old| old.tables.get(label)).map(|entry| &entry.definition.shape.pattern);
            if let Some(replaced) = was.filter(|was| **was != change.definition.shape.pattern) {
                self.retire(replaced).await?;
            }
            self.put(label, &change).await?;
        }
        for (label, entry) in
            old.iter().flat_map(|old| &old.tables).filter(|(label, _)| !desired.tables.contains_key(*label))
        {
            self.retire(&entry.definition.shape.pattern).await?;
            self.write("DELETE FROM {schema}.tables WHERE name = $1", &[(label, Type::TEXT)]).await?;
        }
        Ok(())
    }

    async fn put(&self, label: &str, change: &EntryChange) -> Result<()> {
        let sql = format!(
            "INSERT INTO {{schema}}.tables AS t (name, version, cause, definition) \
             SELECT $1, {NEXT_VERSION}, coalesce($2, ''), $3::jsonb FROM (VALUES (0)) t (version) \
             ON CONFLICT (name) DO UPDATE SET definition = excluded.definition, cause = coalesce($2, t.cause), \
             version = CASE WHEN $2 IS NULL THEN t.version ELSE {NEXT_VERSION} END"
        );
        let definition = json(&change.definition);
        self.write(&sql, &[(&label, Type::TEXT), (&change.cause, Type::TEXT), (&definition, Type::TEXT)])
            .await
    }

    async fn retire(&self, pattern: &Pattern) -> Result<()> {
        self.write(
            "INSERT INTO {schema}.retired VALUES ($1::jsonb) ON CONFLICT DO NOTHING",
            &[(&json(pattern), Type::TEXT)],
        )
        .await
    }

    /// Takes retired patterns off the list once their keys are gone.
    pub async fn forget(&self, patterns: &[Pattern]) -> Result<()> {
        let patterns: Vec<_> = patterns.iter().map(json).collect();
        self.write(
            "DELETE FROM {schema}.retired WHERE pattern = ANY ($1::jsonb[])",
            &[(&patterns, Type::TEXT_ARRAY)],
        )
        .await
    }

    pub async fn flush(&self, labels: &[String]) -> Result<()> {
        let sql = format!(
            "UPDATE {{schema}}.tables t SET version = {NEXT_VERSION}, cause = $2 WHERE name = ANY ($1)"
        );
        self.write(&sql, &[(&labels, Type::TEXT_ARRAY), (&cause::FLUSH, Type::TEXT)]).await
    }

    /// Keeps every suspended table from resuming until the transactions now open have ended. A slot that is new
    /// or was moved may have skipped a commit that queries cannot see yet. A fill would then store the old row,
    /// and nothing would ever replace it.
    pub async fn raise_horizons(&self) -> Result<()> {
        let sql = "UPDATE {schema}.tables \
            SET definition = jsonb_set(definition, '{horizon}', pg_current_xact_id()::text::jsonb)";
        self.session.execute(&in_schema(&format!("{LOCK}; {sql}"), self.schema)).await
    }

    /// Before a slot is made. A horizon of 0 tells whoever takes the slot to raise them, in case its maker has not
    /// got that far. Nothing is lost: making a slot waits for every transaction that the old horizons waited for.
    pub async fn clear_horizons(&self, slot: &str) -> Result<()> {
        let clear = "UPDATE {schema}.tables SET definition = jsonb_set(definition, '{horizon}', '0') \
            WHERE definition->>'horizon' <> '0'";
        // Another daemon may have made the slot meanwhile, and be relying on the horizons that it raised.
        let no_slot =
            format!("NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = {})", literal(slot));
        self.session
            .execute(&format!("{} AND {no_slot}", in_schema(&format!("{LOCK}; {clear}"), self.schema)))
            .await
    }

    pub async fn lacks_horizons(&self) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM {schema}.tables WHERE definition->>'horizon' = '0')";
        self.session.value(&in_schema(sql, self.schema), &[]).await
    }

    /// Gives every entry a new revision too, which is how readers learn of it.
    pub async fn set_sharded(&self, sharded: bool) -> Result<()> {
        let sql = format!(
            "LOCK {{schema}}.manifest IN SHARE ROW EXCLUSIVE MODE; \
             UPDATE {{schema}}.manifest SET settings = settings || jsonb_build_object('sharded', {sharded}); \
             UPDATE {{schema}}.tables SET version = version"
        );
        self.session.execute(&in_schema(&sql, self.schema)).await
    }

    pub async fn set_paused(&self, labels: &[String], paused: bool) -> Result<()> {
        let sql = "UPDATE {schema}.tables SET paused = $2 WHERE name = ANY ($1)";
        self.write(sql, &[(&labels, Type::TEXT_ARRAY), (&paused, Type::BOOL)]).await
    }

    pub async fn position(&self) -> Result<Lsn> {
        self.session.value(&in_schema("SELECT {schema}.wal_position()", self.schema), &[]).await
    }

    pub async fn marker(&self) -> Result<Option<String>> {
        self.session.value(&in_schema("SELECT (SELECT marker FROM {schema}.marker)", self.schema), &[]).await
    }

    /// Gives the boot marker a new random value. Only the slot's holder may.
    pub async fn replace_marker(&self) -> Result<String> {
        let sql = "INSERT INTO {schema}.boot (value) VALUES (right(gen_random_uuid()::text, 12)) \
            ON CONFLICT (only_row) DO UPDATE SET value = excluded.value";
        self.write(sql, &[]).await?;
        self.marker().await?.ok_or_else(|| Error::postgres("the boot marker vanished as it was written"))
    }

    pub(super) async fn write(&self, sql: &str, params: Params<'_>) -> Result<()> {
        self.session.query(&in_schema(sql, self.schema), params).await.map(drop)
    }
}

/// The manifest's types have no part that JSON cannot hold.
pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
