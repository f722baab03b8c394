//! Warnings about a pod that is valid, but probably isn't what its author meant.

use std::collections::HashSet;

use super::annotations::{APP_ARMOR, POD_SECCOMP, SECCOMP};
use super::containers;
use crate::check::At;
use crate::core::storage::source;
use crate::json::Json;

/// Node labels that have been renamed.
const OLD_LABELS: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
];

/// The beginnings of annotations that fields have replaced.
const OLD_ANNOTATIONS: [(&str, &str); 5] = [
    ("scheduler.alpha.kubernetes.io/critical-pod", "priorityClassName"),
    ("security.alpha.kubernetes.io/sysctls", "securityContext.sysctls"),
    (POD_SECCOMP, "securityContext.seccompProfile"),
    (SECCOMP, "securityContext.seccompProfile"),
    (APP_ARMOR, "securityContext.appArmorProfile"),
];

/// `pod` is a pod or a template of one.
pub(crate) fn advise(pod: &At) {
    for (key, _) in pod["metadata"]["annotations"].entries() {
        if let Some((_, field)) = OLD_ANNOTATIONS.iter().find(|(old, _)| key.starts_with(old)) {
            pod.get("metadata.annotations").key(key).warn(format!("deprecated: use the field {field}"));
        }
    }
    let spec = pod.get("spec");
    placement(&spec);
    spec.each("volumes").for_each(|volume| source::advise(&volume));
    repeats(&spec, "imagePullSecrets", "name", "is listed twice");
    repeats(&spec, "hostAliases", "ip", "is listed twice");
    for secret in spec.each("imagePullSecrets").filter(|secret| secret["name"].is_blank()) {
        secret.warn("has no name");
    }
    if spec["terminationGracePeriodSeconds"].int() < 0 {
        spec.get("terminationGracePeriodSeconds").warn("a negative period is taken as 1 second");
    }
    for policy in
        spec.each("initContainers").filter_map(|it| it.some("restartPolicy")).filter(|it| it.str() != "Always")
    {
        policy.warn("has no effect: only Always does, which makes the container a sidecar");
    }
    let (mut ports, mut port_names) = (HashSet::new(), HashSet::new());
    for container in containers(&spec) {
        repeats(
            &container,
            "env",
            "name",
            "hides an earlier variable of the same name, and apply may drop one of them",
        );
        for (side, amounts) in container["resources"].entries() {
            for name in ["memory", "ephemeral-storage"].into_iter().filter(|name| !amounts[name].is_null()) {
                let amount = container.get("resources").get(side).key(name);
                if !amount.quantity().is_whole() {
                    amount.warn(format!(
                        "{} is not a whole number of bytes; `m` means thousandths, and `M` millions",
                        amount.str()
                    ));
                }
            }
        }
        for port in container.each("ports") {
            if !ports.insert(["containerPort", "protocol", "hostIP", "hostPort"].map(|field| &port.value()[field])) {
                port.warn("the pod already has this port");
            }
            if port.value().get("name").is_some_and(|name| !port_names.insert(name)) {
                port.warn("the pod already has a port of this name, and Services will use that one");
            }
            if !port["hostIP"].is_null() && port["hostPort"].is_null() {
                port.warn("hostIP has no effect without hostPort");
            }
        }
    }
}

fn repeats(holder: &At, list: &str, key: &str, warning: &str) {
    let mut seen = HashSet::new();
    for (index, item) in holder.value()[list].items().iter().enumerate().filter(|(_, it)| !seen.insert(&it[key])) {
        holder.get(list).index(index).warn(format!("{} {warning}", item[key]));
    }
}

fn placement(spec: &At) {
    spec.get("nodeSelector").pairs().for_each(|(key, entry)| node_label(&entry, key));
    for constraint in spec.each("topologySpreadConstraints") {
        node_label(&constraint.get("topologyKey"), constraint["topologyKey"].text());
        selects_pods(&constraint);
    }
    let Some(affinity) = spec.some("affinity") else { return };
    let (required, preferred) = (super::scheduling::REQUIRED, super::scheduling::PREFERRED);
    let nodes = affinity.get("nodeAffinity");
    for term in
        nodes.get(required).each("nodeSelectorTerms").chain(nodes.each(preferred).map(|it| it.get("preference")))
    {
        term.each("matchExpressions").for_each(|it| node_label(&it.get("key"), it["key"].text()));
    }
    for pods in super::scheduling::POD_AFFINITIES.map(|sort| affinity.get(sort)) {
        pods.each(required)
            .chain(pods.each(preferred).map(|it| it.get("podAffinityTerm")))
            .for_each(|it| selects_pods(&it));
    }
}

fn selects_pods(term: &At) {
    if term["labelSelector"].is_null() {
        term.get("labelSelector").warn("without one, no pod is matched");
    }
}

pub(crate) fn node_label(field: &At, key: &str) {
    if let Some((old, new)) = OLD_LABELS.iter().find(|(old, _)| *old == key) {
        field.warn(format!("the node label {old} is deprecated: use {new}"));
    }
}
