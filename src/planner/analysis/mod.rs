//! Walks a statement with the catalog's facts. It refuses what may depend on more than rows and values, and
//! finds the scans of tables, each with the equalities that limit it.

mod calls;
mod conditions;
mod expressions;
mod from;
mod scope;
mod select;

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Configured, Facts, Family, Holds};
use super::refusal::{Allowed, refuse};
use super::scans::{Equals, Scan};
use super::syntax::{Content, Name, Statement};
use crate::protocol::plan::{Reason, ValueNumber};
use scope::Scope;

/// A short text can stand for a huge tree, by views of views or `*, *` over `*, *`.
const MOST_STEPS: usize = 2_000_000;
const MOST_SCANS: usize = 256;

/// By OID. One that is refused matters only if the statement turns out to read it.
pub(super) type Views = BTreeMap<u32, Allowed<Statement>>;

#[derive(Default)]
pub(super) struct Findings {
    pub scans: Vec<Scan>,
    /// The schema and name of each table that could be configured, and is not.
    pub unmanaged: BTreeSet<(String, String)>,
    pub times: BTreeSet<ValueNumber>,
    pub has_secret: bool,
}

struct Analysis<'a> {
    facts: &'a Facts,
    views: &'a Views,
    configured: &'a BTreeMap<u32, Configured>,
    schemas: &'a [String],
    /// The views whose text is being walked, outermost first.
    open_views: Vec<u32>,
    /// What the user's implicit casts can make of a value that was not so before.
    implied: Holds,
    /// How often each parameter is used, and how often as a value of each family.
    uses: BTreeMap<(ValueNumber, Option<Family>), usize>,
    steps: usize,
    findings: Findings,
}

pub(super) fn analyze(
    statement: &Statement,
    views: &Views,
    facts: &Facts,
    configured: &BTreeMap<u32, Configured>,
    schemas: &[String],
) -> Allowed<Findings> {
    let holds = |oid| facts.types.traits(oid).holds;
    let implicit = facts.casts.iter().filter(|cast| cast.context == 'i');
    let mut analysis = Analysis {
        facts,
        views,
        configured,
        schemas,
        open_views: Vec::new(),
        implied: Holds::union(implicit.map(|cast| holds(cast.target).without(holds(cast.source)))),
        uses: BTreeMap::new(),
        steps: 0,
        findings: Findings::default(),
    };
    analysis.check_casts(|cast| cast.context != 'e')?;
    analysis.select(&statement.select, &Scope::default())?;
    Ok(analysis.finish())
}

impl<'a> Analysis<'a> {
    fn spend(&mut self, steps: usize) -> Allowed<()> {
        self.steps += steps;
        if self.steps > MOST_STEPS || self.findings.scans.len() > MOST_SCANS {
            let detail =
                format!("with its views it has over {MOST_SCANS} tables, or too many columns: split it");
            return Err(refuse(Reason::TooLarge, detail));
        }
        Ok(())
    }

    /// The schemas in which Postgres looks for a name, in order. A view's text qualifies all but `pg_catalog`'s.
    fn path<'n>(&self, name: &'n Name) -> &'n [String]
    where
        'a: 'n,
    {
        match &name.schema {
            Some(schema) => std::slice::from_ref(schema),
            None if self.open_views.is_empty() => self.schemas,
            None => self.schemas.get(..1).unwrap_or_default(),
        }
    }

    fn finish(self) -> Findings {
        let Self { mut findings, uses, .. } = self;
        let has_secret = findings.has_secret;
        for scan in &mut findings.scans {
            scan.limits.retain(|limit| {
                let values = match &limit.equals {
                    Equals::Values { values, .. } => values,
                    Equals::AtLeast(value) | Equals::AtMost(value) => std::slice::from_ref(value),
                    Equals::Null | Equals::Column { .. } => &[],
                };
                values.iter().all(|value| match value {
                    // A parameter takes its type from its first use, and may be another value in that type.
                    Content::Input(number) => {
                        let all = uses.get(&(*number, None));
                        all.is_none_or(|all| *all == 1) || all == uses.get(&(*number, Some(limit.family)))
                    }
                    // The plan goes to Redis, and a view may compare a secret with this.
                    Content::Literal(_) => !has_secret,
                })
            });
        }
        findings
    }
}
