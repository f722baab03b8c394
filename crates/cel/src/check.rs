//! The type checker.

use crate::Type;
use crate::error::{Flaw, abridge};
use crate::library::{Function, authorizer};
use crate::syntax::{Access, Element, Expr, Field, Fold, Literal, MAX_DEPTH, Macro, Node};

type Checked<T = Type> = Result<T, Flaw>;

pub(crate) fn type_of(root: &Expr, variables: &[(&str, &Type)]) -> Checked {
    Checker { variables, locals: Vec::new() }.check(root)
}

struct Checker<'a> {
    variables: &'a [(&'a str, &'a Type)],
    locals: Vec<Type>,
}

fn no_overload(at: usize, function: &str, arguments: &[Type]) -> Flaw {
    let arguments = arguments.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
    let function = function.trim_start_matches('.');
    Flaw::new(at, format!("found no matching overload for '{function}' applied to '({arguments})'"))
}

fn mismatch(at: usize, wanted: impl std::fmt::Display, found: &Type) -> Flaw {
    Flaw::new(at, format!("expected type '{wanted}' but found '{found}'"))
}

/// What an optional holds.
fn held(at: usize, optional: &Type) -> Checked {
    match optional {
        Type::Optional(inner) => Ok(Type::clone(inner)),
        Type::Dyn => Ok(Type::Dyn),
        other => Err(mismatch(at, "optional", other)),
    }
}

/// The type of a field or an index, which `reach` finds. What is reached through an optional is one too.
fn accessed(operand: &Type, access: Access, reach: impl FnOnce(&Type) -> Checked) -> Checked {
    let (reached, optional) = match operand {
        Type::Optional(inner) => (reach(inner)?, true),
        _ => (reach(operand)?, access == Access::Optional),
    };
    Ok(match access {
        Access::Test => Type::Bool,
        _ if optional => Type::Optional(reached.into()),
        _ => reached,
    })
}

fn field_of(at: usize, operand: &Type, field: &Field) -> Checked {
    let name = abridge(&field.written);
    match operand {
        Type::Dyn => Ok(Type::Dyn),
        Type::Map(value) | Type::MapOf(_, value) => Ok(Type::clone(value)),
        Type::Object(fields) => (fields.get(&field.unescaped).or_else(|| fields.get(&field.written)).cloned())
            .ok_or_else(|| Flaw::new(at, format!("undefined field '{name}'"))),
        _ if *operand == Type::AUTHORIZER && name == authorizer::REQUEST_RESOURCE => Ok(Type::Opaque("ResourceCheck")),
        _ => Err(Flaw::new(at, format!("type '{operand}' does not support field selection"))),
    }
}

fn element_of(at: usize, operand: &Type, index: &Type) -> Checked {
    let wanted = operand.item().map(|item| (&Type::Int, item)).or(operand.entry());
    match wanted {
        _ if *operand == Type::Dyn => Ok(Type::Dyn),
        Some((key, value)) if key.join(index).is_some() => Ok(value.clone()),
        _ => Err(no_overload(at, "[]", &[operand.clone(), index.clone()])),
    }
}

