//! Finds the equalities in a condition, and the bounds of a primary key.
//!
//! An equality may limit a scan only if the result would be the same with every row that fails it deleted.

use super::Analysis;
use super::expressions::Operand;
use super::scope::{Origin, Scope};
use super::select::Output;
use crate::planner::facts::{Family, Holds};
use crate::planner::refusal::Allowed;
use crate::planner::scans::{Equals, Limit};
use crate::planner::syntax::{Content, Expr, Form, Name, Operation, Select, Syntax, Value};

/// Any of a scan's equalities is enough, so more need not be kept.
const MOST_LIMITS: usize = 16;

/// It holds wherever the condition is true.
#[derive(Clone)]
pub(super) struct Equality {
    column: Origin,
    equals: Equals,
}

impl Analysis<'_> {
    /// For a place where a condition that is false and one that is null come to the same.
    pub(super) fn condition(
        &mut self,
        condition: Option<&Expr>,
        scope: &Scope<'_>,
    ) -> Allowed<Vec<Equality>> {
        let Some(condition) = condition else { return Ok(Vec::new()) };
        Ok(match condition {
            Expr::And(parts) => {
                let parts = parts.iter().map(|part| self.condition(Some(part), scope));
                parts.collect::<Allowed<Vec<_>>>()?.into_iter().flatten().take(MOST_LIMITS * 16).collect()
            }
            Expr::Or(parts) => {
                let parts = parts.iter().map(|part| self.condition(Some(part), scope));
                parts.collect::<Allowed<Vec<_>>>()?.into_iter().reduce(either).unwrap_or_default()
            }
            Expr::Operation(operation) => self.operation(operation, scope)?.1,
            Expr::IsNull(operand) => is_null(&self.expression(operand, scope)?).into_iter().collect(),
            Expr::Exists(select) => self.select(select, scope)?.implies,
            Expr::Quantified { left, operator, is_any: true, select } => {
                let (equalities, output) = self.quantified(left, operator, select, scope)?;
                self.limit(&output.scans, &equalities);
                equalities
            }
            other => self.expression(other, scope).map(|_| Vec::new())?,
        })
    }

    /// `scans` are those whose rows are dropped where the equalities fail.
    pub(super) fn limit(&mut self, scans: &[usize], equalities: &[Equality]) {
        for Equality { column, equals } in equalities.iter().filter(|it| scans.contains(&it.column.scan)) {
            let Origin { family, rows_per_value, .. } = *column;
            let limits = &mut self.findings.scans[column.scan].limits;
            if limits.len() < MOST_LIMITS {
                limits.push(Limit {
                    column: column.column.to_string(),
                    family,
                    rows_per_value,
                    equals: equals.clone(),
                });
            }
        }
    }

    pub(super) fn operation(
        &mut self,
        operation: &Operation,
        scope: &Scope<'_>,
    ) -> Allowed<(Holds, Vec<Equality>)> {
        let Operation { operators, syntax, left: left_expr, rights: right_exprs } = operation;
        let left = left_expr.as_ref().map(|left| self.operand(left, scope)).transpose()?;
        let rights = self.operands(right_exprs, scope)?;
        let mut holds = Holds::NEITHER;
        for (operator, right) in operators.iter().flat_map(|it| rights.iter().map(move |right| (it, right))) {
            holds = holds | self.operator(operator, &Vec::from_iter(left.iter().chain([right]).cloned()))?;
        }
        if let (Syntax::Between, Some(left), [first, last]) = (syntax, &left, &right_exprs[..]) {
            let bounds = [self.bound(left, first, Equals::AtLeast), self.bound(left, last, Equals::AtMost)];
            return Ok((holds, bounds.into_iter().flatten().collect()));
        }
        let (Some(left), Some(left_expr), [operator]) = (&left, left_expr, &operators[..]) else {
            return Ok((holds, Vec::new()));
        };
        if is_one_of(operator, &["=", "<>", "<", "<=", ">", ">="]) {
            self.count_comparisons(left, &rights);
        }
        let pin = |column, exprs, is_array| self.pin(column, exprs, is_array);
        let equalities = match (syntax, &rights[..], &right_exprs[..]) {
            (Syntax::NullIf, ..) => {
                return Ok((left.holds | Holds::union(rights.iter().map(|it| it.holds)), Vec::new()));
            }
            // To take in the bound itself only adds a mark.
            (Syntax::Plain, _, [first]) if is_one_of(operator, &[">", ">="]) => {
                self.bound(left, first, Equals::AtLeast).into_iter().collect()
            }
            (Syntax::Plain, _, [last]) if is_one_of(operator, &["<", "<="]) => {
                self.bound(left, last, Equals::AtMost).into_iter().collect()
            }
            _ if !is_one_of(operator, &["="]) => Vec::new(),
            // No row meets it, or with `transform_null_equals` those with a null do.
            (Syntax::Plain, _, [Expr::Value(Value { form: Form::Null, .. })]) => {
                is_null(left).into_iter().collect()
            }
            (Syntax::Plain, [right], _) => {
                let pins =
                    [pin(left, right_exprs, false), pin(right, std::slice::from_ref(left_expr), false)];
                pins.into_iter().flatten().chain(link(left, right)).collect()
            }
            (Syntax::In, ..) => pin(left, right_exprs, false).into_iter().collect(),
            (Syntax::Any, _, [array]) => match self.elements(array, left.family()) {
                Some(elements) => pin(left, elements, false).into_iter().collect(),
                None => pin(left, right_exprs, true).into_iter().collect(),
            },
            _ => Vec::new(),
        };
        Ok((holds, equalities))
    }

    fn count_comparisons(&mut self, left: &Operand, rights: &[Operand]) {
        if left.family().is_some() && rights.iter().all(|right| right.untyped.is_some()) {
            rights.iter().for_each(|right| self.count_use(right.untyped.as_ref(), left.family()));
        }
        if let [right] = rights
            && right.family().is_some()
        {
            self.count_use(left.untyped.as_ref(), right.family());
        }
    }

    pub(super) fn compare(
        &mut self,
        operator: &Name,
        left: &Operand,
        right: &Operand,
    ) -> Allowed<Vec<Equality>> {
        self.operator(operator, &[left.clone(), right.clone()])?;
        Ok(if is_one_of(operator, &["="]) { link(left, right) } else { Vec::new() })
    }

    pub(super) fn quantified(
        &mut self,
        left: &Expr,
        operator: &Name,
        select: &Select,
        scope: &Scope<'_>,
    ) -> Allowed<(Vec<Equality>, Output)> {
        let (left, output) = (self.operand(left, scope)?, self.select(select, scope)?);
        let right = if let [only] = &output.columns[..] { only.into() } else { Holds::ANYTHING.into() };
        Ok((self.compare(operator, &left, &right)?, output))
    }

    fn pin(&self, operand: &Operand, exprs: &[Expr], is_array: bool) -> Option<Equality> {
        let column = operand.origin.clone()?;
        let values: Vec<_> =
            exprs.iter().map(|expr| self.constant(expr, column.family, is_array)).collect::<Option<_>>()?;
        // A view's text is written under our settings, and its values would be read under the caller's.
        let is_portable = |value: &Content| match value {
            Content::Literal(text) => !operand.holds.any(Holds::TIMES) && !text.contains('\\'),
            Content::Input(_) => true,
        };
        values
            .iter()
            .all(is_portable)
            .then_some(Equality { column, equals: Equals::Values { values, is_array } })
    }

    fn bound(&self, operand: &Operand, expr: &Expr, side: fn(Content) -> Equals) -> Option<Equality> {
        let is_key =
            |column: &Origin| self.findings.scans[column.scan].key.as_deref() == Some(&*column.column);
        let column = operand.origin.clone().filter(is_key)?;
        Some(Equality { equals: side(self.constant(expr, column.family, false)?), column })
    }

    /// The value, if it is one of the family as it is written.
    fn constant(&self, expr: &Expr, family: Family, is_array: bool) -> Option<Content> {
        match expr {
            Expr::Value(Value { form: Form::Parameter | Form::String, content }) => content.clone(),
            Expr::Value(Value { form: Form::Integer, content }) if family == Family::Integer => {
                content.clone()
            }
            Expr::Value(Value { form: Form::Boolean, content }) if family == Family::Boolean => {
                content.clone()
            }
            Expr::Cast(operand, target)
                if target.is_array == is_array && self.cast_family(target) == Some(family) =>
            {
                // Prisma casts an enum's value by way of text.
                let is_cast_to_text = matches!(&**operand, Expr::Cast(_, first) if self.cast_family(first) == Some(Family::Text));
                self.constant(operand, if is_cast_to_text { Family::Text } else { family }, is_array)
            }
            _ => None,
        }
    }

    fn elements<'e>(&self, array: &'e Expr, family: Option<Family>) -> Option<&'e [Expr]> {
        match array {
            Expr::Array(elements) => Some(elements),
            Expr::Cast(operand, target) if target.is_array && self.cast_family(target) == family => {
                self.elements(operand, family)
            }
            _ => None,
        }
    }
}

