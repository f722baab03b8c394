//! Running a tree.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use serde_json::Value;

use crate::budget::Meter;
use crate::error::{EvalError, Outcome, abridge};
use crate::library::{Function, authorizer, convert, no_overload};
use crate::syntax::{Access, Element, Expr, Field, Fold, Literal, MAX_DEPTH, Macro, Node};
use crate::value::{Entries, Text, Val, insert};
use crate::{Budget, Input, Program, Source, compare};

/// How deep evaluation may go through variables that read each other.
const MAX_NESTING: usize = 2 * MAX_DEPTH;

/// The inputs that several programs share, and their `variables`: named programs that run once, when first read.
pub struct Scope<'a> {
    inputs: &'a [(&'a str, Input<'a>)],
    variables: &'a [(String, Program)],
    known: RefCell<HashMap<&'a str, Outcome<Val<'a>>>>,
    nesting: Cell<usize>,
}

impl<'a> Scope<'a> {
    pub fn new(inputs: &'a [(&'a str, Input<'a>)], variables: &'a [(String, Program)]) -> Self {
        Self { inputs, variables, known: RefCell::default(), nesting: Cell::new(0) }
    }

    /// As [`Program::evaluate`].
    pub fn evaluate(&self, program: &'a Program, budget: &mut Budget) -> Result<Value, EvalError> {
        let meter = Meter::new(budget);
        let result = self.run(program, &meter).and_then(|value| value.to_json(&meter));
        meter.settle(budget);
        result
    }

    pub(crate) fn run(&self, program: &'a Program, meter: &Meter) -> Outcome<Val<'a>> {
        Run { scope: self, meter, locals: Vec::new() }.eval(&program.root)
    }

    fn input(&self, name: &str, meter: &Meter) -> Outcome<Val<'a>> {
        match self.inputs.iter().find(|input| input.0 == name).map(|input| input.1.0) {
            Some(Source::Json(json, of)) => Val::from_json(json, of, meter),
            Some(Source::Optional(json, of)) => {
                json.map(|json| Val::from_json(json, of, meter)).transpose().map(Val::optional)
            }
            Some(Source::Authorizer(it)) => Ok(authorizer::root(it)),
            None if name == "variables" => Ok(Val::Variables),
            None => Err(EvalError::Unbound(name.to_owned())),
        }
    }

    fn variable(&self, name: &str, meter: &Meter) -> Outcome<Option<Val<'a>>> {
        if let Some(known) = self.known.borrow().get(name) {
            return known.clone().map(Some);
        }
        meter.bytes(self.variables.len())?;
        let Some((name, program)) = self.variables.iter().find(|it| it.0 == name) else { return Ok(None) };
        let result = meter.apart(|| self.run(program, meter)).map_err(|cause| match cause {
            EvalError::Variable { .. } => cause,
            _ if cause.is_cost() => cause,
            _ => EvalError::Variable { name: abridge(name), cause: cause.into() },
        });
        self.known.borrow_mut().insert(name, result.clone());
        result.map(Some)
    }
}

struct Run<'r, 'a> {
    scope: &'r Scope<'a>,
    meter: &'r Meter,
    locals: Vec<Val<'a>>,
}

/// The state of `&&`, `||`, `all` or `exists`. A deciding term outweighs the errors of the others.
struct Verdict {
    decided_by: bool,
    error: Option<EvalError>,
}

impl Verdict {
    fn is_decided_by(&mut self, term: Outcome<bool>) -> Outcome<bool> {
        match term {
            Ok(term) => Ok(term == self.decided_by),
            Err(error) if error.is_cost() => Err(error),
            Err(error) => {
                self.error.get_or_insert(error);
                Ok(false)
            }
        }
    }

    fn undecided<'a>(self) -> Outcome<Val<'a>> {
        self.error.map_or(Ok(Val::Bool(!self.decided_by)), Err)
    }
}

fn held<'a>(optional: Val<'a>) -> Outcome<Option<Val<'a>>> {
    match optional {
        Val::Optional(inner) => Ok(inner.as_deref().cloned()),
        other => Err(no_overload("an optional's operation", [&other])),
    }
}

/// Reads a field or an index with `reach`. What is reached through an optional is one too.
fn accessed<'a>(
    operand: &Val<'a>,
    access: Access,
    reach: impl FnOnce(&Val<'a>) -> Outcome<Option<Val<'a>>>,
    missing: impl FnOnce() -> EvalError,
) -> Outcome<Val<'a>> {
    let (reached, optional) = match operand {
        Val::Optional(inner) => (inner.as_deref().map(reach).transpose()?.flatten(), true),
        _ => (reach(operand)?, access == Access::Optional),
    };
    match access {
        Access::Test => Ok(Val::Bool(reached.is_some())),
        _ if optional => Ok(Val::optional(reached)),
        _ => reached.ok_or_else(missing),
    }
}

