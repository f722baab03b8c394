//! The subresources `ephemeralcontainers` and `resize`, each of which changes one part of a pod's spec.

use serde_json::Value;

use super::mirror::is_mirror;
use super::{CONTAINER_LISTS, drop_disabled_fields, resources};
use crate::check::At;
use crate::json::Json;
use crate::{Context, Subresource};

const EPHEMERAL: &str = "ephemeralContainers";

/// Undoes every change to `pod` that isn't the business of this subresource.
pub fn confine(part: Subresource, pod: &mut Value, old: &Value, context: &mut Context) {
    let mut sent = std::mem::replace(pod, old.clone());
    pod["metadata"].copy_from(&sent["metadata"], "managedFields");
    let (spec, mut sent) = (&mut pod["spec"], sent.unset("spec"));
    drop_disabled_fields(&mut sent, context);
    if part == Subresource::EphemeralContainers {
        return spec.copy_from(&sent, EPHEMERAL);
    }
    for list in &CONTAINER_LISTS[..2] {
        if !names(&spec[list]).eq(names(&sent[list])) {
            // Validation refuses this.
            spec.copy_from(&sent, list);
        }
        for (container, sent) in spec[list].items_mut().iter_mut().zip(sent[list].items()) {
            ["resources", "resizePolicy"].iter().for_each(|field| container.copy_from(sent, field));
        }
    }
}

fn names(containers: &Value) -> impl Iterator<Item = &Value> {
    containers.items().iter().map(|container| &container["name"])
}

pub(crate) fn validate(part: Subresource, pod: &At, old: &Value) {
    if is_mirror(pod.value()) {
        return pod.at("[]").forbidden("a static pod can be changed only in its file on the node");
    }
    if part == Subresource::Resize {
        return validate_resize(pod, old);
    }
    let containers = pod.get("spec").get(EPHEMERAL);
    let kept = containers.item_set();
    for lost in old["spec"][EPHEMERAL].items().iter().filter(|it| !kept.contains(it)) {
        containers.forbidden(format!("the ephemeral container {} can't be changed or removed", lost["name"]));
    }
}

fn validate_resize(pod: &At, old: &Value) {
    let spec = pod.get("spec");
    if spec["os"]["name"] == "windows" {
        return pod.at("[]").forbidden("a Windows pod can't be resized");
    }
    if !spec["resources"].is_blank() {
        return spec.forbidden("a pod that has resources of its own can't be resized");
    }
    let class = resources::qos_class(&spec);
    if old["status"]["qosClass"] != class {
        spec.invalid(format!(
            "a resize can't change the class of service, from {} to {class}",
            old["status"]["qosClass"].text()
        ));
    }
    // A node that can resize reports what each running container has.
    let running = old["status"]["containerStatuses"].items().iter().find(|it| !it["state"]["running"].is_null());
    if running.is_some_and(|status| status["resources"].is_null()) {
        spec.forbidden("the pod runs on a node that can't resize it");
    }
    for list in &CONTAINER_LISTS[..2] {
        if !names(&spec[list]).eq(names(&old["spec"][list])) {
            return spec.get(list).forbidden("a resize can't add, remove, rename or reorder containers");
        }
        for (container, before) in spec.each(list).zip(old["spec"][list].items()) {
            if *list == "initContainers"
                && container["restartPolicy"] != "Always"
                && container["resources"] != before["resources"]
            {
                spec.forbidden("an init container can be resized only if it is a sidecar");
            }
            if container["resizePolicy"] != before["resizePolicy"] {
                spec.forbidden("only cpu and memory can be resized: resizePolicy is immutable");
            }
            resized(&spec, &container.get("resources"), &before["resources"]);
        }
    }
}

fn resized(spec: &At, resources: &At, before: &Value) {
    for side in ["requests", "limits"] {
        let amounts = resources.get(side);
        if let Some((name, _)) = before[side].entries().find(|(name, _)| amounts[name].is_null()) {
            amounts.forbidden(format!("{name} can't be removed"));
        }
        if let Some(name) = amounts.changed_field(&before[side], &["cpu", "memory"]) {
            spec.forbidden(format!("only cpu and memory can be resized, not {name}"));
        }
    }
    if resources["claims"] != before["claims"] {
        spec.forbidden("only cpu and memory can be resized, not claims");
    }
}
