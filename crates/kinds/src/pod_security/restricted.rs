//! The restricted standard, which also asks a pod to give up what few need.

use std::collections::BTreeSet;

use super::baseline::{self, CAPABILITIES, HOST_PATHS, SECCOMP};
use super::pod::{Finding, Pod, counted, is_among, joined, uses};
use crate::json::Json;

const VOLUME_FIELDS: &str =
    "name configMap csi downwardAPI emptyDir ephemeral image persistentVolumeClaim projected secret";

/// Whether a check here takes the place of the baseline's.
pub(super) fn replaces(reason: &str, pod: &Pod) -> bool {
    reason == HOST_PATHS || (reason == CAPABILITIES && pod.minor >= 22) || (reason == SECCOMP && pod.minor >= 19)
}

pub(super) fn check(pod: &Pod) -> Vec<Finding> {
    // A Windows pod can't have the fields that these checks ask for.
    let on_linux_since = |minor| pod.minor >= minor && (pod.minor < 25 || pod.spec["os"]["name"] != "windows");
    let escalating = pod.containers_where(|context| context["allowPrivilegeEscalation"] != false);
    let escalating =
        escalating.map(|it| format!("{} must set securityContext.allowPrivilegeEscalation=false", it.who()));
    let root = pod.setting("/runAsUser", |user| user == 0).map(|it| format!("{} must not set runAsUser=0", it.who()));
    vec![
        ("allowPrivilegeEscalation != false", escalating.filter(|_| on_linux_since(8))),
        ("unrestricted capabilities", capabilities(pod).filter(|_| on_linux_since(22))),
        ("restricted volume types", volumes(pod)),
        ("runAsNonRoot != true", non_root(pod)),
        ("runAsUser=0", root.filter(|_| pod.minor >= 23)),
        (SECCOMP, seccomp(pod).filter(|_| on_linux_since(19))),
    ]
}

fn capabilities(pod: &Pod) -> Option<String> {
    let keeping = pod.containers_where(|context| !context["capabilities"]["drop"].texts().any(|name| name == "ALL"));
    let keeping = keeping.map(|it| format!("{} must set securityContext.capabilities.drop=[\"ALL\"]", it.who()));
    joined(keeping.into_iter().chain(pod.added_capabilities("NET_BIND_SERVICE")), "; ")
}

fn volumes(pod: &Pod) -> Option<String> {
    let (mut names, mut types) = (Vec::new(), BTreeSet::new());
    for volume in pod.spec["volumes"].items() {
        if let Some((source, _)) = volume.entries().find(|(field, _)| !is_among(field, VOLUME_FIELDS)) {
            names.push(volume["name"].text());
            types.insert(source);
        }
    }
    let types = counted("restricted volume type", &Vec::from_iter(types));
    (!names.is_empty()).then(|| format!("{} {} {types}", counted("volume", &names), uses(names.len())))
}

/// The containers that have a field neither of their own nor from the pod.
fn lacking(pod: &Pod, field: &str) -> Option<String> {
    let lacking =
        pod.containers_where(|context| context[field].is_null() && pod.spec["securityContext"][field].is_null());
    lacking.map(|it| format!("pod or {} must set securityContext.{field}", it.who()))
}

fn non_root(pod: &Pod) -> Option<String> {
    let refusing = pod.setting("/runAsNonRoot", |value| value == false);
    let refusing = refusing.map(|it| format!("{} must not set securityContext.runAsNonRoot=false", it.who()));
    refusing.or_else(|| Some(lacking(pod, "runAsNonRoot")? + "=true"))
}

fn seccomp(pod: &Pod) -> Option<String> {
    baseline::seccomp(pod)
        .or_else(|| Some(lacking(pod, "seccompProfile")? + ".type to \"RuntimeDefault\" or \"Localhost\""))
}
