//! The grammar, by recursive descent. Names are resolved on the way.

use super::lexer::{self, Token};
use super::{Access, Element, Expr, Field, Literal, MAX_DEPTH, Node, is_reserved};
use crate::Budget;
use crate::budget::Meter;
use crate::error::{Flaw, abridge};
use crate::library::{Function, pattern};
use crate::value::Val;

const MAX_CHARACTERS: usize = 100_000;

/// From the loosest binding to the tightest.
const OPERATORS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["+", "-"], &["*", "/", "%"]];

const TYPE_NAMES: &str = "bool int uint double string bytes list map type null_type optional_type \
                          google.protobuf.Timestamp google.protobuf.Duration net.IP net.CIDR";

pub(super) type Parsed<T = Expr> = Result<T, Flaw>;

pub(super) struct Parser<'s> {
    tokens: Vec<(usize, Token<'s>)>,
    next: usize,
    nesting: usize,
    variables: &'s [&'s str],
    pub(super) locals: Vec<&'s str>,
    used: Vec<String>,
    /// Pays for trying the patterns and conversions that are constant.
    meter: Meter,
}

/// The tree, and the variables that it uses.
pub(crate) fn parse(source: &str, variables: &[&str], budget: &mut Budget) -> Parsed<(Expr, Vec<String>)> {
    if source.chars().count() > MAX_CHARACTERS {
        return Err(Flaw::new(0, format!("an expression may have at most {MAX_CHARACTERS} characters")));
    }
    let (tokens, meter) = (lexer::tokens(source)?, Meter::new(budget));
    let mut parser = Parser { tokens, next: 0, nesting: 0, variables, locals: Vec::new(), used: Vec::new(), meter };
    let root = parser.expression().and_then(|root| match parser.peek(0) {
        Token::End => Ok(root),
        _ => Err(parser.expected("an operator or the end")),
    });
    parser.meter.settle(budget);
    Ok((root?, parser.used))
}

pub(super) fn expr(at: usize, node: Node) -> Parsed {
    let depth = node.depth() + 1;
    if depth > MAX_DEPTH { Err(too_deep(at)) } else { Ok(Expr { at, depth, node }) }
}

fn too_deep(at: usize) -> Flaw {
    Flaw::new(at, format!("an expression may nest at most {MAX_DEPTH} levels deep"))
}

/// Tokens.
impl<'s> Parser<'s> {
    pub(super) fn peek(&self, ahead: usize) -> &Token<'s> {
        self.tokens.get(self.next + ahead).map_or(&Token::End, |(_, token)| token)
    }

    fn at(&self) -> usize {
        self.tokens.get(self.next).or(self.tokens.last()).map_or(0, |(at, _)| *at)
    }

    fn eat(&mut self, symbol: &'static str) -> bool {
        let found = *self.peek(0) == Token::Symbol(symbol);
        self.next += usize::from(found);
        found
    }

    pub(super) fn expect(&mut self, symbol: &'static str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    pub(super) fn word(&mut self) -> Parsed<&'s str> {
        let Token::Word(word) = *self.peek(0) else { return Err(self.expected("a name")) };
        self.next += 1;
        Ok(word)
    }

    fn expected(&self, wanted: &str) -> Flaw {
        let found = match self.peek(0) {
            Token::Word(text) | Token::Symbol(text) => format!("'{}'", abridge(text)),
            Token::Integer(_) | Token::Literal(_) => "a literal".to_owned(),
            Token::End => "the end".to_owned(),
        };
        Flaw::new(self.at(), format!("Syntax error: expected {wanted}, but found {found}"))
    }

    /// Items between commas, up to and with `close`.
    fn sequence<T>(&mut self, close: &'static str, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    pub(super) fn arguments(&mut self) -> Parsed<Vec<Expr>> {
        self.sequence(")", Self::expression)
    }
}

