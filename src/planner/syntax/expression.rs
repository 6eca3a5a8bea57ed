//! Builds the tree of an expression. A form that is not named here is refused.

use pg_query::protobuf::a_const::Val;
use pg_query::protobuf::{self as raw, AExprKind, BoolExprType, NullTestType, SubLinkType};
use pg_query::{Node, NodeEnum};

use super::tree::{Call, Content, Expr, Form, Name, Operation, Syntax, TypeName, Value};
use super::{Builder, inner, words};
use crate::planner::refusal::{Allowed, unsupported, volatile};

impl Builder {
    pub(super) fn expression(&mut self, node: Option<&Node>) -> Allowed<Expr> {
        Ok(match inner(node) {
            Some(NodeEnum::AConst(constant)) => Expr::Value(self.constant(constant)),
            Some(NodeEnum::ParamRef(parameter)) if parameter.number > 0 => {
                Expr::Value(Value { form: Form::Parameter, content: Some(Content::Input(parameter.number)) })
            }
            Some(NodeEnum::ColumnRef(column)) => self.column(&column.fields),
            Some(NodeEnum::FuncCall(call)) => self.call(call)?,
            Some(NodeEnum::NamedArgExpr(named)) => self.expression(named.arg.as_deref())?,
            Some(NodeEnum::AExpr(operation)) => self.operation(operation)?,
            Some(NodeEnum::TypeCast(cast)) => Expr::Cast(self.boxed(&cast.arg)?, self.type_name(cast)?),
            Some(NodeEnum::CollateClause(collate)) => Expr::Collate(self.boxed(&collate.arg)?),
            Some(NodeEnum::AIndirection(path)) => self.indirection(path)?,
            Some(NodeEnum::AArrayExpr(array)) => Expr::Array(self.expressions(&array.elements)?),
            Some(NodeEnum::CaseExpr(case)) => self.case(case)?,
            Some(NodeEnum::CoalesceExpr(call)) => self.choice(&call.args)?,
            Some(NodeEnum::MinMaxExpr(call)) => self.choice(&call.args)?,
            Some(NodeEnum::BoolExpr(logic)) => match logic.boolop() {
                BoolExprType::AndExpr => Expr::And(self.expressions(&logic.args)?),
                BoolExprType::OrExpr => Expr::Or(self.expressions(&logic.args)?),
                _ => Expr::Test(self.expressions(&logic.args)?),
            },
            Some(NodeEnum::NullTest(test)) if test.nulltesttype() == NullTestType::IsNull => {
                Expr::IsNull(self.boxed(&test.arg)?)
            }
            Some(NodeEnum::NullTest(test)) => Expr::Test(self.expressions(test.arg.as_deref())?),
            Some(NodeEnum::BooleanTest(test)) => Expr::Test(self.expressions(test.arg.as_deref())?),
            Some(NodeEnum::GroupingFunc(call)) => Expr::Test(self.expressions(&call.args)?),
            Some(NodeEnum::RowExpr(row)) => Expr::Opaque(self.expressions(&row.args)?),
            Some(NodeEnum::GroupingSet(set)) => Expr::Opaque(self.expressions(&set.content)?),
            Some(NodeEnum::WindowDef(window)) => self.window(window)?,
            Some(NodeEnum::SortBy(key)) if key.use_op.is_empty() => self.expression(key.node.as_deref())?,
            Some(NodeEnum::SortBy(_)) => return Err(unsupported("ORDER BY with USING")),
            Some(NodeEnum::SubLink(link)) => self.sublink(link)?,
            Some(NodeEnum::SqlvalueFunction(_)) => {
                return Err(volatile("a keyword such as CURRENT_DATE or CURRENT_USER"));
            }
            _ => return Err(unsupported("the special syntax of XML, SQL/JSON or DEFAULT")),
        })
    }

