//! Follows the manifest and the catalog, and reads no more of them than it takes to see that they stand.

use std::sync::Arc;
use std::time::SystemTime;

use super::catalog_epoch::{self, Fingerprint};
use crate::admin::desired::Desired;
use crate::admin::manifest_diff::Moment;
use crate::admin::repair;
use crate::admin::store::Store;
use crate::daemon::freshness::renewal::Group;
use crate::error::{Error, Result};
use crate::postgres::catalog::Catalog;
use crate::postgres::manifest;
use crate::postgres::session::{Query, Session};
use crate::postgres::snapshot::Snapshot;
use crate::protocol::manifest::Manifest;
use crate::redis::state::CatalogEpoch;

/// While these stand, so do the manifest and the catalog.
#[derive(Clone, PartialEq)]
pub(super) struct Vitals {
    pub snapshot: Snapshot,
    pub reloaded_at: SystemTime,
    /// How many roles have been altered and memberships revoked. One that was only lent leaves no other trace.
    pub role_changes: i64,
}

pub(super) struct CatalogWatch {
    /// In line with the catalog.
    pub manifest: Arc<Manifest>,
    pub needs_repair: bool,
    schema: String,
    manifest_revision: Option<String>,
    catalog: Catalog,
    digest: Option<String>,
    /// Taken before the catalog was last read.
    versions: Option<(String, i64)>,
    epoch: Option<CatalogEpoch>,
    read_under: Option<Vitals>,
    /// All that the tables with a bound of their own rest on, which unlike `versions` costs no more with many other
    /// tables. It was taken before a look at all tables, and no such look has found a change since.
    own_bounds: Option<((String, Fingerprint), Vitals)>,
}

impl CatalogWatch {
    pub fn new(schema: &str, manifest: Manifest, epoch: Option<CatalogEpoch>) -> Self {
        Self {
            manifest: Arc::new(manifest),
            needs_repair: false,
            schema: schema.to_owned(),
            manifest_revision: None,
            catalog: Catalog::default(),
            digest: None,
            versions: None,
            epoch,
            read_under: None,
            own_bounds: None,
        }
    }

    /// Looks at all tables, and gives the catalog epoch.
    pub async fn look(&mut self, session: &Session, marker: &str, vitals: &Vitals) -> Result<CatalogEpoch> {
        let epoch = match self.epoch.clone() {
            Some(epoch) if self.read_under.as_ref() == Some(vitals) => epoch,
            last => self.read(session, marker, vitals.role_changes, last).await?,
        };
        if self.epoch.as_ref() != Some(&epoch) {
            self.own_bounds = None;
        }
        (self.epoch, self.read_under) = (Some(epoch.clone()), Some(vitals.clone()));
        Ok(epoch)
    }

    /// False if something about the tables with a bound of their own may have changed, which takes a look at all.
    pub async fn own_bounds_stand(&mut self, session: &Session, vitals: Vitals) -> Result<bool> {
        if self.own_bounds.as_ref().is_some_and(|(_, read_under)| *read_under == vitals) {
            return Ok(true);
        }
        let tables: Vec<_> =
            Group::OwnBound.tables(&self.manifest).map(|options| options.table.clone()).collect();
        let mut revision = self.manifest_revision.clone();
        manifest::read_if_changed(session, &self.schema, Some(&[]), &mut revision).await?;
        let now = (
            Catalog::digest(session, &tables, &self.manifest.settings.publication).await?,
            Fingerprint::read(session, tables.iter(), vitals.role_changes).await?,
        );
        let last = self.own_bounds.replace((now.clone(), vitals));
        Ok(revision == self.manifest_revision && last.is_some_and(|(last, _)| last == now))
    }

    async fn read(
        &mut self,
        session: &Session,
        marker: &str,
        role_changes: i64,
        last: Option<CatalogEpoch>,
    ) -> Result<CatalogEpoch> {
        let versions = session.value(include_str!("../../../../sql/catalog_versions.sql"), &[]).await?;
        let versions = Some((versions, role_changes));
        let manifest_changed = self.read_manifest(session).await?;
        if let Some(last) = last.as_ref().filter(|_| !manifest_changed && versions == self.versions) {
            return Ok(last.clone());
        }
        self.versions = versions;
        self.follow_catalog(session, manifest_changed).await?;
        let tables = self.manifest.tables.values().map(|entry| &entry.definition.options.table);
        let fingerprint = Fingerprint::read(session, tables, role_changes).await?;
        Ok(catalog_epoch::current(fingerprint, &self.manifest, marker, last))
    }

    async fn follow_catalog(&mut self, session: &Session, manifest_changed: bool) -> Result<()> {
        let desired = Desired::of(&self.manifest);
        let publication = Some(desired.settings.publication.as_str());
        match Catalog::read_if_changed(session, &desired.names(), publication, &mut self.digest).await? {
            Some(catalog) => self.catalog = catalog,
            None if manifest_changed => {}
            None => return Ok(()),
        }
        self.own_bounds = None;
        if !desired.changes(Some(&self.manifest), &self.catalog, Moment::default())?.is_empty() {
            Store { session, schema: &self.schema }.follow_catalog().await?;
            self.read_manifest(session).await?;
            // The update saw a later catalog than the one kept here.
            (self.digest, self.versions) = (None, None);
        }
        self.needs_repair = repair::is_needed(&self.manifest, &self.catalog);
        Ok(())
    }

    async fn read_manifest(&mut self, session: &Session) -> Result<bool> {
        let changed =
            manifest::read_if_changed(session, &self.schema, None, &mut self.manifest_revision).await?;
        if self.manifest_revision.is_none() {
            return Err(Store { session, schema: &self.schema }.missing());
        }
        if changed.as_ref().is_some_and(|manifest| manifest.is_older_than(&self.manifest)) {
            return Err(Error::postgres("an older manifest has been restored"));
        }
        Ok(changed.map(|manifest| self.manifest = Arc::new(manifest)).is_some())
    }
}

#[cfg(test)]
mod tests {
    /// Otherwise a change to it would go unseen until another came.
    #[test]
    fn every_catalog_that_a_probe_reads_has_its_versions_watched() {
        let watched = include_str!("../../../../sql/catalog_versions.sql");
        let read = [
            include_str!("../../../../sql/catalog.sql"),
            include_str!("../../../../sql/catalog_fingerprint.sql"),
        ]
        .concat();
        let words: Vec<_> = read.split_whitespace().collect();
        let catalogs = words.windows(2).filter(|pair| {
            matches!(pair[0], "FROM" | "JOIN") && pair[1].starts_with("pg_") && !pair[1].contains('(')
        });
        // A range changes only with its type.
        for catalog in
            catalogs.map(|pair| pair[1].trim_end_matches([')', ','])).filter(|name| *name != "pg_range")
        {
            assert!(watched.contains(&format!("FROM {catalog}")), "{catalog}");
        }
    }
}
