//! What `status` reports from Postgres beyond the manifest's entries.

use std::collections::BTreeMap;

use super::installation::Installation;
use crate::admin::stray_slots::StraySlot;
use crate::admin::waiting::{self, WaitingTable};
use crate::admin::{blockers, kept_hidden, migrations};
use crate::error::Result;

pub(super) struct Warnings {
    /// New tables that have no entry yet.
    pub waiting: Vec<WaitingTable>,
    /// What keeps each unpublished table out of the publication, where something does.
    pub blockers: BTreeMap<String, String>,
    pub texts: Vec<String>,
}

impl Warnings {
    pub async fn read(installation: &Installation<'_>) -> Result<Self> {
        let Installation { config, session, manifest } = installation;
        let waiting = waiting::read(&installation.store()).await?.unwrap_or_default();
        let mut blockers = BTreeMap::new();
        for (label, entry) in manifest
            .tables
            .iter()
            .filter(|(_, entry)| entry.definition.published.is_none() && !entry.definition.options.removed)
        {
            let blocker =
                blockers::of_table(session, &config.schema, &entry.definition.options.table).await?;
            blockers.extend(blocker.map(|blocker| (label.clone(), blocker)));
        }
        let strays = StraySlot::find(&config.postgres, session, &manifest.settings.slot).await;
        let outdated = migrations::advice(migrations::version(session, &config.schema).await?);
        let hidden =
            manifest.tables.values().filter_map(|entry| kept_hidden::warning(&entry.definition.options));
        let texts = strays.iter().flatten().map(StraySlot::warning).chain(outdated).chain(hidden).collect();
        Ok(Self { waiting: waiting.into_values().collect(), blockers, texts })
    }
}
