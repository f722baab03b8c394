//! A node's own state, as the API has it.

use evenkeel_kinds::openshift::node_selector::{ANNOTATION, KUBERNETES_ANNOTATION};
use serde_json::{Value, json};

use super::pod::Owner;
use super::{drain, machine, platform};
use crate::case::{Case, Found};
use crate::cause::{Cause, Causes};
use crate::kinds::{NAMESPACE, NODE, POD, PROJECT};
use crate::object::{Json, Object};
use crate::text::{span, word};
use crate::{Code, Stage, Standing};

/// For a node that has just registered.
const STARTING_SECONDS: i64 = 30;
const PRESSURES: [(&str, &str); 3] =
    [("DiskPressure", "disk space"), ("MemoryPressure", "memory"), ("PIDPressure", "process IDs")];

pub(super) fn diagnose<'f>(case: &Case<'f>, node: &'f Value) -> Causes {
    case.once(NODE, node, || {
        let mut causes = condition(case, node);
        let cordoned = if node["spec"]["unschedulable"] == true { ", and cordoned: it takes no new pods" } else { "" };
        match (node.is("Ready"), causes.is_empty()) {
            (true, true) => case.link(Stage::Node, Standing::Working, format!("{} is ready{cordoned}", node.name())),
            (false, true) => case.link(Stage::Node, Standing::Waiting, format!("{} is starting", node.name())),
            _ => {}
        }
        if node.is("Ready") {
            causes.extend(machine::of_node(case, node));
            causes.extend(platform::on_node(case, node.name()));
            causes.extend(drain::of_node(case, node));
        }
        causes
    })
}

pub(super) fn condition(case: &Case, node: &Value) -> Causes {
    let (name, ready) = (node.name(), node.condition("Ready"));
    let told = |it: &Value| {
        let since = span(case.age(&it["lastTransitionTime"]));
        format!(
            "Its condition {} has been {} for {since}: {}",
            it["type"].text(),
            it["status"].text(),
            it["message"].text()
        )
    };
    if !node.is("Ready") {
        let is_starting =
            ready["status"] != "Unknown" && case.age(&node["metadata"]["creationTimestamp"]) < STARTING_SECONDS;
        let cause =
            not_ready(name, ready["status"] != "False", node).because_all(ready.is_object().then(|| told(ready)));
        return Vec::from_iter((!is_starting).then_some(cause));
    }
    let pressure = |(condition, resource): (&str, &str)| {
        let summary = format!("{name} is short of {resource}, so it evicts pods and takes no new ones.");
        let cause = Cause::new(Code::NodePressure, NODE, node, summary).because(told(node.condition(condition)));
        cause.fixed_by(
            format!("Free {resource} on it. To see what runs there"),
            case.command("", format!("describe node/{name}")),
        )
    };
    PRESSURES.into_iter().filter(|(condition, _)| node.is(condition)).map(pressure).collect()
}

/// `node` may be null.
fn not_ready(name: &str, is_silent: bool, node: &Value) -> Cause {
    let what =
        if is_silent { "has stopped reporting: it is off, cut off, or its agent has ended" } else { "is not ready" };
    let is_foreign = node["status"]["nodeInfo"].is_object() && !is_evenkeels(node);
    let cause = Cause::named(Code::NodeNotReady, NODE.id(name), "", format!("{name} {what}."));
    cause.fixed_by(
        format!("See that {name} is switched on and reaches the API. Then run this on it"),
        if is_foreign { "systemctl status kubelet" } else { "evenkeel status" },
    )
}

pub(super) fn is_evenkeels(node: &Value) -> bool {
    node["status"]["nodeInfo"]["containerRuntimeVersion"].text().starts_with("evenkeel:")
}

/// The node of a pod that isn't ready, if that is away.
pub(super) fn under_pod(case: &Case, pod: &Value) -> Option<Cause> {
    let (name, id) = (pod["spec"]["nodeName"].as_str()?, POD.id(pod.name()));
    match case.find(NODE, "", name) {
        Found::Present(node) => condition(case, node).into_iter().find(|cause| cause.code == Code::NodeNotReady),
        Found::Absent => {
            let cause = Cause::new(
                Code::NodeMissing,
                POD,
                pod,
                format!("{id} is bound to the node {name}, which doesn't exist."),
            );
            let cause = cause.because(format!("Its spec.nodeName is {name}.")).grouped_by(word(name));
            Some(
                cause.fixed_by(
                    "Leave the choice to the scheduler",
                    Owner::of(pod).patch(case, json!({"nodeName": null})),
                ),
            )
        }
        Found::Unknown => {
            // Only the node's controller calls a pod not ready while its containers are.
            let is_marked = pod.condition("Ready")["reason"] == "NodeNotReady"
                || (pod.is("ContainersReady") && pod["spec"]["readinessGates"].is_blank());
            (is_marked && !pod.is("Ready")).then(|| {
                not_ready(name, true, &Value::Null).because(format!("{id} was marked not ready for its node's sake."))
            })
        }
    }
}

pub(super) fn pressure_under(case: &Case, pod: &Value) -> Option<Cause> {
    let node = case.find(NODE, "", pod["spec"]["nodeName"].text()).present()?;
    condition(case, node)
        .into_iter()
        .find(|cause| cause.code == Code::NodePressure && pod["status"]["reason"] == "Evicted")
}

pub(super) fn project_selector(case: &Case, namespace: &str) -> Option<String> {
    let found = case.document(NAMESPACE.path("", namespace)).or(case.document(PROJECT.path("", namespace)))?;
    [KUBERNETES_ANNOTATION, ANNOTATION]
        .map(|key| found.annotation(key))
        .into_iter()
        .find(|it| !it.is_empty())
        .map(String::from)
}
