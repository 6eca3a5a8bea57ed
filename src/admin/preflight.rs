//! Holds a configuration against the database, and changes nothing.

use std::collections::BTreeMap;

use tokio_postgres::types::Type;

use super::desired::Desired;
use super::manifest_diff::reassess;
use crate::config::Config;
use crate::fault::{Fault, Kind, Result};
use crate::key::{Bookkeeping, Pattern};
use crate::manifest::{Manifest, Options, Settings, Shape};
use crate::name::TableName;
use crate::postgres::catalog::{self, Catalog};
use crate::postgres::manifest;
use crate::postgres::session::{Query, Session};

pub(crate) struct Preflight {
    pub installed: bool,
    pub manifest: Option<Manifest>,
    pub desired: Desired,
    pub catalog: Catalog,
    /// The shape of each table in the desired, or why it cannot be served.
    pub shapes: BTreeMap<String, Result<Shape, String>>,
    /// What stops this configuration from being taken up.
    pub refusals: Vec<Fault>,
}

impl Preflight {
    pub async fn take(session: &Session, config: &Config) -> Result<Self> {
        config.require_tables()?;
        let row = session.row(manifest::INSTALLED, &[(&config.schema, Type::TEXT)]).await?;
        let (installed, occupied): (bool, bool) = (row.try_get(0)?, row.try_get(1)?);
        let manifest = manifest::read(session, &config.schema, None).await?;
        let mut refusals = Vec::new();
        if occupied && !installed {
            refusals.push(Fault::usage(format!(
                "the schema {:?} holds objects that are not a whole walcache installation: set `schema` to a name of its own",
                config.schema
            )));
        }
        let desired = resolve(session, config, manifest.as_ref(), &mut refusals).await?;
        let catalog = desired.catalog(session).await?;
        let old = |label: &str| {
            manifest.as_ref().and_then(|manifest| manifest.tables.get(label)).map(|entry| &entry.definition)
        };
        let mut shapes = BTreeMap::new();
        for (label, options) in &desired.tables {
            let shape = reassess(old(label), options, &desired.settings, &catalog);
            // A table that broke under a running daemon must not keep the next one from starting.
            if let Err(problem) = &shape
                && old(label).is_none_or(|old| {
                    old.options != *options
                        && reassess(Some(old), &old.options, &desired.settings, &catalog).is_ok()
                })
            {
                refusals.push(Fault::new(Kind::Table, problem.clone()));
            }
            shapes.insert(label.clone(), shape);
        }
        let mut preflight = Self { installed, manifest, desired, catalog, shapes, refusals };
        let conflicts = [preflight.renamed(), preflight.foreign_publication(), preflight.overlap()];
        preflight.refusals.extend(conflicts.into_iter().flatten().map(Fault::usage));
        Ok(preflight)
    }

    /// Fails with every refusal at once.
    pub fn accept(self) -> Result<Self> {
        let messages: Vec<_> = self.refusals.iter().map(|fault| fault.message.as_str()).collect();
        if messages.is_empty() { Ok(self) } else { Err(Fault::usage(messages.join("\n"))) }
    }

    /// The tables that can be published without harm.
    pub fn sound_tables(&self) -> impl Iterator<Item = &TableName> {
        let sound = |(label, _): &(&String, &Options)| self.shapes.get(*label).is_some_and(Result::is_ok);
        self.desired.tables.iter().filter(sound).map(|(_, options)| &options.table)
    }

    /// The old slot would be left behind to fill the disk, or the old keys to mislead.
    fn renamed(&self) -> Option<String> {
        let (old, new) = (&self.manifest.as_ref()?.settings, &self.desired.settings);
        let names = [
            ("prefix", &old.prefix, &new.prefix),
            ("slot", &old.slot, &new.slot),
            ("publication", &old.publication, &new.publication),
        ];
        let (setting, old, new) = names.into_iter().find(|(_, old, new)| old != new)?;
        Some(format!(
            "{setting} is {new:?}, but walcache was set up with {old:?}: set it back, or run `walcache teardown` first"
        ))
    }

    fn foreign_publication(&self) -> Option<String> {
        let publication = self.catalog.publication.as_ref()?;
        let names = self.desired.names();
        let has_others = !publication.schemas.is_empty()
            || publication.tables.values().any(|published| !names.contains(&published.table));
        (publication.all_tables || (has_others && !self.installed)).then(|| {
            format!(
                "the publication {:?} already publishes other tables, so it seems to be someone else's: drop it, or set `publication`",
                self.desired.settings.publication
            )
        })
    }

    fn overlap(&self) -> Option<String> {
        let shapes =
            || self.shapes.iter().filter_map(|(label, shape)| Some((label, &shape.as_ref().ok()?.pattern)));
        let bookkeeping = Bookkeeping::new(&self.desired.settings.prefix);
        let templated = |(label, _): &(&String, &Pattern)| {
            self.desired.tables.get(*label).is_some_and(|options| options.key.is_some())
        };
        shapes().filter(templated).find_map(|(label, pattern)| {
            let other = match shapes().find(|(other, theirs)| *other != label && pattern.overlaps(theirs)) {
                Some((other, _)) => format!("those of {other}"),
                None => pattern.overlaps_bookkeeping(&bookkeeping).then(|| "walcache's own".to_owned())?,
            };
            Some(format!(
                "the keys of {label} could overlap {other}: give its `key` template a different start"
            ))
        })
    }
}

async fn resolve(
    session: &Session,
    config: &Config,
    manifest: Option<&Manifest>,
    refusals: &mut Vec<Fault>,
) -> Result<Desired> {
    let candidates: Vec<_> = config.tables.iter().flat_map(|wanted| wanted.candidates.clone()).collect();
    let catalog = Catalog::read(session, &candidates, None).await?;
    let listed =
        |name: &TableName| manifest.is_some_and(|manifest| manifest.tables.contains_key(&name.to_string()));
    let mut tables = BTreeMap::new();
    for wanted in &config.tables {
        let Some(name) = wanted.candidates.iter().find(|name| catalog.table(name).is_some() || listed(name))
        else {
            refusals.push(catalog::no_such_table(session, &wanted.typed).await);
            continue;
        };
        let options = wanted.options(name.clone());
        if tables.insert(name.to_string(), options.clone()).is_some_and(|other| other != options) {
            refusals.push(Fault::usage(format!("{name} is configured twice, under two spellings: keep one")));
        }
    }
    let sharded = manifest.is_some_and(|manifest| manifest.settings.sharded);
    Ok(Desired { settings: Settings { sharded, ..config.settings.clone() }, tables })
}
