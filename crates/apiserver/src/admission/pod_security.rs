//! Holding pods to the Pod Security Standard that their namespace's labels name.

use std::collections::BTreeMap;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::pod_security::{Level, Modes, PREFIX, Standard, changes_what_runs};
use serde_json::Value;

use crate::call::Call;
use crate::failure::Failure;
use crate::stored;

/// How many of a namespace's pods are looked at when its labels change.
const MAX_REVIEWED: usize = 3000;

pub(super) fn check(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    let subresource = call.subresource.map_or("", |it| it.name());
    let (pod, is_pod) = match (&*call.resource.collection, subresource) {
        ("pods", "" | "ephemeralcontainers") if old.is_none_or(|old| changes_what_runs(object, old)) => (object, true),
        ("podtemplates", "") => (&object["template"], false),
        ("cronjobs.batch", "") => (&object["spec"]["jobTemplate"]["spec"]["template"], false),
        (
            "deployments.apps"
            | "replicasets.apps"
            | "statefulsets.apps"
            | "daemonsets.apps"
            | "jobs.batch"
            | "replicationcontrollers",
            "",
        ) => (&object["spec"]["template"], false),
        ("namespaces", "") => return old.map_or(Ok(()), |old| review_pods(call, object, old)),
        _ => return Ok(()),
    };
    let Some(namespace) = call.server.summary("namespaces", "", &call.namespace) else { return Ok(()) };
    let modes = Modes::of(|key| namespace.label(key));
    if let Some(complaint) = modes.audit.complaint(pod) {
        call.annotate(format!("{PREFIX}audit-violations"), format!("would violate {complaint}"));
    }
    if is_pod && modes.enforce.level != Level::Privileged {
        call.annotate(format!("{PREFIX}enforce-policy"), modes.enforce.to_string());
        if let Some(complaint) = modes.enforce.complaint(pod) {
            return Err(call.forbidden(object["metadata"]["name"].text(), format!("violates {complaint}")));
        }
    }
    call.warn(modes.warn.complaint(pod).map(|complaint| format!("would violate {complaint}")));
    Ok(())
}

/// Warns of the pods that a stricter label would have refused. They go on running.
fn review_pods(call: &Call, namespace: &Value, old: &Value) -> Result<(), Failure> {
    let enforced = |it: &Value| -> Standard { Modes::of(|key| it["metadata"]["labels"][key].as_str()).enforce };
    let standard = enforced(namespace);
    if standard.is_implied_by(enforced(old)) {
        return Ok(());
    }
    let pods = call.server.store.list("pods", &stored::key(&call.name, "")).entries;
    let mut by_reasons = BTreeMap::<String, (&str, usize)>::new();
    for entry in pods.iter().take(MAX_REVIEWED) {
        let reasons: Vec<_> = standard.violations(&stored::decode(entry)?).iter().map(|it| it.reason).collect();
        if !reasons.is_empty() {
            by_reasons.entry(reasons.join(", ")).or_insert((stored::split_key(&entry.key).1, 0)).1 += 1;
        }
    }
    if pods.len() > MAX_REVIEWED {
        let all = pods.len();
        call.warn([format!(
            "new PodSecurity enforce level only checked against the first {MAX_REVIEWED} of {all} existing pods"
        )]);
    }
    if !by_reasons.is_empty() {
        let name = &call.name;
        call.warn([format!(
            "existing pods in namespace {name:?} violate the new PodSecurity enforce level \"{standard}\""
        )]);
    }
    let mut lines = Vec::from_iter(by_reasons.iter().map(|(reasons, (first, count))| match count - 1 {
        0 => format!("{first}: {reasons}"),
        1 => format!("{first} (and 1 other pod): {reasons}"),
        others => format!("{first} (and {others} other pods): {reasons}"),
    }));
    lines.sort();
    call.warn(lines);
    Ok(())
}
