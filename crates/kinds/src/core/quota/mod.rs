//! ResourceQuota.

mod charge;

use serde_json::Value;

pub use charge::{Charge, collection_of, is_itemized, unstated};

use super::pod::resources;
use crate::check::{At, names};
use crate::json::Json;
use crate::table::{Column, or};
use crate::{Context, Rules};

const SCOPES: &[&str] = &[
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
];

/// The scopes whose objects have a value to select by.
const VALUED_SCOPES: [&str; 2] = ["PriorityClass", "VolumeAttributesClass"];

pub(super) struct ResourceQuota;

impl Rules for ResourceQuota {
    fn prepare(&self, quota: &mut Value, old: Option<&Value>, _: &mut Context) {
        if old.is_none() {
            quota.unset("status");
        }
    }

    fn validate(&self, quota: &At) {
        let (spec, scopes) = (quota.get("spec"), quota.get("spec.scopes"));
        amounts(&spec.get("hard"));
        validate_scopes(&scopes, &scopes, &scopes.texts().collect::<Vec<_>>(), &spec["hard"]);
        let expressions = spec.get("scopeSelector.matchExpressions");
        let named: Vec<_> = expressions.items().iter().map(|it| it["scopeName"].text()).collect();
        validate_scopes(&expressions, &expressions.under("scopeName"), &named, &spec["hard"]);
        for expression in expressions.items().iter().map(|it| expressions.holding(it)) {
            let (operator, values, scope) =
                (expression.get("operator"), expression.get("values"), expression["scopeName"].text());
            if SCOPES.contains(&scope) && !VALUED_SCOPES.contains(&scope) && operator.str() != "Exists" {
                operator.invalid(format!("must be Exists for the scope {scope}"));
            }
            match operator.str() {
                "In" | "NotIn" if values.is_blank() => values.required("must be given when `operator` is In or NotIn"),
                "Exists" | "DoesNotExist" if !values.is_blank() => {
                    values.invalid("is only for the operators In and NotIn")
                }
                "In" | "NotIn" | "Exists" | "DoesNotExist" => {}
                _ => operator.invalid("must be In, NotIn, Exists or DoesNotExist"),
            }
        }
    }

    fn validate_update(&self, quota: &At, old: &Value) {
        if quota["spec"]["scopes"].item_set() != old["spec"]["scopes"].item_set() {
            quota.get("spec.scopes").invalid("field is immutable");
        }
    }

    fn validate_status(&self, quota: &At, _: &Value) {
        ["status.hard", "status.used"].iter().for_each(|list| amounts(&quota.get(list)));
    }

    fn advise(&self, quota: &At) {
        let hard = quota.get("spec.hard");
        for name in ["cpu", "memory", "storage", "ephemeral-storage"] {
            let limit = hard.key(&format!("limits.{name}"));
            for request in [hard.key(name), hard.key(&format!("requests.{name}"))] {
                if !limit.is_null() && request.quantity() > limit.quantity() {
                    request.warn(format!("is more than limits.{name}, which is {}", limit.str()));
                }
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        let usage = |name, limits: bool| {
            Column::text(name, move |quota| {
                let status = &quota["status"];
                let shown = status["hard"].entries().filter(|(name, _)| name.starts_with("limits.") == limits);
                let shown = shown
                    .map(|(name, hard)| format!("{name}: {}/{}", or(status["used"][name].text(), "0"), hard.text()));
                shown.collect::<Vec<_>>().join(", ")
            })
        };
        vec![usage("Request", false), usage("Limit", true), Column::age()]
    }
}

fn amounts(list: &At) {
    for (name, amount) in list.pairs() {
        amount.check_text(name, |name| {
            names::qualified(name)?;
            names::require(
                name.contains('/') || resources::is_quota_resource(name),
                "must be a standard name such as pods or requests.cpu, count/RESOURCE.GROUP, or a name with a domain",
            )
        });
        resources::amount(name, &amount);
    }
}

fn validate_scopes(list: &At, name: &At, scopes: &[&str], hard: &Value) {
    for scope in scopes {
        name.holding(&(*scope).into()).one_of(SCOPES);
        let allowed: &[&str] = match *scope {
            "BestEffort" => &["pods"],
            "VolumeAttributesClass" => &["persistentvolumeclaims", "requests.storage"],
            _ => &["pods", "cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"],
        };
        let misfit = hard.entries().find(|(it, _)| resources::is_quota_resource(it) && !allowed.contains(&it.as_str()));
        if let Some((resource, _)) = misfit.filter(|_| SCOPES.contains(scope)) {
            list.invalid(format!("the scope {scope} can't limit {resource}, only {}", allowed.join(", ")));
        }
    }
    for pair in [["BestEffort", "NotBestEffort"], ["Terminating", "NotTerminating"]] {
        if pair.iter().all(|scope| scopes.contains(scope)) {
            list.invalid(format!("no pod is both {}", pair.join(" and ")));
        }
    }
}
