//! The SQL that removes walcache from Postgres.

use tokio_postgres::types::Type;

use crate::error::Result;
use crate::postgres::in_schema;
use crate::postgres::session::{Query, Session};
use crate::protocol::manifest::Settings;
use crate::protocol::name::{literal, quote};

pub(crate) struct Uninstall<'a> {
    pub schema: &'a str,
    pub settings: &'a Settings,
}

impl Uninstall<'_> {
    /// What the session's role may not drop, if anything.
    pub async fn forbidden(&self, session: &Session) -> Result<Option<String>> {
        let params = [(&self.schema as _, Type::TEXT), (&self.settings.publication as _, Type::TEXT)];
        session.value(include_str!("../../sql/removable.sql"), &params).await
    }

    pub fn drop_objects(&self) -> String {
        let objects = in_schema(include_str!("../../sql/uninstall.sql"), self.schema);
        format!("DROP PUBLICATION IF EXISTS {};\n{objects}", quote(&self.settings.publication))
    }

    /// Fails if someone else keeps something there.
    pub fn drop_schema(&self) -> String {
        match self.schema {
            "public" => String::new(),
            own => in_schema("DROP SCHEMA IF EXISTS {schema};", own),
        }
    }

    /// For an administrator. While a daemon runs, the first statement fails, and nothing is removed.
    pub fn script(&self) -> String {
        format!(
            "-- Stop every daemon first. In Redis, delete the keys that start with {:?}; all others expire.\n\
             BEGIN;\n\
             SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots\n\
             WHERE slot_name = {} AND database = current_database() AND plugin = 'pgoutput';\n\
             {}COMMIT;\n{}",
            format!("{}:~state", self.settings.prefix),
            literal(&self.settings.slot),
            self.drop_objects(),
            self.drop_schema()
        )
    }
}