impl Checker<'_> {
    fn check(&mut self, expr: &Expr) -> Checked {
        let at = expr.at;
        let found = match &expr.node {
            Node::Literal(literal) => Ok(type_of_literal(literal)),
            Node::Variable(name) => {
                Ok(self.variables.iter().find(|it| it.0 == name).map_or(Type::Dyn, |it| it.1.clone()))
            }
            Node::Local(place) => Ok(self.locals.get(*place).cloned().unwrap_or(Type::Dyn)),
            Node::List(elements) => self.common(elements, Self::element).map(Type::list),
            Node::Map(entries) => self.map(at, entries),
            Node::Select(operand, field, access) => {
                self.check(operand).and_then(|operand| accessed(&operand, *access, |it| field_of(at, it, field)))
            }
            Node::Index(operands, access) => self.index(at, operands, *access),
            Node::Call(function, arguments) => self.call(at, function, arguments),
            Node::Logic { terms, .. } => terms.iter().try_for_each(|term| self.condition(term)).map(|()| Type::Bool),
            Node::Conditional(operands) => self.conditional(at, operands),
            Node::Otherwise { unwrap, operands } => self.otherwise(at, *unwrap, operands),
            Node::Macro(it) => self.comprehension(at, it),
        }?;
        if found.depth() > MAX_DEPTH { Err(Flaw::new(at, "the value is nested too deeply")) } else { Ok(found) }
    }

    fn condition(&mut self, expr: &Expr) -> Checked<()> {
        match self.check(expr)? {
            Type::Bool | Type::Dyn => Ok(()),
            other => Err(mismatch(expr.at, Type::Bool, &other)),
        }
    }

    fn element(&mut self, element: &Element) -> Checked<(usize, Type)> {
        let (at, found) = (element.value.at, self.check(&element.value)?);
        Ok((at, if element.optional { held(at, &found)? } else { found }))
    }

    /// The one type of a literal's parts.
    fn common<T>(&mut self, parts: &[T], check: fn(&mut Self, &T) -> Checked<(usize, Type)>) -> Checked {
        let mut common = None::<Type>;
        for part in parts {
            let (at, found) = check(self, part)?;
            let so_far = common.as_ref().unwrap_or(&found);
            common = Some(so_far.join(&found).ok_or_else(|| mismatch(at, so_far, &found))?);
        }
        Ok(common.unwrap_or(Type::Dyn))
    }

    fn map(&mut self, at: usize, entries: &[(Expr, Element)]) -> Checked {
        let key = self.common(entries, |this, (key, _)| Ok((key.at, this.check(key)?)))?;
        if !matches!(key, Type::Dyn | Type::Bool | Type::Int | Type::Uint | Type::String) {
            return Err(Flaw::new(at, format!("a map's keys must be strings, integers or booleans, not '{key}'")));
        }
        Ok(Type::map(key, self.common(entries, |this, (_, value)| this.element(value))?))
    }

    fn index(&mut self, at: usize, [operand, index]: &[Expr; 2], access: Access) -> Checked {
        let (operand, index) = (self.check(operand)?, self.check(index)?);
        accessed(&operand, access, |operand| element_of(at, operand, &index))
    }

    fn call(&mut self, at: usize, function: &Function, arguments: &[Expr]) -> Checked {
        let mut types = Vec::new();
        for argument in arguments {
            types.push(match &argument.node {
                // Only here may a list's items differ in type.
                Node::List(elements) if function.name == ".format" => {
                    elements.iter().try_for_each(|element| self.element(element).map(drop))?;
                    Type::list(Type::Dyn)
                }
                _ => self.check(argument)?,
            });
        }
        function.result(&types).ok_or_else(|| no_overload(at, function.name, &types))
    }

    fn conditional(&mut self, at: usize, [condition, then, otherwise]: &[Expr; 3]) -> Checked {
        self.condition(condition)?;
        let (then, otherwise) = (self.check(then)?, self.check(otherwise)?);
        then.join(&otherwise).ok_or_else(|| no_overload(at, "?:", &[Type::Bool, then, otherwise]))
    }

    fn otherwise(&mut self, at: usize, unwrap: bool, [optional, fallback]: &[Expr; 2]) -> Checked {
        let (optional, fallback) = (self.check(optional)?, self.check(fallback)?);
        let inner = held(at, &optional)?;
        let joined = if unwrap { inner } else { Type::Optional(inner.into()) }.join(&fallback);
        joined.ok_or_else(|| no_overload(at, if unwrap { "orValue" } else { "or" }, &[optional, fallback]))
    }

    fn comprehension(&mut self, at: usize, it: &Macro) -> Checked {
        let (range, outer) = (self.check(&it.range)?, self.locals.len());
        let (key, value) = match (range.item(), range.entry()) {
            _ if matches!(it.fold, Fold::OptMap | Fold::OptFlatMap) => (Type::Dyn, held(at, &range)?),
            (Some(item), _) => (Type::Int, item.clone()),
            (_, Some((key, value))) => (key.clone(), if it.pairs { value } else { key }.clone()),
            _ if range == Type::Dyn => (Type::Dyn, Type::Dyn),
            _ => return Err(Flaw::new(at, format!("a macro ranges over a list or a map, not over '{range}'"))),
        };
        self.locals.extend(it.pairs.then(|| key.clone()).into_iter().chain([value.clone()]));
        it.filter.iter().try_for_each(|filter| self.condition(filter))?;
        let result = match it.fold {
            Fold::All | Fold::Exists | Fold::ExistsOne => self.condition(&it.body).map(|()| Type::Bool),
            Fold::Filter => self.condition(&it.body).map(|()| Type::list(value)),
            fold => self.check(&it.body).and_then(|body| match fold {
                Fold::Map => Ok(Type::map(key, body)),
                Fold::MapEntries if body == Type::Dyn || body.entry().is_some() => Ok(body),
                Fold::MapEntries => Err(mismatch(it.body.at, "map", &body)),
                Fold::SortBy => Ok(Type::list(value)),
                Fold::OptMap => Ok(Type::Optional(body.into())),
                Fold::OptFlatMap => Ok(Type::Optional(held(it.body.at, &body)?.into())),
                _ => Ok(Type::list(body)),
            }),
        };
        self.locals.truncate(outer);
        result
    }
}

fn type_of_literal(literal: &Literal) -> Type {
    match literal {
        Literal::Null => Type::Null,
        Literal::Bool(_) => Type::Bool,
        Literal::Int(_) => Type::Int,
        Literal::Uint(_) => Type::Uint,
        Literal::Double(_) => Type::Double,
        Literal::String(_) => Type::String,
        Literal::Bytes(_) => Type::Bytes,
        Literal::Type(_) => Type::Opaque("type"),
    }
}