    pub(super) fn expressions<'n>(
        &mut self,
        nodes: impl IntoIterator<Item = &'n Node>,
    ) -> Allowed<Vec<Expr>> {
        nodes.into_iter().map(|node| self.expression(Some(node))).collect()
    }

    pub(super) fn optional(&mut self, node: &Option<Box<Node>>) -> Allowed<Option<Expr>> {
        Ok(self.expressions(node.as_deref())?.pop())
    }

    /// The items of a list, or else the one expression.
    pub(super) fn list(&mut self, node: Option<&Node>) -> Allowed<Vec<Expr>> {
        match inner(node) {
            Some(NodeEnum::List(list)) => self.expressions(&list.items),
            _ => self.expressions(node),
        }
    }

    fn boxed(&mut self, node: &Option<Box<Node>>) -> Allowed<Box<Expr>> {
        self.expression(node.as_deref()).map(Box::new)
    }

    fn constant(&self, constant: &raw::AConst) -> Value {
        let (form, text) = match &constant.val {
            None => (Form::Null, None),
            Some(Val::Sval(string)) => (Form::String, Some(string.sval.clone())),
            Some(Val::Ival(integer)) => (Form::Integer, Some(integer.ival.to_string())),
            Some(Val::Boolval(truth)) => (Form::Boolean, Some(truth.boolval.to_string())),
            Some(Val::Fval(_) | Val::Bsval(_)) => (Form::Other, None),
        };
        let content = match &self.stand_ins {
            Some(numbers) if form != Form::Boolean => {
                numbers.get(&constant.location).copied().map(Content::Input)
            }
            _ => text.map(Content::Literal),
        };
        Value { form, content }
    }

    fn column(&mut self, fields: &[Node]) -> Expr {
        let mut qualifiers = words(fields);
        let name = if qualifiers.len() == fields.len() { qualifiers.pop() } else { None };
        if !qualifiers.is_empty() {
            self.names.callables.extend(name.clone());
        }
        Expr::Column(qualifiers, name)
    }

    fn callable(&mut self, parts: &[Node]) -> Allowed<Name> {
        let name = self.name(parts)?;
        self.names.callables.insert(name.name.clone());
        Ok(name)
    }

    /// With no name, it is the `=` that some syntax implies.
    fn operator(&mut self, parts: &[Node]) -> Allowed<Name> {
        let name = if parts.is_empty() { Name::bare("=") } else { self.name(parts)? };
        self.names.operators.insert(name.name.clone());
        Ok(name)
    }

    fn type_name(&mut self, cast: &raw::TypeCast) -> Allowed<TypeName> {
        let raw = cast.type_name.as_ref().ok_or_else(|| unsupported("a cast to no type"))?;
        let (is_array, has_modifier) = (!raw.array_bounds.is_empty(), !raw.typmods.is_empty());
        Ok(TypeName { name: self.callable(&raw.names)?, is_array, has_modifier })
    }

    fn call(&mut self, raw: &raw::FuncCall) -> Allowed<Expr> {
        let mut arguments = self.expressions(&raw.args)?;
        let mut clauses = self.expressions(&raw.agg_order)?;
        if raw.agg_within_group {
            // Postgres may give the first arguments the types of the sorted ones.
            arguments = arguments.into_iter().map(|argument| Expr::Opaque(vec![argument])).collect();
            arguments.append(&mut clauses);
        }
        clauses.extend(self.optional(&raw.agg_filter)?);
        if let Some(window) = &raw.over {
            self.has_window = true;
            clauses.push(self.window(window)?);
        }
        let has_names =
            raw.args.iter().any(|argument| matches!(argument.node, Some(NodeEnum::NamedArgExpr(_))));
        Ok(Expr::Call(Box::new(Call {
            function: self.callable(&raw.funcname)?,
            arguments,
            has_names,
            clauses,
        })))
    }

    fn window(&mut self, raw: &raw::WindowDef) -> Allowed<Expr> {
        let offsets = raw.start_offset.as_deref().into_iter().chain(raw.end_offset.as_deref());
        self.expressions(raw.partition_clause.iter().chain(&raw.order_clause).chain(offsets))
            .map(Expr::Opaque)
    }

    fn operation(&mut self, raw: &raw::AExpr) -> Allowed<Expr> {
        use AExprKind::*;
        let operators = match raw.kind() {
            AexprBetween | AexprNotBetween | AexprBetweenSym | AexprNotBetweenSym => {
                let names = ["<", "<=", ">", ">="];
                self.names.operators.extend(names.map(String::from));
                names.map(Name::bare).into()
            }
            _ => vec![self.operator(&raw.name)?],
        };
        let syntax = match raw.kind() {
            AexprOp | AexprLike | AexprIlike | AexprSimilar => Syntax::Plain,
            AexprIn => Syntax::In,
            AexprOpAny => Syntax::Any,
            AexprBetween => Syntax::Between,
            AexprNullif => Syntax::NullIf,
            _ => Syntax::Other,
        };
        let (left, rights) = (self.optional(&raw.lexpr)?, self.list(raw.rexpr.as_deref())?);
        Ok(Expr::Operation(Box::new(Operation { operators, syntax, left, rights })))
    }

    fn indirection(&mut self, raw: &raw::AIndirection) -> Allowed<Expr> {
        let mut expr = self.expression(raw.arg.as_deref())?;
        // Unlike the parser's tree, ours nests for each step.
        if raw.indirection.len() > 8 {
            return Err(unsupported("over 8 fields and subscripts in a row"));
        }
        for step in &raw.indirection {
            expr = match &step.node {
                Some(NodeEnum::AIndices(range)) => {
                    let bounds =
                        self.expressions(range.lidx.as_deref().into_iter().chain(range.uidx.as_deref()))?;
                    Expr::Subscript(Box::new(expr), bounds)
                }
                Some(NodeEnum::String(field)) => {
                    self.names.callables.insert(field.sval.clone());
                    Expr::Field(Box::new(expr), Some(field.sval.clone()))
                }
                _ => Expr::Field(Box::new(expr), None),
            };
        }
        Ok(expr)
    }

    fn choice(&mut self, options: &[Node]) -> Allowed<Expr> {
        Ok(Expr::Choice { options: self.expressions(options)?, tests: Vec::new() })
    }

    fn case(&mut self, raw: &raw::CaseExpr) -> Allowed<Expr> {
        let (mut options, mut tests) = (self.expressions(raw.defresult.as_deref())?, Vec::new());
        for branch in &raw.args {
            let Some(NodeEnum::CaseWhen(branch)) = &branch.node else { return Err(unsupported("this CASE")) };
            tests.push(self.expression(branch.expr.as_deref())?);
            options.push(self.expression(branch.result.as_deref())?);
        }
        if let left @ Some(_) = self.optional(&raw.arg)? {
            let operation = Operation {
                operators: vec![self.operator(&[])?],
                syntax: Syntax::Other,
                left,
                rights: tests,
            };
            tests = vec![Expr::Operation(Box::new(operation))];
        }
        Ok(Expr::Choice { options, tests })
    }

    fn sublink(&mut self, raw: &raw::SubLink) -> Allowed<Expr> {
        let select = Box::new(self.subquery(raw.subselect.as_deref())?);
        Ok(match raw.sub_link_type() {
            SubLinkType::ExistsSublink => Expr::Exists(select),
            SubLinkType::ExprSublink | SubLinkType::ArraySublink => Expr::Subquery(select),
            kind => Expr::Quantified {
                left: self.boxed(&raw.testexpr)?,
                operator: self.operator(&raw.oper_name)?,
                is_any: kind == SubLinkType::AnySublink,
                select,
            },
        })
    }
}
