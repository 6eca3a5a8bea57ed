//! Walks an expression, and finds what it may hold.

use super::Analysis;
use super::scope::{Column, Item, Origin, Scope, held_by};
use crate::planner::facts::{Family, Holds};
use crate::planner::refusal::{Allowed, refuse, volatile};
use crate::planner::syntax::{Content, Expr, Form, Name, Value};
use crate::protocol::plan::{Reason, Refusal};

/// They change with no change to the row.
const SYSTEM_COLUMNS: [&str; 6] = ["cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"];

#[derive(Clone, Default)]
pub(super) struct Operand {
    pub holds: Holds,
    pub origin: Option<Origin>,
    /// A string, a parameter or a null, which takes its type from where it stands.
    pub untyped: Option<Value>,
}

impl From<Holds> for Operand {
    fn from(holds: Holds) -> Self {
        Self { holds, ..Self::default() }
    }
}

impl From<&Column> for Operand {
    fn from(column: &Column) -> Self {
        Self { holds: column.holds, origin: column.origin.clone(), untyped: None }
    }
}

impl Operand {
    pub fn family(&self) -> Option<Family> {
        self.origin.as_ref().map(|origin| origin.family)
    }
}

/// What operands hold once Postgres has given them one type. Those that have a type decide it.
pub(super) fn common<'o>(operands: impl Iterator<Item = &'o Operand> + Clone) -> Holds {
    let has_typed = operands.clone().any(|operand| operand.untyped.is_none());
    Holds::union(
        operands.filter(|operand| operand.untyped.is_none() == has_typed).map(|operand| operand.holds),
    )
}