fn is_one_of(operator: &Name, names: &[&str]) -> bool {
    names.contains(&operator.name.as_str())
        && operator.schema.as_ref().is_none_or(|schema| schema == "pg_catalog")
}

fn link(left: &Operand, right: &Operand) -> Vec<Equality> {
    let one_way = |column: &Origin, source: &Origin| Equality {
        column: column.clone(),
        equals: Equals::Column { scan: source.scan, column: source.column.to_string() },
    };
    match (&left.origin, &right.origin) {
        (Some(left), Some(right)) if left.family == right.family => {
            vec![one_way(left, right), one_way(right, left)]
        }
        _ => Vec::new(),
    }
}

/// Deleting a row can make an outer join give a null, so that null limits nothing.
fn is_null(operand: &Operand) -> Option<Equality> {
    let column = operand.origin.clone().filter(|column| !column.may_be_padded)?;
    Some(Equality { column, equals: Equals::Null })
}

/// What holds where one or the other does: a column that both pin has one of all their values.
fn either(mut first: Vec<Equality>, second: Vec<Equality>) -> Vec<Equality> {
    first.retain_mut(|Equality { column, equals }| {
        let more = second.iter().find_map(|other| match &other.equals {
            Equals::Values { values, is_array: false } if other.column == *column => Some(values),
            _ => None,
        });
        let (Equals::Values { values, is_array: false }, Some(more)) = (equals, more) else { return false };
        values.extend(more.iter().cloned());
        true
    });
    first
}
