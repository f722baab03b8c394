//! Why an expression is refused, or fails.

use crate::Budget;

/// Longer texts are cut short in messages.
const MAX_SHOWN: usize = 100;

/// What is wrong with an expression, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {problem}")]
pub struct CompileError {
    pub line: usize,
    pub column: usize,
    pub problem: String,
}

/// A [`CompileError`] that knows only its offset.
pub(crate) struct Flaw {
    at: usize,
    problem: String,
}

impl Flaw {
    pub(crate) fn new(at: usize, problem: impl Into<String>) -> Self {
        Self { at, problem: problem.into() }
    }

    pub(crate) fn within(self, source: &str) -> CompileError {
        let before = &source[..source.floor_char_boundary(self.at)];
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        CompileError { line: before.split('\n').count(), column, problem: self.problem }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    #[error("actual cost limit exceeded: one expression may cost at most {}", Budget::PER_EXPRESSION)]
    TooCostly,
    #[error("out of cost budget: this request's expressions together cost too much")]
    OutOfBudget,
    #[error("values or variables are nested too deeply")]
    TooDeep,
    #[error("no such key: {0}")]
    NoSuchKey(String),
    #[error("the variable {0} has no value here")]
    Unbound(String),
    #[error("index out of bounds: {0}")]
    OutOfBounds(i64),
    #[error("no such overload: {function} applied to ({arguments})")]
    NoOverload { function: String, arguments: String },
    #[error("{0} overflow")]
    Overflow(&'static str),
    #[error("division by zero")]
    DivisionByZero,
    #[error("{text:?} is not {wanted}")]
    Malformed { text: String, wanted: &'static str },
    #[error("invalid regular expression {pattern:?}: {cause}")]
    Pattern { pattern: String, cause: String },
    #[error("{0}")]
    Argument(&'static str),
    #[error("composited variable {name:?} fails to evaluate: {cause}")]
    Variable { name: String, cause: Box<EvalError> },
}

impl EvalError {
    /// Whether a cost limit ended the program.
    pub fn is_cost(&self) -> bool {
        matches!(self, Self::TooCostly | Self::OutOfBudget)
    }

    pub(crate) fn malformed(text: &str, wanted: &'static str) -> Self {
        Self::Malformed { text: abridge(text), wanted }
    }
}

pub(crate) fn abridge(text: &str) -> String {
    if text.len() <= MAX_SHOWN {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(MAX_SHOWN)])
    }
}

pub(crate) type Outcome<T> = Result<T, EvalError>;