impl<'a> Run<'_, 'a> {
    fn eval(&mut self, expr: &'a Expr) -> Outcome<Val<'a>> {
        let nesting = self.scope.nesting.get();
        if nesting > MAX_NESTING {
            return Err(EvalError::TooDeep);
        }
        self.meter.bytes(match expr.node {
            Node::Literal(_) | Node::Logic { .. } | Node::Conditional(_) => 1,
            _ => 10,
        })?;
        self.scope.nesting.set(nesting + 1);
        let result = self.node(&expr.node);
        self.scope.nesting.set(nesting);
        if result.as_ref().is_ok_and(|value| value.depth() > MAX_DEPTH) { Err(EvalError::TooDeep) } else { result }
    }

    fn node(&mut self, node: &'a Node) -> Outcome<Val<'a>> {
        match node {
            Node::Literal(literal) => self.literal(literal),
            Node::Variable(name) => self.scope.input(name, self.meter),
            Node::Local(place) => Ok(self.locals.get(*place).cloned().unwrap_or(Val::Null)),
            Node::List(elements) => self.list(elements),
            Node::Map(entries) => self.map(entries),
            Node::Select(operand, field, access) => self.select(operand, field, *access),
            Node::Index(operands, access) => self.index(operands, *access),
            Node::Call(function, arguments) => self.call(function, arguments),
            Node::Logic { decided_by, terms } => self.logic(*decided_by, terms),
            Node::Conditional(it) => self.condition(&it[0]).and_then(|holds| self.eval(&it[if holds { 1 } else { 2 }])),
            Node::Otherwise { unwrap, operands } => self.otherwise(*unwrap, operands),
            Node::Macro(it) => self.comprehension(it),
        }
    }

    fn literal(&self, literal: &'a Literal) -> Outcome<Val<'a>> {
        Ok(match literal {
            Literal::Null => Val::Null,
            Literal::Bool(it) => Val::Bool(*it),
            Literal::Int(it) => Val::Int(*it),
            Literal::Uint(it) => Val::Uint(*it),
            Literal::Double(it) => Val::Double(*it),
            Literal::String(it) => Val::Str(Text::Borrowed(it)),
            Literal::Bytes(it) => self.meter.bytes(it.len()).map(|()| Val::Bytes(it[..].into()))?,
            Literal::Type(it) => Val::Type(it),
        })
    }

    fn condition(&mut self, expr: &'a Expr) -> Outcome<bool> {
        match self.eval(expr)? {
            Val::Bool(holds) => Ok(holds),
            other => Err(no_overload("a condition", [&other])),
        }
    }

    fn element(&mut self, element: &'a Element) -> Outcome<Option<Val<'a>>> {
        let value = self.eval(&element.value)?;
        if element.optional { held(value) } else { Ok(Some(value)) }
    }

    fn list(&mut self, elements: &'a [Element]) -> Outcome<Val<'a>> {
        // A list of constants is mostly there for `in`, and costs nothing upstream. Its items are paid for in part.
        self.meter.units(elements.len())?;
        let mut items = Vec::with_capacity(elements.len());
        for element in elements {
            items.extend(self.element(element)?);
        }
        Ok(Val::list(items))
    }

    fn map(&mut self, written: &'a [(Expr, Element)]) -> Outcome<Val<'a>> {
        self.meter.units(30)?;
        let mut entries = Entries::new();
        for (key, element) in written {
            if let (key, Some(value)) = (self.eval(key)?, self.element(element)?) {
                insert(&mut entries, key, value, self.meter)?;
            }
        }
        Ok(Val::map(entries))
    }

    fn select(&mut self, operand: &'a Expr, field: &Field, access: Access) -> Outcome<Val<'a>> {
        let operand = self.eval(operand)?;
        let reach = |operand: &Val<'a>| match operand {
            Val::Map(map) => map.field(field, self.meter),
            Val::Variables => self.scope.variable(&field.written, self.meter),
            Val::Check(check) if field.written == authorizer::REQUEST_RESOURCE => Ok(Some(check.of_request())),
            _ => Ok(None),
        };
        accessed(&operand, access, reach, || EvalError::NoSuchKey(abridge(&field.written)))
    }

    fn index(&mut self, [operand, index]: &'a [Expr; 2], access: Access) -> Outcome<Val<'a>> {
        let (operand, index, meter) = (self.eval(operand)?, self.eval(index)?, self.meter);
        let reach = |operand: &Val<'a>| match (operand, index.whole()) {
            (Val::List(list), Some(place)) => list.get(usize::try_from(place).unwrap_or(usize::MAX), meter),
            (Val::Map(map), _) => map.get(&index, meter),
            (Val::Null, _) => Ok(None),
            _ => Err(no_overload("[]", [operand, &index])),
        };
        accessed(&operand, access, reach, || match (&operand, &index) {
            (Val::List(_), Val::Int(place)) => EvalError::OutOfBounds(*place),
            _ => convert::text(&index, meter).map_or_else(|error| error, |key| EvalError::NoSuchKey(abridge(&key))),
        })
    }

    fn call(&mut self, function: &Function, arguments: &'a [Expr]) -> Outcome<Val<'a>> {
        let mut values = Vec::with_capacity(arguments.len());
        for argument in arguments {
            values.push(self.eval(argument)?);
        }
        function.call(&values, self.meter)
    }

    fn logic(&mut self, decided_by: bool, terms: &'a [Expr]) -> Outcome<Val<'a>> {
        let mut verdict = Verdict { decided_by, error: None };
        for term in terms {
            if verdict.is_decided_by(self.condition(term))? {
                return Ok(Val::Bool(decided_by));
            }
        }
        verdict.undecided()
    }

    fn otherwise(&mut self, unwrap: bool, [optional, fallback]: &'a [Expr; 2]) -> Outcome<Val<'a>> {
        match self.eval(optional).and_then(held)? {
            Some(value) if unwrap => Ok(value),
            Some(value) => Ok(Val::optional(Some(value))),
            None => self.eval(fallback),
        }
    }
}

/// Macros.
impl<'a> Run<'_, 'a> {
    fn comprehension(&mut self, it: &'a Macro) -> Outcome<Val<'a>> {
        let (range, outer) = (self.eval(&it.range)?, self.locals.len());
        let result = match it.fold {
            Fold::OptMap | Fold::OptFlatMap => self.map_optional(it, range),
            Fold::All | Fold::Exists => self.quantify(it, &range),
            Fold::Map | Fold::MapEntries => self.collect_map(it, &range),
            Fold::SortBy => self.sort(it, &range),
            Fold::ExistsOne | Fold::Filter | Fold::List => self.collect_list(it, &range),
        };
        self.locals.truncate(outer);
        result
    }

    /// Binds each item that passes the filter, and visits its key and value. Returns whether a visit ended the loop.
    fn each(
        &mut self,
        it: &'a Macro,
        range: &Val<'a>,
        mut visit: impl FnMut(&mut Self, Val<'a>, Val<'a>) -> Outcome<bool>,
    ) -> Outcome<bool> {
        let (outer, meter) = (self.locals.len(), self.meter);
        let items: Box<dyn Iterator<Item = _>> = match range {
            Val::List(list) => Box::new(list.iter(meter).enumerate().map(|(at, item)| Ok((Val::count(at), item?)))),
            Val::Map(map) if it.pairs => map.iter(meter),
            Val::Map(map) => Box::new(map.iter(meter).map(|entry| entry.map(|(key, _)| (Val::Null, key)))),
            other => return Err(no_overload("a macro", [other])),
        };
        for item in items {
            meter.units(2)?;
            let (key, value) = item?;
            self.locals.truncate(outer);
            self.locals.extend(it.pairs.then(|| key.clone()));
            self.locals.push(value.clone());
            if it.filter.as_ref().map_or(Ok(true), |filter| self.condition(filter))? && visit(self, key, value)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn map_optional(&mut self, it: &'a Macro, optional: Val<'a>) -> Outcome<Val<'a>> {
        let Some(value) = held(optional)? else { return Ok(Val::Optional(None)) };
        self.locals.push(value);
        let result = self.eval(&it.body)?;
        Ok(Val::optional(if it.fold == Fold::OptMap { Some(result) } else { held(result)? }))
    }

    fn quantify(&mut self, it: &'a Macro, range: &Val<'a>) -> Outcome<Val<'a>> {
        let mut verdict = Verdict { decided_by: it.fold == Fold::Exists, error: None };
        let decided = self.each(it, range, |run, _, _| verdict.is_decided_by(run.condition(&it.body)))?;
        if decided { Ok(Val::Bool(verdict.decided_by)) } else { verdict.undecided() }
    }

    fn collect_list(&mut self, it: &'a Macro, range: &Val<'a>) -> Outcome<Val<'a>> {
        let mut items = Vec::new();
        self.each(it, range, |run, _, value| {
            let item = match it.fold {
                Fold::List => Some(run.eval(&it.body)?),
                _ => run.condition(&it.body)?.then_some(value),
            };
            run.meter.values(usize::from(item.is_some()))?;
            items.extend(item);
            Ok(false)
        })?;
        Ok(if it.fold == Fold::ExistsOne { Val::Bool(items.len() == 1) } else { Val::list(items) })
    }

    fn collect_map(&mut self, it: &'a Macro, range: &Val<'a>) -> Outcome<Val<'a>> {
        let (mut entries, meter) = (Entries::new(), self.meter);
        let mut add = |(key, value)| match insert(&mut entries, key, value, meter)? {
            true => Ok(()),
            false => Err(EvalError::Argument("a key is repeated in the map")),
        };
        self.each(it, range, |run, key, _| {
            match run.eval(&it.body)? {
                value if it.fold == Fold::Map => add((key, value))?,
                Val::Map(more) => more.iter(meter).try_for_each(|entry| add(entry?))?,
                other => return Err(no_overload("transformMapEntry", [&other])),
            }
            Ok(false)
        })?;
        Ok(Val::map(entries))
    }

    fn sort(&mut self, it: &'a Macro, range: &Val<'a>) -> Outcome<Val<'a>> {
        let mut keyed = Vec::new();
        self.each(it, range, |run, _, value| {
            keyed.push((run.eval(&it.body)?, value));
            run.meter.values(2).map(|()| false)
        })?;
        Ok(Val::list(compare::sorted(keyed, self.meter)?.into_iter().map(|(_, value)| value).collect()))
    }
}
