//! Walks the entries of a `FROM`.

use super::Analysis;
use super::expressions::Operand;
use super::scope::{Column, Item, Origin, Rows, Scope, rename};
use crate::planner::facts::{Holds, Relation};
use crate::planner::refusal::{Allowed, refuse, unsupported};
use crate::planner::scans::Scan;
use crate::planner::syntax::{Join, Name, Source, SourceKind};
use crate::protocol::plan::{Reason, Refusal};

const DEEPEST_VIEW: usize = 16;

impl Analysis<'_> {
    /// `lateral` is `outer` with the entries before this one.
    pub(super) fn source(
        &mut self,
        source: &Source,
        outer: &Scope<'_>,
        lateral: &Scope<'_>,
    ) -> Allowed<Rows> {
        let mut rows = match &source.kind {
            SourceKind::Relation(name) => self.relation(name, outer)?,
            SourceKind::Subquery { select, is_lateral } => {
                let output = self.select(select, if *is_lateral { lateral } else { outer })?;
                Rows { items: Vec::new(), columns: output.columns, scans: output.scans }
            }
            SourceKind::Functions(calls) => {
                Rows { columns: vec![Column::unknown(None, self.all(calls, lateral)?)], ..Rows::default() }
            }
            SourceKind::Join(join) => self.join(join, outer, lateral)?,
        };
        self.spend(rows.columns.len())?;
        if let Some(alias) = &source.alias {
            rows.columns = rename(rows.columns, &alias.columns);
            rows.items = vec![Item { schema: None, name: alias.name.clone(), columns: rows.columns.clone() }];
        }
        Ok(rows)
    }

    fn relation(&mut self, name: &Name, scope: &Scope<'_>) -> Allowed<Rows> {
        let (schema, (columns, scans)) = match scope.named_query(&name.name).filter(|_| name.schema.is_none())
        {
            Some(columns) => (None, (columns.to_vec(), Vec::new())),
            None => {
                let relations = &self.facts.relations;
                let find = |schema: &String| {
                    relations.iter().find(|it| it.name == name.name && it.schema == *schema)
                };
                let missing =
                    || unmanaged(&name.name, "is in none of the session's schemas: check search_path");
                let relation = self.path(name).iter().find_map(find).ok_or_else(missing)?;
                let read = if relation.kind == 'v' { self.view(relation) } else { self.table(relation) };
                (Some(relation.schema.clone()), read?)
            }
        };
        Ok(Rows {
            items: vec![Item { schema, name: name.name.clone(), columns: columns.clone() }],
            columns,
            scans,
        })
    }

    fn table(&mut self, table: &Relation) -> Allowed<(Vec<Column>, Vec<usize>)> {
        let configured = self.configured.get(&table.oid);
        if table.row_security {
            let detail = format!("{} has row-level security, so its rows depend on who asks", table.name);
            return Err(refuse(Reason::Restricted, detail));
        }
        let scan = self.findings.scans.len();
        match configured {
            Some(configured) => self.findings.scans.push(Scan::new(configured)),
            None if table.is_built_in() || !matches!(table.kind, 'r' | 'p') => {
                return Err(not_streamed(table));
            }
            None if table.is_partition => {
                return Err(unmanaged(&table.name, "is a partition: read it through its configured parent"));
            }
            None => drop(self.findings.unmanaged.insert((table.schema.clone(), table.name.clone()))),
        }
        let columns = table.columns.iter().map(|column| {
            let traits = self.facts.types.traits(column.type_oid);
            let family =
                self.facts.family(column.type_oid).filter(|_| column.is_plain && configured.is_some());
            let (name, rows_per_value) = (column.name.as_str(), column.rows_per_value);
            Column {
                name: Some(name.into()),
                holds: traits.holds,
                origin: family.map(|family| Origin {
                    scan,
                    column: name.into(),
                    family,
                    rows_per_value,
                    may_be_padded: false,
                }),
                is_hidden: configured.is_some_and(|table| table.hidden.contains(&column.name)),
                may_gain_hidden: configured.is_some_and(|table| table.may_gain_hidden),
                is_unstable: traits.is_unstable,
            }
        });
        Ok((columns.collect(), configured.map(|_| scan).into_iter().collect()))
    }

    fn view(&mut self, view: &Relation) -> Allowed<(Vec<Column>, Vec<usize>)> {
        let within = |refusal: Refusal| {
            refuse(refusal.reason, format!("in the view {}, {}", view.name, refusal.detail))
        };
        let definition = self.views.get(&view.oid).ok_or_else(|| not_streamed(view))?;
        let definition = definition.as_ref().map_err(|refusal| within(refusal.clone()))?;
        // `CREATE OR REPLACE` can make a view read itself.
        if self.open_views.len() == DEEPEST_VIEW {
            return Err(refuse(
                Reason::TooLarge,
                format!("views nest over {DEEPEST_VIEW} deep: read the tables"),
            ));
        }
        let first_scan = self.findings.scans.len();
        self.open_views.push(view.oid);
        let output = self.select(&definition.select, &Scope::default());
        self.open_views.pop();
        let output =
            output.map_err(|refusal| if self.open_views.is_empty() { within(refusal) } else { refusal })?;
        let is_aligned = output.columns.len() == view.columns.len();
        let may_gain_hidden = self.findings.scans[first_scan..].iter().any(|scan| scan.has_hidden);
        let columns = view.columns.iter().enumerate().map(|(position, column)| Column {
            origin: output.columns.get(position).filter(|_| is_aligned).and_then(|it| it.origin.clone()),
            may_gain_hidden,
            ..Column::unknown(Some(&column.name), self.facts.types.traits(column.type_oid).holds)
        });
        Ok((columns.collect(), output.scans))
    }

    fn join(&mut self, join: &Join, outer: &Scope<'_>, lateral: &Scope<'_>) -> Allowed<Rows> {
        let mut left = self.source(&join.left, outer, lateral)?;
        let mut right = self.source(&join.right, outer, &lateral.with_rows(&left))?;
        let mut equalities = self.condition(join.on.as_ref(), &outer.with_rows(&left).with_rows(&right))?;
        let mut merged = Vec::new();
        for name in &join.using {
            self.spend(left.columns.len() + right.columns.len())?;
            let pair = [take(&mut left, name)?, take(&mut right, name)?];
            self.read_all(&pair)?;
            let [from_left, from_right] = pair.each_ref().map(Operand::from);
            equalities.extend(self.compare(&Name::bare("="), &from_left, &from_right)?);
            // With another type on the other side, the merged column is a cast of this one.
            let is_alike = from_left.family().is_some() && from_left.family() == from_right.family();
            let holds = from_left.holds | from_right.holds;
            let origin = match (join.keeps_left, join.keeps_right) {
                (_, false) => from_left.origin,
                (false, true) => from_right.origin,
                (true, true) => None,
            };
            merged.push(Column { origin: origin.filter(|_| is_alike), ..Column::unknown(Some(name), holds) });
        }
        for (side, is_kept, is_padded) in
            [(&mut left, join.keeps_left, join.keeps_right), (&mut right, join.keeps_right, join.keeps_left)]
        {
            if !is_kept {
                self.limit(&side.scans, &equalities);
            }
            if is_padded {
                side.pad();
            }
        }
        let mut rows = Rows { columns: merged, ..Rows::default() };
        rows.append(left);
        rows.append(right);
        Ok(rows)
    }
}

/// Takes out a column that `USING` merges with the other side's.
fn take(rows: &mut Rows, name: &str) -> Allowed<Column> {
    if let Some(position) = rows.columns.iter().position(|column| column.is_named(name)) {
        return Ok(rows.columns.remove(position));
    }
    let mut unknown = rows.columns.iter().filter(|column| column.name.is_none()).peekable();
    let is_possible =
        unknown.peek().is_some() && unknown.all(|column| !column.is_hidden && !column.is_unstable);
    is_possible
        .then(|| Column::unknown(None, Holds::ANYTHING))
        .ok_or_else(|| unsupported("USING with an unknown column"))
}

fn unmanaged(name: &str, why: &str) -> Refusal {
    refuse(Reason::Unmanaged, format!("{name} {why}"))
}

fn not_streamed(relation: &Relation) -> Refusal {
    unmanaged(&relation.name, "is no ordinary table or view, so Postgres does not send its changes")
}
