//! Builds the tree of a `SELECT` and of its `FROM`.

use pg_query::protobuf::{self as raw, JoinType};
use pg_query::{Node, NodeEnum};

use super::tree::{Alias, Expr, Join, Name, Select, Source, SourceKind, Target};
use super::{Builder, inner, not_one_read, words};
use crate::planner::refusal::{Allowed, refuse, unsupported};
use crate::protocol::plan::Reason;

impl Builder {
    pub(super) fn subquery(&mut self, node: Option<&Node>) -> Allowed<Select> {
        match inner(node) {
            Some(NodeEnum::SelectStmt(select)) if select.into_clause.is_none() => self.select(select),
            _ => Err(not_one_read()),
        }
    }

    fn select(&mut self, raw: &raw::SelectStmt) -> Allowed<Select> {
        if !raw.locking_clause.is_empty() {
            return Err(refuse(Reason::Locking, "it locks rows, which only Postgres can do"));
        }
        let outer_has_window = std::mem::take(&mut self.has_window);
        let with = raw.with_clause.iter().flat_map(|with| &with.ctes).map(|cte| self.named_query(cte));
        let with = with.collect::<Allowed<_>>()?;
        let mut branches = Vec::new();
        for branch in raw.larg.iter().chain(&raw.rarg) {
            branch.into_clause.as_ref().map_or(Ok(()), |_| Err(not_one_read()))?;
            branches.push(self.select(branch)?);
        }
        let mut targets = self.values(&raw.values_lists)?;
        for target in &raw.target_list {
            targets.push(self.target(target)?);
        }
        // A plain `DISTINCT` is one empty node.
        let distinct_on = || raw.distinct_clause.iter().filter(|key| key.node.is_some());
        let keys = self.expressions(distinct_on().chain(&raw.group_clause).chain(&raw.sort_clause))?;
        let others = self.expressions(raw.having_clause.as_deref().into_iter().chain(&raw.window_clause))?;
        let bounds =
            self.expressions([&raw.limit_count, &raw.limit_offset].into_iter().flatten().map(|it| &**it))?;
        let has_grouping_sets =
            raw.group_clause.iter().any(|key| matches!(key.node, Some(NodeEnum::GroupingSet(_))));
        let has_window = std::mem::replace(&mut self.has_window, outer_has_window);
        let is_trivial = |expr: &Expr| matches!(expr, Expr::Value(_) | Expr::Column(..));
        Ok(Select {
            with,
            is_recursive: raw.with_clause.as_ref().is_some_and(|with| with.recursive),
            branches,
            from: raw.from_clause.iter().map(|source| self.source(Some(source))).collect::<Allowed<_>>()?,
            filter: self.optional(&raw.where_clause)?,
            admits_conditions: !has_window
                && !has_grouping_sets
                && bounds.is_empty()
                && distinct_on().count() == 0,
            needs_a_row: others.is_empty()
                && targets.iter().map(|target| &target.value).chain(&keys).all(is_trivial),
            targets,
            keys,
            others,
            bounds,
        })
    }

    fn named_query(&mut self, node: &Node) -> Allowed<(Alias, Select)> {
        match &node.node {
            Some(NodeEnum::CommonTableExpr(cte))
                if cte.search_clause.is_none() && cte.cycle_clause.is_none() =>
            {
                let alias = Alias { name: cte.ctename.clone(), columns: words(&cte.aliascolnames) };
                Ok((alias, self.subquery(cte.ctequery.as_deref())?))
            }
            _ => Err(unsupported("SEARCH or CYCLE")),
        }
    }

    fn values(&mut self, rows: &[Node]) -> Allowed<Vec<Target>> {
        let mut columns: Vec<Vec<Expr>> = Vec::new();
        for row in rows {
            let values = self.list(Some(row))?;
            columns.resize_with(columns.len().max(values.len()), Vec::new);
            columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
        }
        if columns.iter().flatten().any(|value| matches!(value, Expr::Column(_, None) | Expr::Field(_, None)))
        {
            return Err(unsupported("a * in VALUES"));
        }
        let target = |(options, number)| Target {
            name: Some(format!("column{number}")),
            value: Expr::Choice { options, tests: Vec::new() },
        };
        Ok(columns.into_iter().zip(1..).map(target).collect())
    }

