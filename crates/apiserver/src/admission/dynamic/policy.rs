//! ValidatingAdmissionPolicies, each enforced through its bindings.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_cel::{Budget, Program, Scope};
use evenkeel_kinds::json::Json;
use serde_json::{Value, json};

use super::attempt::{Attempt, Objects, Rights, Seen};
use super::conditions::{self, Conditions, Expression, Unusable};
use super::matching::Matcher;
use super::params::{self, Misconfigured};
use super::{BINDINGS, POLICIES, Parsed, parsed};
use crate::call::Call;
use crate::failure::Failure;

const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_AUDITED_FAILURES: usize = 50;

pub(super) struct Policy {
    name: String,
    fails_open: bool,
    param_kind: Value,
    matcher: Matcher,
    conditions: Conditions,
    variables: Vec<(String, Program)>,
    validations: Vec<Validation>,
    annotations: Vec<(String, Expression)>,
    reads_namespace: bool,
}

struct Validation {
    expression: Expression,
    message_expression: Option<Expression>,
    message: Option<String>,
    reason: &'static str,
}

pub(super) struct Binding {
    name: String,
    policy: String,
    param_ref: Value,
    matcher: Matcher,
    actions: Vec<String>,
}

/// A validation that doesn't hold, or an expression that fails.
struct Objection {
    index: usize,
    message: String,
    reason: &'static str,
}

/// What all the policies make of a request. They all run, since those that only warn or audit have their say too.
#[derive(Default)]
struct Findings {
    /// The first message, with its reason.
    denial: Option<(String, &'static str)>,
    audited: Vec<Value>,
    annotations: BTreeMap<String, BTreeSet<String>>,
}

pub(super) async fn enforce(attempt: &Attempt<'_>, objects: Objects<'_>) -> Result<(), Failure> {
    let (call, mut findings) = (attempt.call, Findings::default());
    let stored: Vec<_> = call.server.summaries(BINDINGS, "").collect();
    for binding in &stored {
        let Some(Parsed::Binding(binding)) = parsed(binding) else { continue };
        let policy = call.server.summary(POLICIES, "", &binding.policy);
        if let Some(Parsed::Policy(policy)) = policy.as_ref().and_then(parsed)
            && let Some(resource) = policy.matcher.matches(attempt, objects)
            && binding.matcher.matches(attempt, objects).is_some()
        {
            policy.apply(call, binding, &attempt.seen_as(&resource, objects).await?, &mut findings).await?;
        }
    }
    findings.conclude(call, attempt.name(objects))
}

impl Policy {
    pub(super) fn of(policy: &Value) -> Self {
        let spec = &policy["spec"];
        let variable = |it: &Value| Some((it["name"].text().into(), Expression::of(&it["expression"]).into_program()?));
        let annotation = |it: &Value| (it["key"].text().into(), Expression::of(&it["valueExpression"]));
        Self {
            name: policy["metadata"]["name"].text().into(),
            fails_open: spec["failurePolicy"] == "Ignore",
            param_kind: spec["paramKind"].clone(),
            matcher: Matcher::of_resources(&spec["matchConstraints"]),
            conditions: Conditions::of(spec),
            variables: spec["variables"].items().iter().filter_map(variable).collect(),
            validations: spec["validations"].items().iter().map(Validation::of).collect(),
            annotations: spec["auditAnnotations"].items().iter().map(annotation).collect(),
            reads_namespace: spec.to_string().contains("namespaceObject"),
        }
    }

    async fn apply(
        &self,
        call: &Call,
        binding: &Binding,
        seen: &Seen<'_>,
        findings: &mut Findings,
    ) -> Result<(), Failure> {
        let all_params = params::find(call, &self.param_kind, &binding.param_ref).await.unwrap_or_else(|cause| {
            if !self.fails_open {
                let at_fault = (!matches!(cause, Misconfigured::UnknownKind(..))).then_some(binding);
                findings.deny(self, at_fault, &cause.to_string(), "Invalid");
            }
            Vec::new()
        });
        let namespace = self.reads_namespace.then(|| call.server.object("namespaces", "", &call.namespace));
        let (namespace, rights) = (namespace.transpose()?.flatten().unwrap_or_default(), Rights(call, seen));
        // One budget for them all, or enough params would keep the server busy for any time.
        let mut budget = Budget::new(Budget::PER_REQUEST);
        for params in &all_params {
            let inputs = conditions::inputs(&rights, &namespace, params);
            self.evaluate(call, binding, &Scope::new(&inputs, &self.variables), &mut budget, findings);
        }
        Ok(())
    }

