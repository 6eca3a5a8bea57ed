//! Puts back the settings that release 0.1.0 drops when it writes the manifest.
//!
//! Only what that release cannot express is taken from our own configuration, and only where it was the last to
//! configure. So whatever it was told deliberately stands, and so does all that another new daemon has written.

use super::desired::Desired;
use super::manifest_diff::current_shape;
use super::store::Store;
use crate::config::Config;
use crate::error::Result;
use crate::protocol::manifest::{Manifest, Options, Settings};

pub(crate) fn are_missing(manifest: &Manifest, config: &Config) -> bool {
    completed(manifest, config) != Desired::of(manifest)
}

/// After an error the session must be dropped.
pub(crate) async fn restore(store: &Store<'_>, config: &Config) -> Result<()> {
    let manifest = store.lock().await?.ok_or_else(|| store.missing())?;
    let mut desired = completed(&manifest, config);
    let catalog = desired.catalog(store.session).await?;
    for (options, entry) in desired.tables.values_mut().zip(manifest.tables.values()) {
        let old = &entry.definition;
        let fits = |options| current_shape(Some(old), options, &manifest.settings, &catalog).is_ok();
        // Our grouping may be on a column that the other daemon has excluded.
        if !old.options.intact && !fits(options) && fits(&old.options) {
            options.lists.clear();
        }
    }
    store.configure(Some(&manifest), &desired).await?;
    store.commit().await?;
    super::change_log::log(Some(&manifest), &desired);
    Ok(())
}

fn completed(manifest: &Manifest, config: &Config) -> Desired {
    let mut desired = Desired::of(manifest);
    if !desired.settings.intact {
        let Settings { max_staleness_ms, max_retained_wal, max_row_size, sharded, .. } = desired.settings;
        desired.settings =
            Settings { max_staleness_ms, max_retained_wal, max_row_size, sharded, ..config.settings.clone() };
    }
    let general_bound = desired.settings.max_staleness_ms;
    for (options, entry) in desired.tables.values_mut().zip(manifest.tables.values()) {
        let wanted = config.tables.iter().find(|wanted| wanted.candidates.contains(&options.table));
        if let Some(wanted) =
            wanted.filter(|_| !options.intact && entry.definition.later.required().is_none())
        {
            let Options { lists, max_staleness_ms, .. } = wanted.options(options.table.clone());
            options.lists = lists;
            options.max_staleness_ms = max_staleness_ms.map(|own| own.min(general_bound));
            options.intact = true;
        }
    }
    desired
}