impl Analysis<'_> {
    /// For a place where it is not known what type a value would get.
    pub(super) fn expression(&mut self, expr: &Expr, scope: &Scope<'_>) -> Allowed<Operand> {
        let operand = self.operand(expr, scope)?;
        self.read_as(&operand, Holds::ANYTHING);
        Ok(Operand { untyped: None, ..operand })
    }

    pub(super) fn all(&mut self, exprs: &[Expr], scope: &Scope<'_>) -> Allowed<Holds> {
        exprs.iter().try_fold(Holds::NEITHER, |holds, expr| Ok(holds | self.expression(expr, scope)?.holds))
    }

    /// The caller must say what a value is read as.
    pub(super) fn operand(&mut self, expr: &Expr, scope: &Scope<'_>) -> Allowed<Operand> {
        self.spend(1)?;
        Ok(match expr {
            Expr::Value(value) => self.value(value),
            Expr::Column(qualifiers, name) => self.column(qualifiers, name.as_deref(), scope)?,
            Expr::Call(call) => self.call(call, scope)?.into(),
            Expr::Operation(operation) => self.operation(operation, scope)?.0.into(),
            Expr::Cast(operand, target) => self.cast(operand, target, scope)?,
            Expr::Collate(operand) if matches!(**operand, Expr::Value(_) | Expr::Collate(_)) => {
                (self.expression(operand, scope)?.holds | Holds::ANYTHING).into()
            }
            Expr::Collate(operand) => self.expression(operand, scope)?.holds.into(),
            Expr::Field(row, name) => {
                let holds = self.expression(row, scope)?.holds;
                let called = name.as_deref().map(|name| self.field(name)).transpose()?.flatten();
                (holds | called.unwrap_or_default()).into()
            }
            Expr::Subscript(container, bounds) => {
                self.all(bounds, scope)?;
                // An extension's container may give text.
                let holds = self.expression(container, scope)?.holds;
                if holds == Holds::NEITHER { Holds::TEXT } else { holds }.into()
            }
            Expr::Array(elements) => self.unify(elements, scope)?.into(),
            Expr::Choice { options, tests } => {
                self.all(tests, scope)?;
                self.unify(options, scope)?.into()
            }
            Expr::And(parts) | Expr::Or(parts) | Expr::Test(parts) => {
                self.all(parts, scope).map(|_| Operand::default())?
            }
            Expr::IsNull(operand) => self.expression(operand, scope).map(|_| Operand::default())?,
            Expr::Opaque(parts) => (self.all(parts, scope)? | Holds::ANYTHING).into(),
            Expr::Exists(select) => self.select(select, scope).map(|_| Operand::default())?,
            Expr::Subquery(select) => held_by(&self.select(select, scope)?.columns).into(),
            Expr::Quantified { left, operator, select, .. } => {
                self.quantified(left, operator, select, scope).map(|_| Operand::default())?
            }
        })
    }

    pub(super) fn operands(&mut self, exprs: &[Expr], scope: &Scope<'_>) -> Allowed<Vec<Operand>> {
        exprs.iter().map(|expr| self.operand(expr, scope)).collect()
    }

    pub(super) fn read_as(&mut self, operand: &Operand, holds: Holds) {
        if let Some(Value { content: Some(Content::Input(number)), .. }) = operand.untyped
            && holds.any(Holds::TIMES)
        {
            self.findings.times.insert(number);
        }
    }

    pub(super) fn count_use(&mut self, value: Option<&Value>, family: Option<Family>) {
        if let Some(Value { form: Form::Parameter, content: Some(Content::Input(number)) }) = value {
            *self.uses.entry((*number, family)).or_default() += 1;
        }
    }

    fn value(&mut self, value: &Value) -> Operand {
        self.count_use(Some(value), None);
        // What it is if nothing else decides. A parameter may have been declared as anything.
        let holds = match value.form {
            Form::String | Form::Null => Holds::TEXT,
            Form::Parameter => Holds::ANYTHING,
            Form::Integer | Form::Boolean | Form::Other => return Operand::default(),
        };
        Operand { holds, origin: None, untyped: Some(value.clone()) }
    }

    fn unify(&mut self, exprs: &[Expr], scope: &Scope<'_>) -> Allowed<Holds> {
        let operands = self.operands(exprs, scope)?;
        let holds = common(operands.iter());
        operands.iter().for_each(|operand| self.read_as(operand, holds));
        Ok(holds)
    }

    fn column(&mut self, qualifiers: &[String], name: Option<&str>, scope: &Scope<'_>) -> Allowed<Operand> {
        let Some(name) = name else { return self.whole_row(self.item(qualifiers, scope)?) };
        if qualifiers.is_empty() {
            return self.unqualified(name, scope)?.ok_or_else(|| no_such("column", name));
        }
        let item = self.item(qualifiers, scope)?;
        self.spend(item.columns.len() / 8)?;
        if let Some(column) = item.columns.iter().find(|column| column.is_named(name)) {
            self.read_all([column])?;
            return Ok(column.into());
        }
        check_not_system(name)?;
        let unknown = || item.columns.iter().filter(|column| column.name.is_none());
        self.read_all(unknown())?;
        match self.field(name)? {
            Some(result) => self.read_row(&item.columns).map(|()| (result | held_by(unknown())).into()),
            None if unknown().next().is_some() => Ok(held_by(unknown()).into()),
            None => Err(no_such("column", name)),
        }
    }

    /// Judges everything that the name may mean. `None` if that is nothing.
    pub(super) fn unqualified(&mut self, name: &str, scope: &Scope<'_>) -> Allowed<Option<Operand>> {
        let mut nearer = None;
        for rows in scope.levels() {
            self.spend(1 + rows.columns.len() / 8)?;
            if let Some(column) = rows.columns.iter().find(|column| column.is_named(name)) {
                self.read_all([column])?;
                return Ok(Some(
                    nearer.map_or_else(|| column.into(), |holds| Operand::from(column.holds | holds)),
                ));
            }
            check_not_system(name)?;
            for unknown in rows.columns.iter().filter(|column| column.name.is_none()) {
                self.read_all([unknown])?;
                nearer = Some(unknown.holds | nearer.unwrap_or_default());
            }
        }
        match scope.item(&[name.to_owned()]) {
            // A function that gives one value has its alias for a column.
            Some(Item { columns, .. }) if matches!(columns[..], [Column { name: None, .. }]) => {
                self.read_all(columns).map(|()| Some((held_by(columns) | nearer.unwrap_or_default()).into()))
            }
            Some(item) => self.whole_row(item).map(Some),
            None => Ok(nearer.map(Operand::from)),
        }
    }

    pub(super) fn item<'s>(&self, qualifiers: &[String], scope: &'s Scope<'s>) -> Allowed<&'s Item> {
        scope.item(qualifiers).ok_or_else(|| no_such("table", &qualifiers.join(".")))
    }

    fn whole_row(&mut self, item: &Item) -> Allowed<Operand> {
        self.read_row(&item.columns).map(|()| Holds::ANYTHING.into())
    }

    /// What `x.name` gives if it can be the call `name(x)`.
    fn field(&mut self, name: &str) -> Allowed<Option<Holds>> {
        self.function(&Name::bare(name), &[Holds::ANYTHING.into()], false)
    }

    /// For `*` and a whole row, which also read the columns that are added later.
    pub(super) fn read_row(&mut self, columns: &[Column]) -> Allowed<()> {
        self.findings.has_secret |= columns.iter().any(|column| column.may_gain_hidden);
        self.read_all(columns)
    }

    pub(super) fn read_all<'c>(&mut self, columns: impl IntoIterator<Item = &'c Column>) -> Allowed<()> {
        for column in columns {
            self.spend(1)?;
            self.findings.has_secret |= column.is_hidden;
            if column.is_unstable {
                let name = column.name.as_deref().unwrap_or("a column");
                let detail =
                    format!("the text of {name} depends on more than its row, by its type: leave it out");
                return Err(refuse(Reason::Volatile, detail));
            }
        }
        Ok(())
    }
}

fn check_not_system(name: &str) -> Allowed<()> {
    if SYSTEM_COLUMNS.contains(&name) { Err(volatile(&format!("the system column {name}"))) } else { Ok(()) }
}

pub(super) fn no_such(what: &str, name: &str) -> Refusal {
    refuse(Reason::Unsupported, format!("it names the {what} {name}, which was not found: correct the name"))
}
