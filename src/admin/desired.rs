//! What the manifest should say.

use std::collections::BTreeMap;

use super::manifest_diff::{Moment, Revision, revise};
use crate::fault::{Fault, Kind, Result};
use crate::manifest::{Manifest, Options, Settings};
use crate::name::TableName;
use crate::postgres::catalog::Catalog;
use crate::postgres::session::Query;

/// A configuration with its table names looked up.
#[derive(Clone)]
pub(crate) struct Desired {
    pub settings: Settings,
    pub tables: BTreeMap<String, Options>,
}

impl Desired {
    pub fn of(manifest: &Manifest) -> Self {
        let tables =
            manifest.tables.iter().map(|(label, entry)| (label.clone(), entry.definition.options.clone()));
        Self { settings: manifest.settings.clone(), tables: tables.collect() }
    }

    pub fn names(&self) -> Vec<TableName> {
        self.tables.values().map(|options| options.table.clone()).collect()
    }

    pub async fn catalog(&self, postgres: &impl Query) -> Result<Catalog> {
        Catalog::read(postgres, &self.names(), Some(&self.settings.publication)).await
    }

    /// The entries of `manifest` that are not what this desired and the catalog make them.
    pub fn revisions(
        &self,
        manifest: Option<&Manifest>,
        catalog: &Catalog,
        now: Moment,
    ) -> Result<Vec<(&str, Revision)>> {
        let revised = self.tables.iter().map(|(label, options)| {
            let old = manifest.and_then(|manifest| manifest.tables.get(label)).map(|entry| &entry.definition);
            let revision = revise(old, options, &self.settings, catalog, now);
            Ok(revision
                .map_err(|problem| Fault::new(Kind::Table, problem))?
                .map(|revision| (label.as_str(), revision)))
        });
        revised.filter_map(Result::transpose).collect()
    }
}
