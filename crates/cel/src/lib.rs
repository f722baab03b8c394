//! The Common Expression Language as Kubernetes 1.34 has it: the language, its macros and Kubernetes' libraries.
//!
//! A [`Program`] is compiled once, may be checked against [`Type`]s, and runs over borrowed JSON. Every step and every
//! byte that it builds is paid from a [`Budget`], so no program runs for long or holds much memory.

mod budget;
mod check;
mod compare;
mod error;
mod evaluate;
mod library;
mod syntax;
mod types;
mod value;

use serde_json::Value;

pub use budget::Budget;
pub use error::{CompileError, EvalError};
pub use evaluate::Scope;
pub use library::authorizer::{Authorizer, Decision, Question};
pub use library::pattern::regex;
pub use types::Type;

/// A parsed expression, all of whose functions and variables are known.
pub struct Program {
    source: String,
    root: syntax::Expr,
    used: Vec<String>,
}

impl Program {
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, CompileError> {
        Self::compile_within(source, variables, &mut Budget::new(Budget::PER_EXPRESSION))
    }

    /// The same, paying for its constant patterns from a budget that other expressions share.
    pub fn compile_within(source: &str, variables: &[&str], budget: &mut Budget) -> Result<Self, CompileError> {
        let (root, used) = syntax::parse(source, variables, budget).map_err(|flaw| flaw.within(source))?;
        Ok(Self { source: source.to_owned(), root, used })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.used.iter().any(|used| used == variable)
    }

    /// The type of the result. A variable that isn't listed is [`Type::Dyn`].
    pub fn check_types(&self, variables: &[(&str, &Type)]) -> Result<Type, CompileError> {
        check::type_of(&self.root, variables).map_err(|flaw| flaw.within(&self.source))
    }

    /// Runs the program. In the result, an optional is its value or null, and what JSON has no form for is text.
    pub fn evaluate(&self, inputs: &[(&str, Input)], budget: &mut Budget) -> Result<Value, EvalError> {
        Scope::new(inputs, &[]).evaluate(self, budget)
    }
}

/// The value of a variable.
#[derive(Clone, Copy)]
pub struct Input<'a>(Source<'a>);

#[derive(Clone, Copy)]
enum Source<'a> {
    Json(&'a Value, &'a Type),
    Optional(Option<&'a Value>, &'a Type),
    Authorizer(&'a dyn Authorizer),
}

impl<'a> Input<'a> {
    pub fn json(value: &'a Value) -> Self {
        Self::typed(value, &Type::Dyn)
    }

    /// JSON whose numbers, texts and lists mean what `of` says.
    pub fn typed(value: &'a Value, of: &'a Type) -> Self {
        Self(Source::Json(value, of))
    }

    /// An optional. `of` is the type of what it may hold.
    pub fn optional(value: Option<&'a Value>, of: &'a Type) -> Self {
        Self(Source::Optional(value, if let Type::Optional(inner) = of { inner } else { of }))
    }

    /// A value of [`Type::AUTHORIZER`].
    pub fn authorizer(authorizer: &'a dyn Authorizer) -> Self {
        Self(Source::Authorizer(authorizer))
    }
}

#[cfg(test)]
mod tests;
