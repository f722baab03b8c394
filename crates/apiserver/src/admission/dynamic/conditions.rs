//! Running the expressions of webhooks and policies.

use evenkeel_cel::{Budget, EvalError, Input, Program, Scope};
use evenkeel_kinds::admission::expression::VARIABLES;
use evenkeel_kinds::json::Json;
use serde_json::Value;

use super::attempt::Rights;

/// What the `matchConditions` of one webhook or policy may cost together.
const CONDITIONS_COST: u64 = 2_500_000;

/// An expression that came to no result. The `failurePolicy` says what follows.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error("expression '{expression}' resulted in error: {cause}")]
    Failed { expression: String, cause: EvalError },
    #[error("expression '{0}' resulted in a value of the wrong type")]
    Mistyped(String),
    #[error("compilation error: {0}")]
    Uncompiled(String),
}

/// It was valid when it was stored. Should it no longer compile, it fails wherever it is used.
pub(super) struct Expression(Result<Program, String>);

impl Expression {
    pub(super) fn of(source: &Value) -> Self {
        Self(Program::compile(source.text(), &VARIABLES).map_err(|cause| cause.to_string()))
    }

    pub(super) fn into_program(self) -> Option<Program> {
        self.0.ok()
    }

    pub(super) fn source(&self) -> &str {
        self.0.as_ref().map_or("", |program| program.source().trim())
    }

    pub(super) fn value<'a>(&'a self, scope: &Scope<'a>, budget: &mut Budget) -> Result<Value, Unusable> {
        let program = self.0.as_ref().map_err(|cause| Unusable::Uncompiled(cause.clone()))?;
        scope.evaluate(program, budget).map_err(|cause| Unusable::Failed { expression: self.source().into(), cause })
    }

    pub(super) fn holds<'a>(&'a self, scope: &Scope<'a>, budget: &mut Budget) -> Result<bool, Unusable> {
        self.value(scope, budget)?.as_bool().ok_or_else(|| Unusable::Mistyped(self.source().into()))
    }
}

pub(super) fn inputs<'a>(rights: &'a Rights, namespace: &'a Value, params: &'a Value) -> [(&'a str, Input<'a>); 6] {
    let seen = rights.1;
    [
        ("object", Input::json(&seen.new)),
        ("oldObject", Input::json(&seen.old)),
        ("request", Input::json(&seen.request)),
        ("params", Input::json(params)),
        ("namespaceObject", Input::json(namespace)),
        ("authorizer", Input::authorizer(rights)),
    ]
}

pub(super) struct Conditions(Vec<Expression>);

impl Conditions {
    pub(super) fn of(owner: &Value) -> Self {
        Self(owner["matchConditions"].items().iter().map(|it| Expression::of(&it["expression"])).collect())
    }

    /// One that is false outweighs the errors of the others.
    pub(super) fn hold<'a>(&'a self, scope: &Scope<'a>) -> Result<bool, Unusable> {
        let (mut budget, mut outcome) = (Budget::new(CONDITIONS_COST), Ok(true));
        for condition in &self.0 {
            match condition.holds(scope, &mut budget) {
                Ok(false) => return Ok(false),
                other => outcome = outcome.and(other),
            }
        }
        outcome
    }
}
