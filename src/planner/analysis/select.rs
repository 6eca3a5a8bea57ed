//! Walks a `SELECT`.

use super::Analysis;
use super::conditions::Equality;
use super::scope::{Column, Rows, Scope, held_by, rename};
use crate::planner::facts::Holds;
use crate::planner::refusal::Allowed;
use crate::planner::syntax::{Expr, Select, Target};

/// What a `SELECT` shows to the query around it.
pub(super) struct Output {
    pub columns: Vec<Column>,
    /// The scans that a condition on those columns limits.
    pub scans: Vec<usize>,
    /// What must hold if it gives a row.
    pub implies: Vec<Equality>,
}

impl Analysis<'_> {
    pub(super) fn select(&mut self, select: &Select, outer: &Scope<'_>) -> Allowed<Output> {
        let named = self.named_queries(select, outer)?;
        let outer = &outer.with_named(&named);
        let mut rows = Rows::default();
        for source in &select.from {
            let added = self.source(source, outer, &outer.with_rows(&rows))?;
            rows.append(added);
        }
        if let [left, right] = &select.branches[..] {
            rows.columns = self.set_operation(left, right, outer)?;
        }
        let scope = &outer.with_rows(&rows);
        let equalities = self.condition(select.filter.as_ref(), scope)?;
        self.limit(&rows.scans, &equalities);
        let mut columns = if select.branches.is_empty() { Vec::new() } else { rows.columns.clone() };
        for target in &select.targets {
            self.target(target, scope, &rows, &mut columns)?;
        }
        self.keys(&select.keys, &columns, scope)?;
        self.all(&select.others, scope)?;
        for bound in &select.bounds {
            self.operand(bound, scope)?;
        }
        columns.iter_mut().for_each(Column::pad);
        Ok(Output {
            columns,
            scans: if select.admits_conditions { rows.scans } else { Vec::new() },
            implies: if select.needs_a_row { equalities } else { Vec::new() },
        })
    }

    /// Each is walked once however often it is read, so nothing outside it limits its scans.
    fn named_queries<'q>(
        &mut self,
        select: &'q Select,
        outer: &Scope<'_>,
    ) -> Allowed<Vec<(&'q str, Vec<Column>)>> {
        let mut named = Vec::new();
        for (alias, query) in select.with.iter().filter(|_| select.is_recursive) {
            let first =
                std::iter::successors(Some(query), |query| query.branches.first()).last().unwrap_or(query);
            let columns =
                first.targets.iter().map(|target| Column::unknown(target.name.as_deref(), Holds::ANYTHING));
            named.push((alias.name.as_str(), rename(columns.collect(), &alias.columns)));
        }
        for (position, (alias, query)) in select.with.iter().enumerate() {
            let columns = rename(self.select(query, &outer.with_named(&named))?.columns, &alias.columns);
            match named.get_mut(position) {
                Some((_, guessed)) => *guessed = columns,
                None => named.push((&alias.name, columns)),
            }
        }
        Ok(named)
    }

    fn set_operation(&mut self, left: &Select, right: &Select, scope: &Scope<'_>) -> Allowed<Vec<Column>> {
        let (left, right) = (self.select(left, scope)?.columns, self.select(right, scope)?.columns);
        self.spend(left.len())?;
        let are_aligned = left.iter().chain(&right).all(|column| column.name.is_some());
        let either = held_by(left.iter().chain(&right));
        let merge = |(position, column): (usize, &Column)| {
            let holds = right
                .get(position)
                .filter(|_| are_aligned)
                .map_or(either, |other| column.holds | other.holds);
            Column::unknown(column.name.as_deref(), holds)
        };
        Ok(left.iter().enumerate().map(merge).collect())
    }

    fn target(
        &mut self,
        target: &Target,
        scope: &Scope<'_>,
        rows: &Rows,
        columns: &mut Vec<Column>,
    ) -> Allowed<()> {
        match &target.value {
            Expr::Column(qualifiers, None) => {
                let all = if qualifiers.is_empty() {
                    &rows.columns
                } else {
                    &self.item(qualifiers, scope)?.columns
                };
                self.read_row(all)?;
                columns.extend(all.iter().cloned());
            }
            Expr::Field(_, None) => {
                columns.push(Column::unknown(None, self.expression(&target.value, scope)?.holds))
            }
            value => {
                let operand = self.expression(value, scope)?;
                columns.push(Column {
                    origin: operand.origin,
                    ..Column::unknown(target.name.as_deref(), operand.holds)
                });
            }
        }
        Ok(())
    }

    fn keys(&mut self, keys: &[Expr], targets: &[Column], scope: &Scope<'_>) -> Allowed<()> {
        // A name may be a target's or a table's column, so both are in sight, and the table's is judged.
        for key in keys {
            let is_target = |name: &str| targets.iter().any(|it| it.name.is_none() || it.is_named(name));
            match key {
                Expr::Column(qualifiers, Some(name)) if qualifiers.is_empty() && is_target(name) => {
                    self.spend(targets.len())?;
                    self.unqualified(name, scope)?;
                }
                _ => drop(self.expression(key, scope)?),
            }
        }
        Ok(())
    }
}
