//! Where a pod may go: selectors, affinities, tolerations, spread constraints and gates.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::check::{At, Problem, Unique, names};
use crate::core::node::TAINT_EFFECTS;
use crate::json::Json;
use crate::meta;

pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(super) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
pub(super) const POD_AFFINITIES: [&str; 2] = ["podAffinity", "podAntiAffinity"];

pub(super) fn validate(spec: &At) {
    meta::labels(&spec.get("nodeSelector"));
    let affinity = spec.get("affinity");
    affinity.get("nodeAffinity").some(REQUIRED).inspect(node_selector);
    for term in affinity.get("nodeAffinity").each(PREFERRED) {
        term.get("weight").within(1..=100);
        node_term(&term.get("preference"), false);
    }
    for sort in POD_AFFINITIES.map(|name| affinity.get(name)) {
        sort.each(REQUIRED).for_each(|term| pod_term(&term));
        for weighted in sort.each(PREFERRED) {
            weighted.get("weight").within(1..=100);
            pod_term(&weighted.get("podAffinityTerm"));
        }
    }
    tolerations(&spec.get("tolerations"));
    spread_constraints(spec);
    let mut gates = Unique::default();
    for gate in spec.each("schedulingGates") {
        let name = gate.holding(&gate.value()["name"]);
        name.check(names::qualified);
        gates.add(&name);
    }
}

/// A `NodeSelector`.
pub(crate) fn node_selector(selector: &At) {
    let terms = selector.get("nodeSelectorTerms");
    terms.need();
    terms.list().for_each(|term| node_term(&term, true));
}

fn node_term(term: &At, strict_values: bool) {
    for expression in term.each("matchExpressions") {
        let (operator, values) = (expression.get("operator"), expression.get("values"));
        match (operator.str(), values.items().len()) {
            ("In" | "NotIn", 0) => values.required("must be given when `operator` is In or NotIn"),
            ("Exists" | "DoesNotExist", 1..) => {
                values.forbidden("may not be given when `operator` is Exists or DoesNotExist")
            }
            ("Gt" | "Lt", 0 | 2..) => values.required("must be one value when `operator` is Gt or Lt"),
            ("In" | "NotIn" | "Exists" | "DoesNotExist" | "Gt" | "Lt", _) => {}
            _ => operator.invalid("must be In, NotIn, Exists, DoesNotExist, Gt or Lt"),
        }
        expression.get("key").check(names::qualified);
        values.list().filter(|_| strict_values).for_each(|value| value.check(names::label_value));
    }
    for field in term.each("matchFields") {
        field.get("key").check(|key| names::require(key == "metadata.name", "only metadata.name can be matched"));
        field.get("operator").check(|it| names::require(it == "In" || it == "NotIn", "must be In or NotIn"));
        if matches!(field["operator"].text(), "In" | "NotIn") && field["values"].items().len() != 1 {
            field.get("values").required("must be exactly one value");
        }
        field.each("values").for_each(|name| name.check(names::subdomain));
    }
}

fn pod_term(term: &At) {
    meta::selector(&term.get("labelSelector"));
    meta::selector(&term.get("namespaceSelector"));
    term["namespaces"].texts().for_each(|name| term.under("namespace").check_text(name, names::label));
    term.get("topologyKey").must(names::qualified);
    label_keys(term, "matchLabelKeys");
    label_keys(term, "mismatchLabelKeys");
    let mismatched = term["mismatchLabelKeys"].item_set();
    for key in term.each("matchLabelKeys").filter(|key| mismatched.contains(key.value())) {
        key.invalid("is in both matchLabelKeys and mismatchLabelKeys");
    }
}

