//! What looks like a call, but doesn't simply evaluate its arguments.

use std::ops::RangeInclusive;

use super::lexer::Token;
use super::parser::{Parsed, Parser, expr};
use super::{Access, Expr, Fold, Macro, Node};
use crate::error::Flaw;

/// A macro's fold, and how many variables it binds.
fn named(name: &str) -> Option<(Fold, RangeInclusive<usize>)> {
    Some(match name {
        "all" => (Fold::All, 1..=2),
        "exists" => (Fold::Exists, 1..=2),
        "exists_one" | "existsOne" => (Fold::ExistsOne, 1..=2),
        "filter" => (Fold::Filter, 1..=1),
        "map" => (Fold::List, 1..=1),
        "transformList" => (Fold::List, 2..=2),
        "transformMap" => (Fold::Map, 2..=2),
        "transformMapEntry" => (Fold::MapEntries, 2..=2),
        "sortBy" => (Fold::SortBy, 1..=1),
        "optMap" => (Fold::OptMap, 1..=1),
        "optFlatMap" => (Fold::OptFlatMap, 1..=1),
        _ => return None,
    })
}

impl Parser<'_> {
    pub(super) fn has(at: usize, arguments: Vec<Expr>) -> Parsed {
        match <[Expr; 1]>::try_from(arguments) {
            Ok([Expr { node: Node::Select(operand, field, Access::Plain), .. }]) => {
                expr(at, Node::Select(operand, field, Access::Test))
            }
            _ => Err(Flaw::new(at, "invalid argument to has() macro: it takes a field, as in has(a.b)")),
        }
    }

    /// Reads on from a method's opening parenthesis.
    pub(super) fn method(&mut self, at: usize, receiver: Expr, name: &str) -> Parsed {
        if let Some((fold, variables)) = named(name) {
            let parsed = self.comprehension(receiver, fold, variables)?;
            let wrong = || Flaw::new(at, format!("{name}() takes the names of its variables, and then an expression"));
            return expr(at, Node::Macro(parsed.ok_or_else(wrong)?));
        }
        let mut arguments = self.arguments()?;
        arguments.insert(0, receiver);
        if !matches!(name, "or" | "orValue") {
            return self.call(at, &format!(".{name}"), arguments);
        }
        let operands = arguments.try_into().map_err(|_| Flaw::new(at, format!("{name}() takes one argument")))?;
        expr(at, Node::Otherwise { unwrap: name == "orValue", operands })
    }

    fn comprehension(&mut self, range: Expr, fold: Fold, wanted: RangeInclusive<usize>) -> Parsed<Option<Box<Macro>>> {
        let outer = self.locals.len();
        while self.locals.len() - outer < *wanted.end() && *self.peek(1) == Token::Symbol(",") {
            let name = self.word()?;
            self.locals.push(name);
            self.expect(",")?;
        }
        let bound = &self.locals[outer..];
        if !wanted.contains(&bound.len()) || matches!(bound, [first, second] if first == second) {
            return Ok(None);
        }
        let (pairs, mut arguments) = (bound.len() == 2, self.arguments()?);
        self.locals.truncate(outer);
        let body = arguments.pop();
        let filter = matches!(fold, Fold::List | Fold::Map | Fold::MapEntries).then(|| arguments.pop()).flatten();
        Ok(body.filter(|_| arguments.is_empty()).map(|body| Macro { fold, range, pairs, filter, body }.into()))
    }
}
