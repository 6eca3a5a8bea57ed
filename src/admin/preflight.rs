//! Holds a configuration against the database, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use tokio_postgres::types::Type;

use super::desired::{Desired, require_understood};
use super::manifest_diff::current_shape;
use super::shape::provisional_shape;
use super::waiting::{Waiting, WaitingTable};
use super::{conflicts, migrations, schema_patterns};
use crate::config::{Config, WantedTable};
use crate::error::{Error, Result};
use crate::postgres::catalog::{self, Catalog, Table};
use crate::postgres::manifest;
use crate::postgres::session::{Query, Session};
use crate::protocol::manifest::{Definition, Manifest, Options, Shape};
use crate::protocol::name::TableName;

pub(crate) struct Preflight {
    /// 0 unless the schema is installed.
    pub schema_version: usize,
    pub manifest: Option<Manifest>,
    /// Has every configured table that exists or has an entry.
    pub desired: Desired,
    pub catalog: Catalog,
    /// The shape of each table in `desired`, or why it cannot be served.
    pub shapes: BTreeMap<String, Result<Shape, String>>,
    /// The new tables that are missing or unfit.
    pub waiting: Waiting,
    /// The full names of the tables that patterns stand for.
    pub matched: BTreeSet<String>,
    /// What is wrong with the configuration as a whole.
    pub refusals: Vec<String>,
    /// Each table in `desired`, by its name in the configuration.
    labels: BTreeMap<String, String>,
}

impl Preflight {
    pub async fn take(session: &Session, config: &Config) -> Result<Self> {
        config.require_tables()?;
        let row = session.row(manifest::INSTALLED, &[(&config.schema, Type::TEXT)]).await?;
        let (installed, occupied): (bool, bool) = (row.try_get(0)?, row.try_get(1)?);
        let mut preflight = Self {
            schema_version: if installed { migrations::version(session, &config.schema).await? } else { 0 },
            manifest: manifest::read(session, &config.schema, None).await?,
            desired: Desired { settings: config.settings.clone(), tables: BTreeMap::new() },
            catalog: Catalog::default(),
            shapes: BTreeMap::new(),
            waiting: Waiting::new(),
            matched: BTreeSet::new(),
            refusals: Vec::new(),
            labels: BTreeMap::new(),
        };
        if let Some(manifest) = &preflight.manifest {
            require_understood(&manifest.settings)?;
            preflight.desired.settings.sharded = manifest.settings.sharded;
        }
        if occupied && !installed {
            preflight.refusals.push(format!(
                "the schema {:?} holds objects that are not a whole walcache installation: set `schema` to a name of its own",
                config.schema
            ));
        }
        let mut wanted = schema_patterns::expand(session, config).await?;
        preflight.matched = wanted.iter().map(|table| table.typed.clone()).collect();
        wanted.extend(config.tables.iter().filter(|table| table.pattern.is_none()).cloned());
        preflight.look_up_names(session, &wanted).await?;
        preflight.catalog = preflight.desired.catalog(session).await?;
        preflight.take_shapes(&wanted);
        let Self { manifest, desired, catalog, shapes, .. } = &preflight;
        let conflicts = [
            manifest.as_ref().and_then(|old| conflicts::changed_names(&old.settings, &desired.settings)),
            conflicts::foreign_publication(desired, catalog, installed),
            conflicts::overlapping_keys(&desired.settings, &keyed(desired, shapes).collect::<Vec<_>>()),
        ];
        preflight.refusals.extend(conflicts.into_iter().flatten());
        Ok(preflight)
    }

    async fn look_up_names(&mut self, session: &Session, tables: &[WantedTable]) -> Result<()> {
        let candidates: Vec<_> = tables.iter().flat_map(|wanted| wanted.candidates.clone()).collect();
        let catalog = Catalog::read(session, &candidates, None).await?;
        for wanted in tables {
            let is_known =
                |name: &&TableName| catalog.table(name).is_some() || self.entry(&name.to_string()).is_some();
            let Some(name) = wanted.candidates.iter().find(is_known) else {
                self.wait(wanted, catalog::no_such_table(session, &wanted.typed).await.message);
                continue;
            };
            if self.waiting.contains_key(&wanted.typed) {
                continue;
            }
            let (label, options) = (name.to_string(), wanted.options(name.clone()));
            self.labels.insert(wanted.typed.clone(), label.clone());
            if self.desired.tables.insert(label.clone(), options.clone()).is_none_or(|other| other == options)
            {
                continue;
            }
            let twice = format!("{name} is configured twice, under two spellings or patterns: keep one");
            // A schema can appear at any time, and must not stop the others.
            if self.matched.contains(&wanted.typed) && self.entry(&label).is_none() {
                self.desired.tables.remove(&label);
                self.wait(wanted, twice);
            } else {
                self.refusals.push(twice);
            }
        }
        Ok(())
    }

