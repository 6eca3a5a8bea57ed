//! A statement, reduced to what bears on its plan.

use std::collections::BTreeSet;

use crate::protocol::plan::ValueNumber;

pub(crate) struct Statement {
    pub select: Select,
    pub names: Names,
}

/// What to look up in the catalog.
#[derive(Clone, Default)]
pub(crate) struct Names {
    pub schemas: BTreeSet<String>,
    pub relations: BTreeSet<String>,
    /// Functions and types, since `date(x)` and `x.date` can each mean either.
    pub callables: BTreeSet<String>,
    pub operators: BTreeSet<String>,
}

impl Names {
    pub fn extend(&mut self, other: &Self) {
        self.schemas.extend(other.schemas.iter().cloned());
        self.relations.extend(other.relations.iter().cloned());
        self.callables.extend(other.callables.iter().cloned());
        self.operators.extend(other.operators.iter().cloned());
    }
}

pub(crate) struct Name {
    pub schema: Option<String>,
    pub name: String,
}

impl Name {
    pub fn bare(name: &str) -> Self {
        Self { schema: None, name: name.to_owned() }
    }
}

pub(crate) struct Select {
    pub with: Vec<(Alias, Select)>,
    pub is_recursive: bool,
    /// The two sides of a `UNION`, `INTERSECT` or `EXCEPT`.
    pub branches: Vec<Select>,
    pub from: Vec<Source>,
    pub filter: Option<Expr>,
    /// The columns of `VALUES` are here too.
    pub targets: Vec<Target>,
    /// What it sorts, groups and tells rows apart by. These may name a target.
    pub keys: Vec<Expr>,
    /// `HAVING`, and what named windows are made of.
    pub others: Vec<Expr>,
    /// `LIMIT` and `OFFSET`.
    pub bounds: Vec<Expr>,
    /// A condition on a column of its result would do the same in its `WHERE`.
    pub admits_conditions: bool,
    /// It gives no row unless one meets its `WHERE`, which is not so with an aggregate.
    pub needs_a_row: bool,
}

pub(crate) struct Target {
    /// `None` where Postgres makes one up.
    pub name: Option<String>,
    pub value: Expr,
}

pub(crate) struct Alias {
    pub name: String,
    pub columns: Vec<String>,
}

/// An entry of `FROM`.
pub(crate) struct Source {
    pub kind: SourceKind,
    pub alias: Option<Alias>,
}

pub(crate) enum SourceKind {
    Relation(Name),
    Subquery { select: Box<Select>, is_lateral: bool },
    Functions(Vec<Expr>),
    Join(Box<Join>),
}

pub(crate) struct Join {
    pub left: Source,
    pub right: Source,
    /// Rows of that side stay, beside nulls, when nothing matches them.
    pub keeps_left: bool,
    pub keeps_right: bool,
    pub on: Option<Expr>,
    pub using: Vec<String>,
}

pub(crate) enum Expr {
    Value(Value),
    /// The qualifiers, and the name or else `*`.
    Column(Vec<String>, Option<String>),
    Call(Box<Call>),
    Operation(Box<Operation>),
    Cast(Box<Expr>, TypeName),
    Collate(Box<Expr>),
    /// `(x).name`, or else `(x).*`.
    Field(Box<Expr>, Option<String>),
    Subscript(Box<Expr>, Vec<Expr>),
    Array(Vec<Expr>),
    /// `CASE`, `COALESCE` and the like: one of the `options`, all of which are given one type.
    Choice {
        options: Vec<Expr>,
        tests: Vec<Expr>,
    },
    And(Vec<Expr>),
    Or(Vec<Expr>),
    IsNull(Box<Expr>),
    /// Any other truth value or number that is made from these with no function.
    Test(Vec<Expr>),
    /// Something of unknown type that is made from these with no function, such as a row.
    Opaque(Vec<Expr>),
    Exists(Box<Select>),
    /// A subquery as a value or an array.
    Subquery(Box<Select>),
    /// `IN`, `ANY` or `ALL` with a subquery.
    Quantified {
        left: Box<Expr>,
        operator: Name,
        is_any: bool,
        select: Box<Select>,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Value {
    pub form: Form,
    /// `None` if it cannot be told, as with `-1`, which the parser makes of two tokens.
    pub content: Option<Content>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Parameter,
    String,
    Null,
    Integer,
    Boolean,
    /// A decimal number or a bit string.
    Other,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Content {
    /// Only the reader knows it.
    Input(ValueNumber),
    Literal(String),
}

pub(crate) struct Call {
    pub function: Name,
    pub arguments: Vec<Expr>,
    /// Some arguments are given by name, so their order says nothing.
    pub has_names: bool,
    /// Its `ORDER BY`, `FILTER` and window.
    pub clauses: Vec<Expr>,
}

/// Each of the operators, between `left` and each of `rights`.
pub(crate) struct Operation {
    pub operators: Vec<Name>,
    pub syntax: Syntax,
    pub left: Option<Expr>,
    pub rights: Vec<Expr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    Plain,
    In,
    Any,
    Between,
    NullIf,
    Other,
}

pub(crate) struct TypeName {
    pub name: Name,
    pub is_array: bool,
    /// As in `varchar(3)`, which changes a value.
    pub has_modifier: bool,
}