    fn target(&mut self, node: &Node) -> Allowed<Target> {
        let Some(NodeEnum::ResTarget(target)) = &node.node else { return Err(not_one_read()) };
        let value = self.expression(target.val.as_deref())?;
        let name = if target.name.is_empty() { implied_name(&value) } else { Some(&target.name) };
        Ok(Target { name: name.cloned(), value })
    }

    fn source(&mut self, node: Option<&Node>) -> Allowed<Source> {
        let (kind, alias) = match inner(node) {
            Some(NodeEnum::RangeVar(table)) if table.catalogname.is_empty() => {
                let schema = Some(table.schemaname.clone()).filter(|schema| !schema.is_empty());
                self.names.schemas.extend(schema.clone());
                self.names.relations.insert(table.relname.clone());
                (SourceKind::Relation(Name { schema, name: table.relname.clone() }), &table.alias)
            }
            Some(NodeEnum::RangeSubselect(subquery)) => {
                let select = Box::new(self.subquery(subquery.subquery.as_deref())?);
                (SourceKind::Subquery { select, is_lateral: subquery.lateral }, &subquery.alias)
            }
            Some(NodeEnum::RangeFunction(functions)) => return self.functions(functions),
            Some(NodeEnum::JoinExpr(join)) => (SourceKind::Join(Box::new(self.join(join)?)), &join.alias),
            Some(NodeEnum::RangeTableSample(_)) => {
                return Err(refuse(
                    Reason::Volatile,
                    "TABLESAMPLE picks rows by chance: use a condition instead",
                ));
            }
            _ => return Err(unsupported("XMLTABLE, JSON_TABLE or a name that includes its database")),
        };
        Ok(Source { kind, alias: alias.as_ref().map(renaming) })
    }

    fn functions(&mut self, raw: &raw::RangeFunction) -> Allowed<Source> {
        let mut calls = Vec::new();
        for function in &raw.functions {
            // The call, and the columns that are declared for it.
            let Some(NodeEnum::List(pair)) = &function.node else { return Err(not_one_read()) };
            if !raw.coldeflist.is_empty() || inner(pair.items.get(1)).is_some() {
                return Err(unsupported("a list of column types after a function"));
            }
            calls.push(self.expression(pair.items.first())?);
        }
        let implied = || Some(Alias { name: implied_name(calls.first()?)?.clone(), columns: Vec::new() });
        let alias = raw.alias.as_ref().map(renaming).or_else(implied);
        let alias = alias.ok_or_else(|| unsupported("an expression in FROM that has no alias"))?;
        Ok(Source { kind: SourceKind::Functions(calls), alias: Some(alias) })
    }

    fn join(&mut self, raw: &raw::JoinExpr) -> Allowed<Join> {
        if raw.is_natural || raw.join_using_alias.is_some() {
            return Err(unsupported("NATURAL, or an alias after USING"));
        }
        self.names.operators.insert("=".to_owned());
        Ok(Join {
            left: self.source(raw.larg.as_deref())?,
            right: self.source(raw.rarg.as_deref())?,
            keeps_left: matches!(raw.jointype(), JoinType::JoinLeft | JoinType::JoinFull),
            keeps_right: matches!(raw.jointype(), JoinType::JoinRight | JoinType::JoinFull),
            on: self.optional(&raw.quals)?,
            using: words(&raw.using_clause),
        })
    }
}

fn renaming(alias: &raw::Alias) -> Alias {
    Alias { name: alias.aliasname.clone(), columns: words(&alias.colnames) }
}

/// The name that Postgres gives a column with no alias, where that is certain.
fn implied_name(expr: &Expr) -> Option<&String> {
    match expr {
        Expr::Column(_, name) | Expr::Field(_, name) => name.as_ref(),
        Expr::Call(call) => Some(&call.function.name),
        Expr::Cast(operand, _) => implied_name(operand),
        _ => None,
    }
}