fn label_keys(term: &At, field: &str) {
    if term["labelSelector"].is_null() {
        term.get(field).absent("must not be given without a labelSelector");
    }
    term.each(field).for_each(|key| key.check(names::qualified));
    // Each key becomes an expression, which must be the selector's only word on it.
    let (selector, mut seen) = (&term["labelSelector"], HashSet::new());
    let expressions = selector["matchExpressions"].items().iter().map(|expression| expression["key"].text());
    let twice: HashSet<&str> =
        expressions.filter(|key| !seen.insert(*key) || !selector["matchLabels"][key].is_null()).collect();
    let keys = term[field].texts().enumerate().filter(|(_, key)| field == "matchLabelKeys" && twice.contains(key));
    if let Some((index, key)) = keys.last() {
        term.index(index).holding(&key.into()).invalid("is in both matchLabelKeys and labelSelector");
    }
}

pub(crate) fn tolerations(tolerations: &At) {
    for toleration in tolerations.clone().list() {
        let (operator, effect) = (toleration.get("operator"), toleration.get("effect"));
        toleration.get("key").check(names::qualified);
        if toleration["key"].is_null() && operator.str() != "Exists" {
            operator.invalid("must be Exists when `key` is empty, which tolerates every taint");
        }
        match operator.str() {
            "" | "Equal" => operator.check_text(toleration["value"].text(), names::label_value),
            "Exists" if !toleration["value"].is_null() => {
                operator.invalid("`value` must be empty when `operator` is Exists")
            }
            _ => operator.one_of(&["Equal", "Exists"]),
        }
        effect.one_of(TAINT_EFFECTS);
        if !toleration["tolerationSeconds"].is_null() && effect.str() != "NoExecute" {
            effect.invalid("must be NoExecute when `tolerationSeconds` is set");
        }
    }
}

fn spread_constraints(spec: &At) {
    let all: Vec<At> = spec.each("topologySpreadConstraints").collect();
    let mut later = HashSet::new();
    for constraint in all.iter().rev() {
        let (key, action) = (constraint.get("topologyKey"), constraint.get("whenUnsatisfiable"));
        constraint.get("maxSkew").at_least(1);
        key.need();
        action.one_of(&["DoNotSchedule", "ScheduleAnyway"]);
        if !later.insert((key.str(), action.str())) {
            let pair = format!("{{{}, {}}}", key.str(), action.str());
            constraint.under("{topologyKey, whenUnsatisfiable}").report(Problem::Duplicate(pair.into()), "");
        }
        if let Some(domains) = constraint.some("minDomains") {
            domains.at_least(1);
            if action.str() != "DoNotSchedule" {
                domains.invalid("can be used only when `whenUnsatisfiable` is DoNotSchedule");
            }
        }
        ["nodeAffinityPolicy", "nodeTaintsPolicy"]
            .iter()
            .for_each(|it| constraint.get(it).one_of(&["Honor", "Ignore"]));
        meta::selector(&constraint.get("labelSelector"));
        label_keys(constraint, "matchLabelKeys");
    }
}

/// Turns `matchLabelKeys` and `mismatchLabelKeys` into requirements on the pod's own values, once, at creation.
pub(super) fn merge_label_keys(pod: &mut Value) {
    let labels = pod["metadata"]["labels"].clone();
    let merge = |term: &mut Value| {
        for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
            for key in term.get(field).cloned().unwrap_or_default().texts().filter(|key| !labels[key].is_null()) {
                if let Some(selector) = term.get_mut("labelSelector") {
                    selector["matchExpressions"]
                        .push(json!({"key": key, "operator": operator, "values": [labels[key]]}));
                }
            }
        }
    };
    let mut each = |pointer: &str, below: &str| {
        let terms = pod.pointer_mut(pointer).into_iter().flat_map(Json::items_mut);
        terms.filter_map(|term| term.pointer_mut(below)).for_each(merge);
    };
    each("/spec/topologySpreadConstraints", "");
    for sort in POD_AFFINITIES {
        each(&format!("/spec/affinity/{sort}/{REQUIRED}"), "");
        each(&format!("/spec/affinity/{sort}/{PREFERRED}"), "/podAffinityTerm");
    }
}
