//! The annotations of a pod that have a meaning, most of them from before their fields existed.

use std::cell::LazyCell;
use std::collections::HashMap;

use serde_json::{Value, json};

use super::mirror::MIRROR;
use super::{containers, for_each_container, scheduling};
use crate::check::{At, names};
use crate::json::Json;

/// Marks the stand-in for a pod that a node runs from a file.
pub(super) const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";
pub(super) const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
pub(super) const SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
const TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/tolerations";
const PROFILES: &str = "must be runtime/default, unconfined or localhost/PROFILE";

pub(super) fn validate(annotations: &At, spec: &At) {
    let by_name = LazyCell::new(|| containers(spec).map(|it| (it.get("name").str(), it)).collect::<HashMap<_, _>>());
    for (key, entry) in annotations.pairs() {
        if key == "controller.kubernetes.io/pod-deletion-cost" {
            entry.check(|it| {
                names::require(it.parse::<i32>().is_ok_and(|n| n.to_string() == it), "must be a 32-bit integer")
            });
        } else if key == MIRROR && spec["nodeName"].is_null() {
            entry.invalid("a mirror pod must have spec.nodeName");
        } else if key == TOLERATIONS && !entry.is_blank() {
            match serde_json::from_str::<Vec<Value>>(entry.str()) {
                Ok(list) => scheduling::tolerations(&annotations.under(key).holding(&list.into())),
                Err(_) => {
                    annotations.holding(entry.value()).invalid(format!("{key} must be a list of tolerations, in JSON"))
                }
            }
        } else if key == POD_SECCOMP || key.starts_with(SECCOMP) {
            annotations.under(key).holding(entry.value()).check(|profile| match profile.strip_prefix("localhost/") {
                Some(path) => names::relative_path(path),
                None => {
                    names::require(["runtime/default", "docker/default", "unconfined"].contains(&profile), PROFILES)
                }
            });
        } else if let Some(name) = key.strip_prefix(APP_ARMOR) {
            app_armor(&entry, by_name.get(name));
        }
    }
}

fn app_armor(entry: &At, container: Option<&At>) {
    let profile = app_armor_profile(entry.str());
    if profile.is_none() && !entry.is_blank() {
        entry.invalid(PROFILES);
    }
    let Some(container) = container else { return entry.invalid("the pod has no container of this name") };
    let field = container.some("securityContext.appArmorProfile");
    if let Some(field) = field.filter(|field| profile.as_ref().is_some_and(|profile| profile != field.value())) {
        let differing = if profile.is_some_and(|it| it["type"] == field["type"]) { "localhostProfile" } else { "type" };
        field.get(differing).forbidden("must agree with the container's AppArmor annotation");
    }
}

fn app_armor_profile(annotation: &str) -> Option<Value> {
    match annotation {
        "runtime/default" => Some(json!({"type": "RuntimeDefault"})),
        "unconfined" => Some(json!({"type": "Unconfined"})),
        _ => Some(json!({"type": "Localhost", "localhostProfile": annotation.strip_prefix("localhost/")?})),
    }
}

/// Gives each container of a new pod the AppArmor profile that its annotation names, unless the pod's is the same.
pub(super) fn adopt_app_armor(pod: &mut Value) {
    let annotations = pod["metadata"].get("annotations").cloned().unwrap_or_default();
    let shared = pod.pointer("/spec/securityContext/appArmorProfile").cloned();
    if !annotations.entries().any(|(key, _)| key.starts_with(APP_ARMOR))
        || pod.pointer("/spec/os/name").is_some_and(|os| os == "windows")
    {
        return;
    }
    for_each_container(&mut pod["spec"], |container| {
        let profile = app_armor_profile(annotations[format!("{APP_ARMOR}{}", container["name"].text())].text());
        if profile.is_some() && profile != shared {
            container["securityContext"].default_to("appArmorProfile", profile);
        }
    });
}

pub(super) fn validate_update(annotations: &At, old: &Value) {
    let keys = annotations.entries().chain(old.entries()).map(|(key, _)| key);
    for key in keys.filter(|key| (*key == MIRROR || key.starts_with(APP_ARMOR)) && annotations[key] != old[key]) {
        annotations.key(key).forbidden("can't be added, changed or removed once the pod exists");
    }
}
