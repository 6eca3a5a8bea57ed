//! Judges functions, operators and casts. Which overload Postgres picks is not known here, so each that it could
//! pick must pass.

use super::Analysis;
use super::expressions::{Operand, common, no_such};
use super::scope::Scope;
use crate::planner::facts::{Cast, Family, Holds, Routine};
use crate::planner::refusal::{Allowed, refuse, volatile};
use crate::planner::syntax::{Call, Expr, Name, TypeName};
use crate::protocol::plan::Reason;

impl Analysis<'_> {
    pub(super) fn call(&mut self, call: &Call, scope: &Scope<'_>) -> Allowed<Holds> {
        self.all(&call.clauses, scope)?;
        let arguments = self.operands(&call.arguments, scope)?;
        let result = self.function(&call.function, &arguments, call.has_names)?;
        result.ok_or_else(|| no_such("function", &call.function.name))
    }

    /// `None` if the name can be neither a function nor a cast.
    pub(super) fn function(
        &mut self,
        name: &Name,
        arguments: &[Operand],
        has_names: bool,
    ) -> Allowed<Option<Holds>> {
        let (facts, path) = (self.facts, self.path(name));
        let overloads =
            facts.functions.get(&name.name).into_iter().flatten().filter(|it| path.contains(&it.schema));
        let overloads = self.possible(overloads, arguments, has_names)?;
        let mut types = overloads.iter().flat_map(|it| it.parameters.iter().chain([&it.result]));
        if types.any(|oid| facts.types.traits(*oid).is_unstable || facts.types.traits(*oid).is_checked) {
            let detail =
                format!("{}() takes or gives a type that runs a check or reads the catalog", name.name);
            return Err(refuse(Reason::Volatile, detail + ": use plain types"));
        }
        // Postgres makes JSON of a user's type with the user's cast.
        if name.name.contains("json") {
            self.check_casts(|cast| facts.types.name(cast.target) == "json")?;
        }
        let result = self.apply(&name.name, &overloads, arguments, has_names)?;
        let target = path.iter().find_map(|schema| facts.types.find(schema, &name.name));
        match (target, arguments) {
            (Some((oid, target)), [argument]) if target.kind != 'c' => {
                Ok(Some(self.convert(argument, oid)? | result.unwrap_or_default()))
            }
            _ => Ok(result),
        }
    }

    pub(super) fn operator(&mut self, name: &Name, operands: &[Operand]) -> Allowed<Holds> {
        let holds_zoned_time = operands.iter().any(|operand| operand.holds == Holds::ZONED_TIME);
        if holds_zoned_time && operands.iter().any(|operand| operand.holds != Holds::ZONED_TIME) {
            return Err(volatile("the offset of a time of day that is compared with a timetz"));
        }
        // A view's text leaves out the schema of the `=` behind `NULLIF`, `CASE`, `USING` and others.
        let (path, is_anywhere) = (self.path(name), name.schema.is_none() && !self.open_views.is_empty());
        let overloads = self.facts.operators.get(&name.name).into_iter().flatten();
        let overloads =
            self.possible(overloads.filter(|it| is_anywhere || path.contains(&it.schema)), operands, false)?;
        self.apply(&name.name, &overloads, operands, false)?.ok_or_else(|| no_such("operator", &name.name))
    }

    /// Postgres never makes text or a time of something else unasked, except by a cast of the user's.
    fn possible<'r>(
        &mut self,
        overloads: impl Iterator<Item = &'r Routine> + Clone,
        arguments: &[Operand],
        has_names: bool,
    ) -> Allowed<Vec<&'r Routine>> {
        self.spend(overloads.clone().count() * arguments.len() / 8)?;
        let accepts = |parameter, argument: &Operand| {
            let (wanted, given) = (self.facts.types.traits(parameter), argument.holds | self.implied);
            let is_free = wanted.is_pseudo || wanted.holds == Holds::NEITHER || argument.untyped.is_some();
            is_free
                || given.any(wanted.holds)
                || wanted.holds == Holds::ZONED_TIME && given.any(Holds::TIME_OF_DAY)
        };
        let fits = |routine: &Routine| {
            arguments.iter().enumerate().all(|(at, it)| accepts(routine.parameter(at), it))
        };
        Ok(overloads
            .filter(|routine| routine.takes(arguments.len()) && (has_names || fits(routine)))
            .collect())
    }

    fn apply(
        &mut self,
        name: &str,
        overloads: &[&Routine],
        arguments: &[Operand],
        has_names: bool,
    ) -> Allowed<Option<Holds>> {
        let types = &self.facts.types;
        let mut result = None;
        for routine in overloads {
            if !routine.is_repeatable(name, types) {
                let is_function = name.starts_with(|first: char| first.is_alphanumeric() || first == '_');
                let what = if is_function { format!("{name}()") } else { format!("the operator {name}") };
                let fix = "declare it and all that it calls IMMUTABLE, if they are";
                let detail =
                    format!("{what} in {} may depend on more than its arguments: {fix}", routine.schema);
                return Err(if routine.is_built_in() {
                    volatile(&what)
                } else {
                    refuse(Reason::Volatile, detail)
                });
            }
            let parameter = |position| types.traits(routine.parameter(position));
            let polymorphic = || arguments.iter().enumerate().filter(|(at, _)| parameter(*at).is_polymorphic);
            for (position, argument) in arguments.iter().enumerate().filter(|(_, it)| it.untyped.is_some()) {
                let holds = match parameter(position) {
                    _ if has_names => {
                        Holds::union(routine.parameters.iter().map(|oid| types.traits(*oid).holds))
                    }
                    wanted if wanted.is_polymorphic => {
                        self.spend(arguments.len())?;
                        let others: Vec<_> = polymorphic().filter(|(at, _)| *at != position).collect();
                        common(others.iter().map(|(_, other)| *other))
                    }
                    wanted if wanted.is_pseudo => Holds::TEXT,
                    wanted => wanted.holds,
                };
                self.read_as(argument, holds);
            }
            let gives = types.traits(routine.result);
            let holds = if gives.is_polymorphic && !has_names && arguments.len() >= routine.parameters.len() {
                common(polymorphic().map(|(_, argument)| argument).collect::<Vec<_>>().into_iter())
            } else if gives.is_pseudo && routine.is_built_in() && routine.parameters == [routine.result] {
                // From Postgres 18 on, `min` and `max` also take a record, and give it back.
                common(arguments.iter())
            } else {
                gives.holds
            };
            result = Some(holds | result.unwrap_or_default());
        }
        // Only Postgres's own functions are known not to decrypt.
        self.findings.has_secret |=
            result.is_some() && !overloads.iter().any(|routine| routine.is_built_in());
        Ok(result)
    }

    pub(super) fn cast(&mut self, operand: &Expr, target: &TypeName, scope: &Scope<'_>) -> Allowed<Operand> {
        let oid = self.type_oid(&target.name).ok_or_else(|| no_such("type", &target.name.name))?;
        // Postgres casts each element, with no type in between.
        if let (Expr::Array(elements), true) = (operand, target.is_array) {
            for element in elements {
                self.cast(element, target, scope)?;
            }
            return Ok(self.facts.types.traits(oid).holds.into());
        }
        let operand = self.operand(operand, scope)?;
        let family = self.cast_family(target);
        if family.is_some() {
            self.count_use(operand.untyped.as_ref(), family);
        }
        let holds = self.convert(&operand, oid)?;
        // This is how a view's text compares a `varchar`.
        let is_same_text = family == Some(Family::Text) && !target.is_array;
        let origin = operand.origin.filter(|it| it.family == Family::Text && is_same_text);
        Ok(Operand { holds, origin, untyped: None })
    }

    fn type_oid(&self, name: &Name) -> Option<u32> {
        self.path(name)
            .iter()
            .find_map(|schema| self.facts.types.find(schema, &name.name))
            .map(|(oid, _)| oid)
    }

    /// The family within which the cast changes no value.
    pub(super) fn cast_family(&self, target: &TypeName) -> Option<Family> {
        let traits = self.facts.types.traits(self.type_oid(&target.name)?);
        traits.family.filter(|_| !target.has_modifier && !traits.is_domain)
    }

    fn convert(&mut self, operand: &Operand, target: u32) -> Allowed<Holds> {
        let types = &self.facts.types;
        let (traits, name) = (types.traits(target), types.name(target));
        if traits.is_unstable || traits.is_checked || traits.holds.any(Holds::ZONED_TIME) {
            let detail = format!("a cast to {name} may depend on more than its value: cast to a plain type");
            return Err(refuse(Reason::Volatile, detail));
        }
        if traits.holds.any(Holds::TIMES) && operand.untyped.is_none() && operand.holds.any(Holds::TEXT) {
            let detail = format!(
                "what it casts to {name} may be the text now or today: use to_timestamp() or to_date()"
            );
            return Err(refuse(Reason::Volatile, detail));
        }
        self.check_casts(|cast| types.closure(target).contains(&cast.target))?;
        self.read_as(operand, traits.holds);
        Ok(traits.holds)
    }

    pub(super) fn check_casts(&self, may_apply: impl Fn(&Cast) -> bool) -> Allowed<()> {
        self.facts.unstable_casts().find(|cast| may_apply(cast)).map_or(Ok(()), |cast| {
            let [source, target] = [cast.source, cast.target].map(|oid| self.facts.types.name(oid));
            let detail = format!(
                "Postgres may use the cast from {source} to {target}, which can depend on more than its value"
            );
            Err(refuse(Reason::Volatile, detail + ": give it an IMMUTABLE function, or drop it"))
        })
    }
}