    fn evaluate<'a>(
        &'a self,
        call: &Call,
        binding: &Binding,
        scope: &Scope<'a>,
        budget: &mut Budget,
        findings: &mut Findings,
    ) {
        let failure = |index, cause: Unusable| Objection { index, message: cause.to_string(), reason: "Invalid" };
        match self.conditions.hold(scope) {
            Ok(true) => {}
            Err(cause) if !self.fails_open => return findings.act_on(call, self, binding, &failure(0, cause)),
            _ => return,
        }
        for (index, it) in self.validations.iter().enumerate() {
            let objection = match it.expression.holds(scope, budget) {
                Ok(false) => Objection { index, message: it.message(scope, budget), reason: it.reason },
                Err(cause) if !self.fails_open => failure(index, cause),
                _ => continue,
            };
            findings.act_on(call, self, binding, &objection);
        }
        for (key, expression) in &self.annotations {
            match expression.value(scope, budget) {
                Ok(Value::String(text)) if !text.trim().is_empty() => {
                    findings.annotations.entry(format!("{}/{key}", self.name)).or_default().insert(text.trim().into());
                }
                // The binding's actions are for validations only.
                Err(cause) if !self.fails_open => findings.deny(self, Some(binding), &cause.to_string(), "Invalid"),
                _ => {}
            }
        }
    }
}

impl Validation {
    fn of(spec: &Value) -> Self {
        Self {
            expression: Expression::of(&spec["expression"]),
            message_expression: spec.get("messageExpression").map(Expression::of),
            message: spec["message"].as_str().map(|message| message.trim().into()),
            reason: ["Forbidden", "RequestEntityTooLarge"]
                .into_iter()
                .find(|it| spec["reason"] == *it)
                .unwrap_or("Invalid"),
        }
    }

    /// A message expression that fails, or gives no single line, yields to the plain message.
    fn message<'a>(&'a self, scope: &Scope<'a>, budget: &mut Budget) -> String {
        let computed = self.message_expression.as_ref().and_then(|it| it.value(scope, budget).ok()).unwrap_or_default();
        let line =
            Some(computed.text().trim()).filter(|it| (1..=MAX_MESSAGE_BYTES).contains(&it.len()) && !it.contains('\n'));
        let message = line.or(self.message.as_deref());
        message.map_or_else(|| format!("failed expression: {}", self.expression.source()), String::from)
    }
}

impl Binding {
    pub(super) fn of(binding: &Value) -> Self {
        let spec = &binding["spec"];
        Self {
            name: binding["metadata"]["name"].text().into(),
            policy: spec["policyName"].text().into(),
            param_ref: spec["paramRef"].clone(),
            matcher: Matcher::of_resources(&spec["matchResources"]),
            actions: spec["validationActions"].texts().map(String::from).collect(),
        }
    }
}

fn title(policy: &Policy, binding: Option<&Binding>) -> String {
    let binding = binding.map(|binding| format!(" with binding '{}'", binding.name));
    format!("ValidatingAdmissionPolicy '{}'{}", policy.name, binding.unwrap_or_default())
}

impl Findings {
    fn deny(&mut self, policy: &Policy, binding: Option<&Binding>, message: &str, reason: &'static str) {
        self.denial.get_or_insert_with(|| (format!("{} denied request: {message}", title(policy, binding)), reason));
    }

    fn act_on(&mut self, call: &Call, policy: &Policy, binding: &Binding, objection: &Objection) {
        let Objection { index, message, reason } = objection;
        for action in &binding.actions {
            match action.as_str() {
                "Deny" => self.deny(policy, Some(binding), message, reason),
                "Warn" => call.warn([format!("Validation failed for {}: {message}", title(policy, Some(binding)))]),
                _ if self.audited.len() < MAX_AUDITED_FAILURES => self.audited.push(json!({
                    "message": message, "policy": policy.name, "binding": binding.name,
                    "expressionIndex": index, "validationActions": binding.actions,
                })),
                _ => {}
            }
        }
    }

    fn conclude(self, call: &Call, name: &str) -> Result<(), Failure> {
        for (key, values) in self.annotations {
            call.annotate(key, Vec::from_iter(values).join(", "));
        }
        if !self.audited.is_empty() {
            call.annotate(
                "validation.policy.admission.k8s.io/validation_failure".into(),
                Value::from(self.audited).to_string(),
            );
        }
        let Some((message, reason)) = self.denial else { return Ok(()) };
        let mut status = call.forbidden(name, &message).status();
        status["details"].set("causes", json!([{"message": message}]));
        status.set("reason", reason);
        let code = match reason {
            "Forbidden" => 403,
            "RequestEntityTooLarge" => 413,
            _ => 422,
        };
        status.set("code", code);
        Err(Failure::Relayed(status))
    }
}