/// Expressions.
impl Parser<'_> {
    fn expression(&mut self) -> Parsed {
        self.nested(|this| this.binary(0).and_then(|condition| this.conditional(condition)))
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        self.nesting += 1;
        if self.nesting > MAX_DEPTH {
            return Err(too_deep(self.at()));
        }
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    fn conditional(&mut self, condition: Expr) -> Parsed {
        let at = self.at();
        if !self.eat("?") {
            return Ok(condition);
        }
        let then = self.expression()?;
        self.expect(":")?;
        expr(at, Node::Conditional(Box::new([condition, then, self.expression()?])))
    }

    /// Operands joined by operators that bind at least as tightly as those of `least`.
    fn binary(&mut self, least: usize) -> Parsed {
        let mut left = self.unary()?;
        while let Token::Symbol(symbol) = *self.peek(0)
            && let Some(level) = OPERATORS.iter().position(|level| level.contains(&symbol))
            && level >= least
        {
            left = self.operation(left, symbol, level)?;
        }
        Ok(left)
    }

    fn operation(&mut self, left: Expr, symbol: &'static str, level: usize) -> Parsed {
        let (at, mut terms, is_logic) = (self.at(), vec![left], matches!(symbol, "||" | "&&"));
        while (is_logic || terms.len() < 2) && self.eat(symbol) {
            terms.push(self.nested(|this| this.binary(level + 1))?);
        }
        if is_logic {
            expr(at, Node::Logic { decided_by: symbol == "||", terms })
        } else {
            self.call(at, symbol, terms)
        }
    }

    fn unary(&mut self) -> Parsed {
        let (at, mut prefixes) = (self.at(), Vec::new());
        while let Token::Symbol(symbol @ ("!" | "-")) = *self.peek(0)
            && !(symbol == "-" && matches!(self.peek(1), Token::Integer(_)))
        {
            prefixes.push(symbol);
            self.next += 1;
        }
        let mut operand = self.primary()?;
        while matches!(self.peek(0), Token::Symbol("." | "[")) {
            operand = self.suffix(operand)?;
        }
        prefixes.into_iter().try_rfold(operand, |operand, symbol| self.call(at, symbol, vec![operand]))
    }

    fn suffix(&mut self, operand: Expr) -> Parsed {
        let (at, is_index) = (self.at(), *self.peek(0) == Token::Symbol("["));
        self.next += 1;
        let access = if self.eat("?") { Access::Optional } else { Access::Plain };
        if is_index {
            let index = self.expression()?;
            self.expect("]")?;
            return expr(at, Node::Index(Box::new([operand, index]), access));
        }
        let name = self.word()?;
        if access == Access::Plain && self.eat("(") {
            return self.method(at, operand, name);
        }
        expr(at, Node::Select(operand.into(), Field::new(name), access))
    }

    fn primary(&mut self) -> Parsed {
        let at = self.at();
        if self.eat("(") {
            let inner = self.expression()?;
            self.expect(")").map(|()| inner)
        } else if self.eat("[") {
            expr(at, Node::List(self.sequence("]", Self::element)?))
        } else if self.eat("{") {
            expr(at, Node::Map(self.sequence("}", Self::entry)?))
        } else if self.eat(".") || matches!(self.peek(0), Token::Word(_)) {
            self.name(at)
        } else {
            self.literal(at)
        }
    }

    fn element(&mut self) -> Parsed<Element> {
        Ok(Element { optional: self.eat("?"), value: self.expression()? })
    }

    fn entry(&mut self) -> Parsed<(Expr, Element)> {
        let (optional, key) = (self.eat("?"), self.expression()?);
        self.expect(":")?;
        Ok((key, Element { optional, value: self.expression()? }))
    }

    fn literal(&mut self, at: usize) -> Parsed {
        let sign = if self.eat("-") { -1 } else { 1 };
        let literal = match self.peek(0) {
            Token::Literal(literal) => literal.clone(),
            Token::Integer(magnitude) => i64::try_from(sign * i128::from(*magnitude))
                .map(Literal::Int)
                .map_err(|_| Flaw::new(at, "Syntax error: the number is too large"))?,
            _ => return Err(self.expected("a value")),
        };
        self.next += 1;
        expr(at, Node::Literal(literal))
    }
}

/// Names.
impl Parser<'_> {
    fn name(&mut self, at: usize) -> Parsed {
        let word = self.word()?;
        if self.eat("(") {
            let arguments = self.arguments()?;
            return if word == "has" { Self::has(at, arguments) } else { self.call(at, word, arguments) };
        }
        if is_reserved(word) {
            return Err(Flaw::new(at, format!("'{word}' is a reserved word")));
        }
        // As in `sets.contains(a, b)`, where `sets` is no value.
        if let (Token::Symbol("."), Token::Word(member), Token::Symbol("(")) =
            (self.peek(0), self.peek(1), self.peek(2))
            && let qualified = format!("{word}.{member}")
            && Function::named(&qualified).is_some()
        {
            self.next += 3;
            let arguments = self.arguments()?;
            return self.call(at, &qualified, arguments);
        }
        expr(at, self.reference(at, word)?)
    }

    fn reference(&mut self, at: usize, word: &str) -> Parsed<Node> {
        if let Some(place) = self.locals.iter().rposition(|local| *local == word) {
            return Ok(Node::Local(place));
        }
        if self.variables.contains(&word) {
            if !self.used.iter().any(|used| used == word) {
                self.used.push(word.to_owned());
            }
            return Ok(Node::Variable(word.to_owned()));
        }
        let mut dotted = word.to_owned();
        loop {
            if let Some(name) = TYPE_NAMES.split(' ').find(|name| *name == dotted) {
                return Ok(Node::Literal(Literal::Type(name)));
            }
            let (Token::Symbol("."), Token::Word(part)) = (self.peek(0), self.peek(1)) else {
                let (word, known) = (abridge(word), self.variables.join(", "));
                return Err(Flaw::new(at, format!("undeclared reference to '{word}' (the variables are: {known})")));
            };
            dotted.extend([".", part]);
            self.next += 2;
        }
    }

    /// A method's name starts with a dot, and its receiver is the first argument.
    pub(super) fn call(&self, at: usize, name: &str, arguments: Vec<Expr>) -> Parsed {
        let shown = || abridge(name.trim_start_matches('.'));
        let function = Function::named(name)
            .ok_or_else(|| Flaw::new(at, format!("undeclared reference to '{}': no such function", shown())))?;
        if !function.signatures().any(|(parameters, _)| parameters.len() == arguments.len()) {
            return Err(Flaw::new(
                at,
                format!("found no matching overload for '{}' with that many arguments", shown()),
            ));
        }
        if let Some(Expr { node: Node::Literal(Literal::String(text)), at, .. }) = arguments.get(1)
            && pattern::is_taken_by(name)
        {
            pattern::cached(text, &self.meter).map_err(|cause| Flaw::new(*at, cause.to_string()))?;
        }
        if let [Expr { node: Node::Literal(Literal::String(text)), at, .. }] = &arguments[..]
            && matches!(name, "timestamp" | "duration" | "int" | "uint" | "double" | "bool")
        {
            function.call(&[Val::text(&**text)], &self.meter).map_err(|cause| Flaw::new(*at, cause.to_string()))?;
        }
        expr(at, Node::Call(function, arguments))
    }
}
