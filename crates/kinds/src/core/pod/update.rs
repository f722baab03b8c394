//! What may change in a pod that exists.

use std::collections::HashSet;

use serde_json::Value;

use super::CONTAINER_LISTS;
use crate::check::{At, names};
use crate::json::Json;

const MUTABLE: &str = "the only fields of a pod's spec that may change are the containers' images, activeDeadlineSeconds, \
                       and tolerations (by adding some) and schedulingGates (by removing some)";

pub(super) fn spec(spec: &At, old: &Value) {
    // The new spec with each allowed change undone. What then still differs is not allowed.
    let mut undone = spec.value().clone();
    for list in &CONTAINER_LISTS[..2] {
        if spec[list].items().len() != old[list].items().len() {
            return spec.get(list).forbidden("pod updates may not add or remove containers");
        }
        let containers = undone.get_mut(list).into_iter().flat_map(Json::items_mut);
        containers.zip(old[list].items()).for_each(|(container, old)| container.copy_from(old, "image"));
    }
    let deadline = spec.get("activeDeadlineSeconds");
    if old["activeDeadlineSeconds"].as_i64().is_some_and(|before| deadline.as_i64().is_none_or(|now| now > before)) {
        deadline.invalid("can only be shortened");
    }
    let timeless = |toleration: &Value| {
        let mut toleration = toleration.clone();
        toleration.unset("tolerationSeconds");
        toleration
    };
    let tolerations: HashSet<Value> = spec["tolerations"].items().iter().map(timeless).collect();
    if !old["tolerations"].items().iter().all(|old| tolerations.contains(&timeless(old))) {
        spec.get("tolerations").forbidden("an existing toleration can't be changed, except for its tolerationSeconds");
    }
    let gates = old["schedulingGates"].item_set();
    for gate in spec.each("schedulingGates").filter(|gate| !gates.contains(gate.value())) {
        gate.get("name").forbidden("scheduling gates can only be removed");
    }
    for field in ["activeDeadlineSeconds", "tolerations", "schedulingGates"] {
        undone.copy_from(old, field);
    }
    if !old["schedulingGates"].is_blank() {
        undo_narrowing(spec, old, &mut undone);
    }
    let changed: Vec<&str> = undone.entries().chain(old.entries()).map(|(key, _)| key.as_str()).collect();
    if let Some(field) = changed.into_iter().find(|field| undone[field] != old[field]) {
        spec.forbidden(format!("{field} was changed, but {MUTABLE}"));
    }
}

/// A pod that is still gated may be confined to fewer nodes.
fn undo_narrowing(spec: &At, old: &Value, undone: &mut Value) {
    if old["nodeSelector"].entries().any(|(key, value)| spec["nodeSelector"][key] != *value) {
        spec.get("nodeSelector").invalid("can only be added to");
    }
    undone.copy_from(old, "nodeSelector");
    let path = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    let (terms, before) = (spec.get(path), spec.holding(old).get(path));
    if !before.is_blank() && terms.items().len() != before.items().len() {
        terms.invalid("terms can't be added or removed");
    }
    for (term, before) in terms.list().zip(before.items()) {
        if !["matchExpressions", "matchFields"].iter().all(|list| term[list].items().starts_with(before[list].items()))
        {
            term.invalid("can only be added to");
        }
    }
    if ["podAffinity", "podAntiAffinity"].iter().all(|sort| spec["affinity"][sort] == old["affinity"][sort]) {
        undone.copy_from(old, "affinity");
    }
}

pub(super) fn status(pod: &At, old: &Value) {
    let status = pod.get("status");
    status.immutable(&old["status"], &["qosClass"]);
    status.get("nominatedNodeName").check(names::subdomain);
    status.get("observedGeneration").at_least(0);
    status.each("conditions").for_each(|condition| condition.get("type").check(names::qualified));
    for address in status.each("podIPs").chain(status.each("hostIPs")) {
        address.check_text(address["ip"].text(), names::ip);
    }
}
