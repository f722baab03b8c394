//! ValidatingAdmissionPolicy and its binding.

use evenkeel_cel::{Program, Type};
use serde_json::{Value, json};

use super::expression::Environment;
use super::matching;
use crate::check::{At, Unique, names};
use crate::json::Json;
use crate::selector::Selector;
use crate::table::{Column, or};
use crate::{Context, Rules, meta};

const RULE_LISTS: &[&str] = &["resourceRules", "excludeResourceRules"];
const MAX_ANNOTATIONS: usize = 20;
const MAX_VALUE_EXPRESSION_BYTES: usize = 5 << 10;
const UNSET: &str = "<unset>";

pub(super) struct Policy;

impl Rules for Policy {
    fn defaults(&self, policy: &mut Value) {
        policy["spec"].default_to("failurePolicy", "Fail");
        if let Some(constraints) = policy["spec"].get_mut("matchConstraints") {
            matching::defaults(constraints, RULE_LISTS);
        }
    }

    fn prepare(&self, policy: &mut Value, old: Option<&Value>, _: &mut Context) {
        if old.is_none() {
            policy.set("status", json!({}));
        }
    }

    fn validate(&self, policy: &At) {
        let spec = policy.get("spec");
        spec.get("failurePolicy").one_of(&["Fail", "Ignore"]);
        spec.some("paramKind").inspect(param_kind);
        if let Some(constraints) = spec.get("matchConstraints").need() {
            matching::validate(constraints, RULE_LISTS);
            constraints.get("resourceRules").need();
        }
        let mut environment = Environment::of_policy(spec.some("paramKind").is_some());
        environment.conditions(&spec);
        for variable in spec.each("variables") {
            variable.get("name").must(identifier);
            let of = environment.check(&variable.get("expression"), &[]);
            environment.declare(variable["name"].text(), of);
        }
        if spec["validations"].is_blank() && spec["auditAnnotations"].is_blank() {
            for list in ["validations", "auditAnnotations"] {
                spec.get(list).required("validations or auditAnnotations must contain at least one item");
            }
        }
        validations(&spec, &environment);
        audit_annotations(&spec.get("auditAnnotations"), policy["metadata"]["name"].text(), &environment);
    }

    fn validate_status(&self, policy: &At, _: &Value) {
        for warning in policy.each("status.typeChecking.expressionWarnings") {
            warning.need_all(&["warning", "fieldRef"]);
        }
        meta::conditions(&policy.get("status.conditions"));
    }

    fn columns(&self) -> Vec<Column> {
        let param_kind = |policy: &Value| match &policy["spec"]["paramKind"] {
            Value::Null => UNSET.to_owned(),
            kind => format!("{}/{}", kind["apiVersion"].text(), kind["kind"].text()),
        };
        let validations = Column::count("Validations", |policy| policy["spec"]["validations"].items().len());
        vec![validations, Column::text("ParamKind", param_kind), Column::age()]
    }
}

fn identifier(name: &str) -> names::Verdict {
    let is_variable = Program::compile(name, &[name]).is_ok_and(|program| program.uses(name));
    names::require(is_variable, "must be a CEL identifier: letters, digits and '_', and no reserved word")
}

fn param_kind(kind: &At) {
    kind.get("apiVersion").must(|text| match text.split_once('/') {
        Some(("", version)) => names::letter_label(version),
        Some((group, version)) => names::subdomain(group).and(names::letter_label(version)),
        None => names::letter_label(text),
    });
    kind.get("kind").must(|text| {
        names::letter_label(&text.to_lowercase()).or(Err("must be letters, digits and '-', starting with a letter"))
    });
}

fn validations(spec: &At, environment: &Environment) {
    let for_messages = environment.without_authorizer();
    for validation in spec.each("validations") {
        environment.check(&validation.get("expression"), &[Type::Bool]);
        validation.some("messageExpression").map(|it| for_messages.check(&it, &[Type::String]));
        validation.get("message").check(|text| {
            names::require(!text.trim().is_empty(), "must be non-empty if specified")?;
            names::require(!text.trim().contains(['\n', '\r']), "must not contain line breaks")
        });
        validation.get("reason").one_of(&["Forbidden", "Invalid", "RequestEntityTooLarge"]);
    }
}

fn audit_annotations(annotations: &At, policy: &str, environment: &Environment) {
    let mut seen = Unique::default();
    if annotations.items().len() > MAX_ANNOTATIONS {
        annotations.invalid(format!("must not have more than {MAX_ANNOTATIONS} auditAnnotations"));
    }
    for annotation in annotations.clone().list() {
        let (key, value) = (annotation.get("key"), annotation.get("valueExpression"));
        key.check_text(&format!("{policy}/{}", key.str()), names::qualified);
        seen.add(&key);
        if value.str().trim().len() > MAX_VALUE_EXPRESSION_BYTES {
            value.required(format!("must not exceed {MAX_VALUE_EXPRESSION_BYTES} bytes in length"));
        } else {
            environment.check(&value, &[Type::String, Type::Null]);
        }
    }
}

pub(super) struct Binding;

impl Rules for Binding {
    fn defaults(&self, binding: &mut Value) {
        if let Some(resources) = binding.pointer_mut("/spec/matchResources") {
            matching::defaults(resources, RULE_LISTS);
        }
    }

    fn validate(&self, binding: &At) {
        let (spec, mut seen) = (binding.get("spec"), Unique::default());
        spec.get("policyName").must(names::subdomain);
        spec.some("paramRef").inspect(param_ref);
        matching::validate(&spec.get("matchResources"), RULE_LISTS);
        let actions = spec.get("validationActions");
        actions.need();
        for action in actions.clone().list() {
            action.one_of(&["Audit", "Deny", "Warn"]);
            seen.add(&action);
        }
        if seen.has(&"Deny".into()) && seen.has(&"Warn".into()) {
            actions.invalid("must not contain both Deny and Warn, which would say the same thing twice");
        }
    }

    fn columns(&self) -> Vec<Column> {
        let param_ref = |binding: &Value| {
            let reference = &binding["spec"]["paramRef"];
            match (reference["name"].as_str(), reference.get("selector")) {
                (Some(name), _) => format!("{}/{name}", or(reference["namespace"].text(), "*")),
                (_, Some(selector)) => Selector::from_object(selector).to_string(),
                _ => UNSET.to_owned(),
            }
        };
        vec![Column::field("PolicyName", "/spec/policyName", ""), Column::text("ParamRef", param_ref), Column::age()]
    }
}

fn param_ref(reference: &At) {
    reference.get("name").check(names::path_segment);
    meta::selector(&reference.get("selector"));
    match (reference.some("name"), reference.some("selector")) {
        (None, None) => reference.required("one of name or selector must be specified"),
        (Some(name), Some(_)) => name.forbidden("name and selector are mutually exclusive"),
        _ => {}
    }
    reference.get("parameterNotFoundAction").must_be(&["Allow", "Deny"]);
}
