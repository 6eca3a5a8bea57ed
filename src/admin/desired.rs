//! What the manifest should say.

use std::collections::BTreeMap;

use super::manifest_diff::{EntryChange, Moment, entry_change};
use super::publication::renamed_to;
use crate::error::{Error, Kind, Result};
use crate::postgres::catalog::Catalog;
use crate::postgres::session::Query;
use crate::protocol::manifest::{Manifest, Options, Settings};
use crate::protocol::name::TableName;

/// A configuration with its table names looked up.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Desired {
    pub settings: Settings,
    pub tables: BTreeMap<String, Options>,
}

impl Desired {
    pub fn of(manifest: &Manifest) -> Self {
        let tables = manifest
            .tables
            .iter()
            .map(|(label, entry)| (label.clone(), entry.definition.options.clone().migrated()));
        Self { settings: manifest.settings.clone(), tables: tables.collect() }
    }

    pub fn names(&self) -> Vec<TableName> {
        self.tables.values().map(|options| options.table.clone()).collect()
    }

    /// The tables that may stay in the publication. A renamed one does, since it is known by its place there.
    pub fn kept_published(&self, manifest: Option<&Manifest>, catalog: &Catalog) -> Vec<TableName> {
        let entries = self.tables.keys().filter_map(|label| manifest?.tables.get(label));
        let renamed = entries.filter_map(|entry| renamed_to(catalog, &entry.definition));
        let configured =
            self.tables.values().filter(|options| !options.removed).map(|options| &options.table);
        renamed.chain(configured).cloned().collect()
    }

    pub async fn catalog(&self, postgres: &impl Query) -> Result<Catalog> {
        Catalog::read(postgres, &self.names(), Some(&self.settings.publication)).await
    }

    /// How the entries of `manifest` must change to agree with this and with the catalog.
    pub fn changes(
        &self,
        manifest: Option<&Manifest>,
        catalog: &Catalog,
        now: Moment,
    ) -> Result<Vec<(&str, EntryChange)>> {
        if let Some(manifest) = manifest {
            require_understood(&manifest.settings)?;
        }
        let changes = self.tables.iter().map(|(label, options)| {
            let old = manifest.and_then(|manifest| manifest.tables.get(label)).map(|entry| &entry.definition);
            let change = entry_change(old, options, &self.settings, catalog, now)
                // It was fit a moment ago. The next try will find it unfit in time to leave it out.
                .map_err(|problem| Error { definite: false, ..Error::new(Kind::Table, problem) })?;
            Ok(change.map(|change| (label.as_str(), change)))
        });
        changes.filter_map(Result::transpose).collect()
    }
}

/// A daemon must neither stream nor write under settings that it does not understand.
pub(crate) fn require_understood(settings: &Settings) -> Result<()> {
    let Some(names) = settings.later.required() else { return Ok(()) };
    Err(Error::postgres(format!(
        "the manifest's settings require {names}, which this walcache does not know: upgrade it, or turn that off \
         with the version that turned it on"
    ))
    .definite())
}
