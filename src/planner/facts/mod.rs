//! What the catalog says about the names in a statement.

mod stable;
mod types;

use std::collections::BTreeMap;

use serde::Deserialize;

pub(super) use types::{Family, Holds, Types};

/// Postgres numbers its own objects below this.
const FIRST_USER_OID: u32 = 16384;

pub(super) struct Facts {
    pub relations: Vec<Relation>,
    pub functions: BTreeMap<String, Vec<Routine>>,
    /// Of every schema, since a view's text does not say where some of its operators are.
    pub operators: BTreeMap<String, Vec<Routine>>,
    /// Those that Postgres does not come with.
    pub casts: Vec<Cast>,
    pub types: Types,
}

#[derive(Deserialize)]
pub(super) struct Relation {
    pub schema: String,
    pub name: String,
    pub oid: u32,
    /// As in `pg_class.relkind`.
    pub kind: char,
    pub is_partition: bool,
    pub row_security: bool,
    pub view_definition: Option<String>,
    pub columns: Vec<Attribute>,
}

#[derive(Deserialize)]
pub(super) struct Attribute {
    pub name: String,
    pub number: i16,
    pub type_oid: u32,
    /// It is in the stream, and its collation takes no two different strings for equal.
    pub is_plain: bool,
    /// How many rows share a value, if that is known.
    pub rows_per_value: Option<f64>,
}

/// A function, or an operator with its function.
#[derive(Deserialize)]
pub(super) struct Routine {
    pub oid: u32,
    pub schema: String,
    /// The worst of its own, its support functions' and its defaults', as in `pg_proc.provolatile`.
    pub volatility: char,
    /// A variadic one is given as its element.
    pub parameters: Vec<u32>,
    pub defaults: usize,
    pub is_variadic: bool,
    pub result: u32,
}

#[derive(Deserialize)]
pub(super) struct Cast {
    pub source: u32,
    pub target: u32,
    /// As in `pg_cast.castcontext`.
    pub context: char,
    /// As in `pg_cast.castmethod`.
    pub method: char,
    pub is_immutable: bool,
}

/// What the manifest says about a table.
pub(super) struct Configured {
    pub label: String,
    /// Its primary key, if that is one column.
    pub key: Option<String>,
    /// The columns that must not reach Redis.
    pub hidden: Vec<String>,
    /// A column that is added may be hidden from the start.
    pub may_gain_hidden: bool,
    /// The columns in its `lists`.
    pub listed: Vec<String>,
}

impl Facts {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        let (relations, functions, operators, casts, types) = serde_json::from_str(json)?;
        Ok(Self { relations, functions, operators, casts, types: Types::new(types) })
    }

    pub fn views(&self) -> impl Iterator<Item = (u32, &str)> {
        self.relations.iter().filter_map(|view| Some((view.oid, view.view_definition.as_deref()?)))
    }

    /// The casts of the user's whose result depends on more than their argument.
    pub fn unstable_casts(&self) -> impl Iterator<Item = &Cast> {
        let reads_a_time =
            |cast: &Cast| cast.method == 'i' && self.types.traits(cast.target).holds.any(Holds::TIMES);
        self.casts.iter().filter(move |cast| !cast.is_immutable || reads_a_time(cast))
    }

    /// The family of a column's type, unless an `=` or a cast of the user's may make other values equal.
    pub fn family(&self, type_oid: u32) -> Option<Family> {
        let family = self.types.traits(type_oid).family?;
        let is_member = |oid: &u32| self.types.traits(*oid).family == Some(family);
        let concerns = |types: &[u32]| {
            types.iter().any(is_member) && types.iter().all(|oid| is_member(oid) || *oid < FIRST_USER_OID)
        };
        let mut operators = self.operators.get("=").into_iter().flatten().filter(|it| !it.is_built_in());
        let mut casts = self.casts.iter().filter(|cast| cast.method == 'f' && is_member(&cast.target));
        let is_redefined = operators.any(|operator| concerns(&operator.parameters))
            || casts.any(|cast| {
                concerns(&[cast.source, cast.target]) && self.types.traits(cast.source).holds == Holds::TEXT
            });
        (!is_redefined).then_some(family)
    }
}

impl Relation {
    pub fn is_built_in(&self) -> bool {
        self.oid < FIRST_USER_OID
    }
}

impl Routine {
    pub fn is_built_in(&self) -> bool {
        self.oid < FIRST_USER_OID
    }

    pub fn takes(&self, count: usize) -> bool {
        count + self.defaults >= self.parameters.len() && (self.is_variadic || count <= self.parameters.len())
    }

    pub fn parameter(&self, position: usize) -> u32 {
        self.parameters.get(position).or(self.parameters.last()).copied().unwrap_or_default()
    }

    /// Its result follows from its arguments, and from settings that are in the session's digest.
    pub fn is_repeatable(&self, name: &str, types: &Types) -> bool {
        // A time of day gets the offset that its zone has today.
        let has_zoned_time =
            || self.parameters.iter().any(|oid| types.traits(*oid).holds == Holds::ZONED_TIME);
        self.volatility == 'i'
            || self.volatility == 's' && self.is_built_in() && stable::is_allowed(name) && !has_zoned_time()
    }
}