    fn take_shapes(&mut self, tables: &[WantedTable]) {
        for wanted in tables {
            let label = self.labels.get(&wanted.typed);
            let Some((label, options)) = label.and_then(|label| self.desired.tables.get_key_value(label))
            else {
                continue;
            };
            let shape = current_shape(self.entry(label), options, &self.desired.settings, &self.catalog);
            let problem = shape.as_ref().err().filter(|_| self.entry(label).is_none()).cloned();
            self.shapes.insert(label.clone(), shape);
            if let Some(problem) = problem {
                self.wait(wanted, problem);
            }
        }
    }

    fn wait(&mut self, wanted: &WantedTable, reason: String) {
        if let Some(name) = wanted.candidates.first() {
            self.waiting
                .insert(wanted.typed.clone(), WaitingTable { options: wanted.options(name.clone()), reason });
        }
    }

    pub fn is_installed(&self) -> bool {
        self.schema_version > 0
    }

    pub fn entry(&self, label: &str) -> Option<&Definition> {
        Some(&self.manifest.as_ref()?.tables.get(label)?.definition)
    }

    /// Fails with everything that is wrong with the configuration. A table that broke after it was configured is
    /// no fault of the configuration's.
    pub fn accept(self) -> Result<Self> {
        let misconfigured = self.shapes.iter().filter_map(|(label, shape)| {
            let old = self.entry(label)?;
            let was_sound =
                || current_shape(Some(old), &old.options, &self.desired.settings, &self.catalog).is_ok();
            shape.as_ref().err().filter(|_| was_sound())
        });
        let waiting = self.waiting.values().map(|table| &table.reason);
        refuse(self.refusals.iter().chain(waiting).chain(misconfigured))?;
        Ok(self)
    }

    /// Like [`Self::accept`] at a first start. Later, one table's trouble must not keep the daemon from the rest.
    pub fn accept_for_daemon(mut self) -> Result<Self> {
        if self.manifest.is_none() {
            return self.accept();
        }
        refuse(self.refusals.iter())?;
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        self.waiting = waiting.filter(|(typed, _)| self.provisional(typed).is_none()).collect();
        Ok(self)
    }

    /// The options of an unfit table that gets its entry all the same, and then waits there.
    fn provisional(&self, typed: &str) -> Option<&Options> {
        self.desired.tables.get(self.labels.get(typed)?).filter(|options| self.has_provisional_shape(options))
    }

    fn has_provisional_shape(&self, options: &Options) -> bool {
        provisional_shape(&self.desired.settings.prefix, options, &self.catalog).is_some()
    }

    /// What can be written to the manifest: all but the waiting tables.
    pub fn listed(&self) -> Desired {
        let mut listed = self.desired.clone();
        listed.tables.retain(|label, options| {
            self.entry(label).is_some()
                || self.shapes.get(label).is_some_and(Result::is_ok)
                || self.has_provisional_shape(options)
        });
        listed
    }

    /// The options of a table that was waiting, if it may join those in the manifest now. Or else why not.
    pub fn admit(&self, typed: &str) -> Result<&Options, String> {
        if let Some(table) = self.waiting.get(typed) {
            return self.provisional(typed).ok_or_else(|| table.reason.clone());
        }
        let label = self.labels.get(typed);
        let joining =
            keyed(&self.desired, &self.shapes).find(|(options, _)| Some(&options.table.to_string()) == label);
        let (options, shape) = joining.ok_or_else(|| format!("{typed} cannot be served"))?;
        let entries = self.manifest.iter().flat_map(|manifest| manifest.tables.values());
        let others = entries.map(|entry| (&entry.definition.options, &entry.definition.shape));
        let all: Vec<_> = others.chain([(options, shape)]).collect();
        let conflict = self
            .refusals
            .first()
            .cloned()
            .or_else(|| conflicts::overlapping_keys(&self.desired.settings, &all));
        conflict.map_or(Ok(options), Err)
    }

    /// The tables that can be published without harm.
    pub fn sound(&self) -> impl Iterator<Item = (&Options, &Shape, &Table)> {
        keyed(&self.desired, &self.shapes)
            .filter_map(|(options, shape)| Some((options, shape, self.catalog.table(&options.table)?)))
    }

    pub fn sound_tables(&self) -> impl Iterator<Item = &TableName> {
        self.sound().map(|(options, ..)| &options.table)
    }
}

/// The tables that have a shape, and so a pattern for their keys.
fn keyed<'a>(
    desired: &'a Desired,
    shapes: &'a BTreeMap<String, Result<Shape, String>>,
) -> impl Iterator<Item = (&'a Options, &'a Shape)> {
    desired.tables.iter().filter_map(|(label, options)| Some((options, shapes.get(label)?.as_ref().ok()?)))
}

fn refuse<'a>(reasons: impl Iterator<Item = &'a String>) -> Result<()> {
    let reasons: Vec<_> = reasons.map(String::as_str).collect();
    if reasons.is_empty() { Ok(()) } else { Err(Error::usage(reasons.join("\n"))) }
}
