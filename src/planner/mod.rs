//! Decides whether a statement's result may be cached, and what outdates it.
//!
//! A statement's text is never sent to Postgres. It is parsed here, and only its names are looked up.

mod analysis;
mod facts;
mod keys;
#[cfg(test)]
mod lexer_tests;
mod refusal;
mod scans;
mod syntax;
mod worker;

use std::collections::BTreeMap;

use tokio_postgres::types::Type;

use crate::error::{Error, Result};
use crate::postgres::session::{Query, Session};
use crate::protocol::manifest::Manifest;
use crate::protocol::name::TableName;
use crate::protocol::plan::{Cacheable, Decision, Reason, Refusal};
use analysis::{Findings, Views};
use facts::{Configured, Facts};
use refusal::refuse;
use scans::MayTrack;
pub(crate) use scans::{Access, ScanSummary};
use syntax::Names;

const MOST_VIEWS: usize = 64;

pub(crate) struct Planned {
    pub decision: Decision,
    /// The table's label and the column, for each that must leave marks.
    pub tracked: Vec<(String, String)>,
    /// The tables to add to the configuration, if nothing else keeps the statement from being cached.
    pub unmanaged: Vec<TableName>,
    pub scans: Vec<ScanSummary>,
}

impl From<Refusal> for Planned {
    fn from(refusal: Refusal) -> Self {
        Self { decision: Decision::Refused(refusal), tracked: vec![], unmanaged: vec![], scans: vec![] }
    }
}

/// Plans a text from the lexer for a session that searches `schemas`. It fails only if Postgres does.
pub(crate) async fn plan(
    session: &Session,
    manifest: &Manifest,
    text: &str,
    schemas: &[String],
    may_track: MayTrack<'_>,
) -> Result<Planned> {
    let text = text.to_owned();
    let statement = match worker::run(move || syntax::parse_statement(&text)).await {
        Ok(statement) => statement,
        Err(refusal) => return Ok(refusal.into()),
    };
    if schemas.first().is_none_or(|first| first != "pg_catalog")
        || schemas.iter().any(|name| name.contains('\0'))
    {
        let detail =
            "the session searches another schema before pg_catalog: take pg_catalog out of search_path";
        return Ok(refuse(Reason::Unsupported, detail).into());
    }
    let (mut names, mut views) = (statement.names.clone(), Views::new());
    // Each round finds the views that the last one's views read.
    let facts = loop {
        let facts = read_facts(session, &names, schemas).await?;
        let unread = facts.views().filter(|(oid, _)| !views.contains_key(oid));
        let unread: Vec<_> = unread.map(|(oid, definition)| (oid, definition.to_owned())).collect();
        if unread.is_empty() {
            break facts;
        }
        if views.len() + unread.len() > MOST_VIEWS {
            return Ok(refuse(Reason::TooLarge, format!("it reads over {MOST_VIEWS} views: split it")).into());
        }
        for (oid, definition) in unread {
            let view = worker::run(move || syntax::parse_view(&definition)).await;
            view.iter().for_each(|view| names.extend(&view.names));
            views.insert(oid, view);
        }
    };
    let (configured, schemas) = (configured(manifest, &facts), schemas.to_vec());
    let analyze = move || analysis::analyze(&statement, &views, &facts, &configured, &schemas);
    Ok(worker::run(analyze)
        .await
        .map_or_else(Planned::from, |findings| decide(findings, manifest, may_track)))
}

async fn read_facts(session: &Session, names: &Names, searched: &[String]) -> Result<Facts> {
    let schemas: Vec<_> = searched.iter().chain(&names.schemas).collect();
    let [relations, callables, operators] =
        [&names.relations, &names.callables, &names.operators].map(Vec::from_iter);
    let lists = [&schemas, &relations, &callables, &operators].map(|list| (list as _, Type::TEXT_ARRAY));
    let json: String = session.value(include_str!("../../sql/planner/facts.sql"), &lists).await?;
    Facts::parse(&json)
        .map_err(|error| Error::postgres(format!("Postgres described its catalog unexpectedly: {error}")))
}

/// By OID, so that a table that has only taken a configured one's name is not among them.
fn configured(manifest: &Manifest, facts: &Facts) -> BTreeMap<u32, Configured> {
    let find = |relation: &facts::Relation| {
        let label = TableName { schema: relation.schema.clone(), name: relation.name.clone() }.to_string();
        let definition = &manifest.tables.get(&label)?.definition;
        let (options, shape) = (&definition.options, &definition.shape);
        let is_hidden = |column: &&facts::Attribute| {
            let known = shape.columns.iter().find(|known| known.number == column.number);
            // A column that the manifest does not know yet may be an excluded one's successor.
            known.map_or(!options.exclude.is_empty(), |known| !known.cached)
                || options.exclude.contains(&column.name)
                || options.columns.as_ref().is_some_and(|listed| !listed.contains(&column.name))
                || options.hash_key && shape.primary_key.contains(&column.name)
        };
        let hidden = relation.columns.iter().filter(is_hidden).map(|column| column.name.clone()).collect();
        let key = if let [only] = &shape.primary_key[..] { Some(only.clone()) } else { None };
        let may_gain_hidden = options.hides_columns();
        let table = Configured { label, key, hidden, may_gain_hidden, listed: options.lists.concat() };
        (shape.oid == relation.oid).then_some((relation.oid, table))
    };
    facts.relations.iter().filter_map(find).collect()
}

fn decide(findings: Findings, manifest: &Manifest, may_track: MayTrack<'_>) -> Planned {
    let Findings { scans, unmanaged, times, has_secret } = findings;
    let unmanaged: Vec<_> = unmanaged.into_iter().map(|(schema, name)| TableName { schema, name }).collect();
    if !unmanaged.is_empty() {
        let names = unmanaged.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let detail = format!("walcache does not follow {names}: add that to the configuration's tables");
        return Planned { unmanaged, ..refuse(Reason::Unmanaged, detail).into() };
    }
    let tables: BTreeMap<_, _> =
        scans.iter().filter_map(|scan| manifest.tables.get_key_value(&scan.table)).collect();
    let Some(ttl_ms) = tables.values().map(|entry| entry.definition.options.ttl_ms).min() else {
        return refuse(Reason::NoTable, "it reads no table, so there is nothing to save").into();
    };
    let keys = keys::key_ranges(&scans, may_track);
    let walk = scans::arrange(&scans, &keys, may_track);
    let body = Cacheable {
        tables: tables.into_keys().cloned().collect(),
        shared: !has_secret,
        ttl_ms,
        max_size: manifest.settings.max_row_size,
        times: times.into_iter().collect(),
        keys,
        read_set: walk.read_set,
    };
    Planned { decision: Decision::Cacheable(body), tracked: walk.tracked, unmanaged, scans: walk.summaries }
}
