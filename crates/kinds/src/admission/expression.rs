//! The CEL expressions in webhooks and policies, and what they may refer to.

use std::sync::Arc;

use evenkeel_cel::{Program, Type};

use crate::check::{At, Unique, names};

/// All that any of them may refer to.
pub const VARIABLES: [&str; 7] =
    ["object", "oldObject", "request", "namespaceObject", "authorizer", "params", "variables"];

const MAX_CONDITIONS: usize = 64;

/// The variables that expressions have at some place, with their types.
#[derive(Clone)]
pub(super) struct Environment(Vec<(&'static str, Type)>);

impl Environment {
    pub(super) fn new() -> Self {
        let types = [Type::Dyn, Type::Dyn, request(), namespace(), Type::AUTHORIZER];
        Self(VARIABLES.into_iter().zip(types).collect())
    }

    pub(super) fn of_policy(has_params: bool) -> Self {
        let mut environment = Self::new();
        environment.0.extend(has_params.then_some(("params", Type::Dyn)));
        environment.0.push(("variables", Type::object([])));
        environment
    }

    pub(super) fn without_authorizer(&self) -> Self {
        Self(self.0.iter().filter(|(name, _)| *name != "authorizer").cloned().collect())
    }

    /// Lets later expressions read `variables.NAME`.
    pub(super) fn declare(&mut self, name: &str, of: Type) {
        if let Some(("variables", Type::Object(fields))) = self.0.last_mut() {
            Arc::make_mut(fields).insert(name.to_owned(), of);
        }
    }

    /// An expression must be there, compile, and give one of the `wanted` types if there are any. Returns its type.
    pub(super) fn check(&self, expression: &At, wanted: &[Type]) -> Type {
        if expression.str().trim().is_empty() {
            expression.required("expression is not specified");
            return Type::Dyn;
        }
        let (names, types): (Vec<_>, Vec<_>) = self.0.iter().map(|(name, of)| (*name, (*name, of))).unzip();
        match Program::compile(expression.str(), &names).and_then(|program| program.check_types(&types)) {
            Ok(found) if wanted.is_empty() || wanted.contains(&found) => return found,
            Ok(found) => {
                let wanted = wanted.iter().map(Type::to_string).collect::<Vec<_>>().join(" or ");
                expression.invalid(format!("must evaluate to {wanted} but got {found}"));
            }
            Err(cause) => expression.invalid(format!("compilation failed: {cause}")),
        }
        Type::Dyn
    }

    /// The `matchConditions` of a webhook or a policy.
    pub(super) fn conditions(&self, owner: &At) {
        let (conditions, mut seen) = (owner.get("matchConditions"), Unique::default());
        conditions.max_items(MAX_CONDITIONS);
        for condition in conditions.list() {
            self.check(&condition.get("expression"), &[Type::Bool]);
            condition.get("name").must(names::qualified);
            condition.get("name").need().inspect(|name| seen.add(name));
        }
    }
}

/// An object with string fields of these names, and others.
fn object<const N: usize>(texts: &str, others: [(&str, Type); N]) -> Type {
    Type::object(texts.split_whitespace().map(|name| (name, Type::String)).chain(others))
}

fn request() -> Type {
    let (kind, resource) = (object("group version kind", []), object("group version resource", []));
    let texts = Type::list(Type::String);
    let user = object("username uid", [("groups", texts.clone()), ("extra", Type::Map(texts.into()))]);
    let others = [
        ("kind", kind.clone()),
        ("requestKind", kind),
        ("resource", resource.clone()),
        ("requestResource", resource),
        ("userInfo", user),
        ("dryRun", Type::Bool),
        ("options", Type::Dyn),
    ];
    object("subResource requestSubResource name namespace operation", others)
}

fn namespace() -> Type {
    let (texts, map) = (Type::list(Type::String), Type::Map(Type::String.into()));
    let others = [
        ("labels", map.clone()),
        ("annotations", map),
        ("finalizers", texts.clone()),
        ("generation", Type::Int),
        ("deletionGracePeriodSeconds", Type::Int),
        ("creationTimestamp", Type::Dyn),
        ("deletionTimestamp", Type::Dyn),
    ];
    let condition = object("status type message reason", [("lastTransitionTime", Type::Dyn)]);
    Type::object([
        ("metadata", object("name generateName namespace uid resourceVersion", others)),
        ("spec", object("", [("finalizers", texts)])),
        ("status", object("phase", [("conditions", Type::list(condition))])),
    ])
}
