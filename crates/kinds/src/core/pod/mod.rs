//! Pod, and the pod template that workloads hold.

pub mod admission;
mod advice;
mod annotations;
mod columns;
mod container;
mod env;
pub mod mirror;
pub mod parts;
mod probe;
pub(crate) mod resources;
mod scheduling;
mod security;
mod spec;
mod update;
mod volume;

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::{Value, json};

pub(crate) use advice::{advise as advise_template, node_label as advise_on_node_label};
pub(crate) use env::validate as validate_env;
pub(crate) use probe::port_or_name;
pub(crate) use scheduling::{node_selector, tolerations};

use crate::check::{At, names};
use crate::json::Json;
use crate::object::has_ended;
use crate::table::Column;
use crate::{Context, Rules, meta};

pub(super) const SELECTABLE: &[&str] = &[
    "spec.nodeName",
    "spec.restartPolicy",
    "spec.schedulerName",
    "spec.serviceAccountName",
    "spec.hostNetwork",
    "status.phase",
    "status.podIP",
    "status.nominatedNodeName",
];

pub const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

pub(super) struct Pod;

impl Rules for Pod {
    fn defaults(&self, pod: &mut Value) {
        let spec = &mut pod["spec"];
        spec.default_to("enableServiceLinks", true);
        if spec["terminationGracePeriodSeconds"].int() < 0 {
            spec.set("terminationGracePeriodSeconds", 1);
        }
        let host_network = spec["hostNetwork"] == true;
        for_each_container(spec, |container| {
            for (name, limit) in container["resources"]["limits"].clone().entries() {
                container["resources"]["requests"].default_to(name, limit.clone());
            }
            for port in container["ports"].items_mut().iter_mut().filter(|_| host_network) {
                port.default_to("hostPort", port["containerPort"].clone());
            }
        });
        resources::default_pod_requests(spec);
        // `podIP` is the older field, and wins when the two disagree.
        let status = &mut pod["status"];
        if !status["podIP"].is_null() && status["podIP"] != status["podIPs"][0]["ip"] {
            status.set("podIPs", json!([{"ip": status["podIP"]}]));
        }
        let first = status.pointer("/podIPs/0/ip").cloned();
        status.set("podIP", first);
    }

    fn prepare(&self, pod: &mut Value, old: Option<&Value>, context: &mut Context) {
        drop_disabled_fields(&mut pod["spec"], context);
        if old.is_some() {
            return;
        }
        pod.set("status", json!({"phase": "Pending", "qosClass": resources::qos_class(&pod["spec"])}));
        if !pod["spec"]["schedulingGates"].is_blank() {
            let message = "Scheduling is blocked due to non-empty scheduling gates";
            let gated = json!({"status": "False", "reason": "SchedulingGated", "message": message});
            meta::set_condition(&mut pod["status"], "PodScheduled", gated, context.now);
        }
        scheduling::merge_label_keys(pod);
        annotations::adopt_app_armor(pod);
    }

    fn validate(&self, pod: &At) {
        spec::validate(&pod.get("spec"));
        annotations::validate(&pod.get("metadata.annotations"), &pod.get("spec"));
        for container in containers(&pod.get("spec")) {
            container
                .get("image")
                .check(|it| names::require(it.trim() == it, "must not have leading or trailing whitespace"));
        }
    }

    fn validate_create(&self, pod: &At) {
        volume::validate_generated_claims(pod);
        pod.get("spec.ephemeralContainers").absent("can't be set when a pod is created");
        if !pod["spec"]["schedulingGates"].is_blank() {
            pod.get("spec.nodeName").absent("can't be set until every scheduling gate is removed");
        }
    }

    fn validate_update(&self, pod: &At, old: &Value) {
        annotations::validate_update(&pod.get("metadata.annotations"), &old["metadata"]["annotations"]);
        update::spec(&pod.get("spec"), &old["spec"]);
    }

    fn advise(&self, pod: &At) {
        advice::advise(pod);
    }

    fn prepare_status(&self, pod: &mut Value, old: &Value) {
        pod["metadata"].copy_from(&old["metadata"], "ownerReferences");
        pod["status"].default_to("qosClass", old["status"]["qosClass"].clone());
    }

    fn validate_status(&self, pod: &At, old: &Value) {
        update::status(pod, old);
    }

    fn unowned_by_status(&self) -> &'static [&'static str] {
        &["metadata.deletionTimestamp", "metadata.ownerReferences"]
    }

    fn grace_period(&self, pod: &Value, asked: Option<i64>) -> Option<i64> {
        // With nothing running, there is nothing to wait for.
        let idle = pod["spec"]["nodeName"].is_null() || has_ended(pod);
        let seconds = asked.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].int());
        Some(if idle {
            0
        } else if seconds < 0 {
            1
        } else {
            seconds
        })
    }

    fn columns(&self) -> Vec<Column> {
        columns::all()
    }
}

/// Why a pod can't be bound to a node.
#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("the pod is being deleted")]
    Deleted,
    #[error("the pod is already assigned to node {0}")]
    Bound(Value),
    #[error("the pod still has scheduling gates")]
    Gated,
}

/// Assigns `pod` to the node that `binding` names.
pub fn bind(pod: &mut Value, binding: &Value, now: Timestamp) -> Result<(), BindError> {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return Err(BindError::Deleted);
    }
    if let Some(node) = pod["spec"].get("nodeName") {
        return Err(BindError::Bound(node.clone()));
    }
    if !pod["spec"]["schedulingGates"].is_blank() {
        return Err(BindError::Gated);
    }
    pod["spec"].set("nodeName", binding["target"]["name"].clone());
    for (key, value) in binding["metadata"]["annotations"].entries() {
        pod["metadata"]["annotations"].set(key, value.clone());
    }
    meta::set_condition(&mut pod["status"], "PodScheduled", json!({"status": "True"}), now);
    Ok(())
}

/// Validates a `PodTemplateSpec`.
pub(crate) fn validate_template(template: &At) {
    let metadata = template.holding(&template.value()["metadata"]);
    meta::labels_and_annotations(&metadata);
    annotations::validate(&metadata.get("annotations"), &template.get("spec"));
    spec::validate(&template.get("spec"));
    template.get("spec.ephemeralContainers").absent("a template can't have ephemeral containers");
}

/// Drops the fields of features that Kubernetes 1.34 has turned off, as it does, and says so.
pub(crate) fn drop_disabled_fields(spec: &mut Value, context: &mut Context) {
    context.drop_field(Some(spec), "hostnameOverride");
    drop_image_volumes(spec, context);
    for_each_container(spec, |container| {
        context.drop_field(Some(container), "restartPolicyRules");
        context.drop_field(container.get_mut("lifecycle"), "stopSignal");
        container
            .get_mut("env")
            .into_iter()
            .flat_map(Json::items_mut)
            .for_each(|env| context.drop_field(env.get_mut("valueFrom"), "fileKeyRef"));
    });
    for volume in spec.get_mut("volumes").into_iter().flat_map(Json::items_mut) {
        for source in volume.pointer_mut("/projected/sources").into_iter().flat_map(Json::items_mut) {
            context.drop_field(Some(source), "clusterTrustBundle");
            context.drop_field(Some(source), "podCertificate");
        }
    }
}

/// Such a volume goes whole, and its mounts with it.
fn drop_image_volumes(spec: &mut Value, context: &mut Context) {
    let Some(volumes) = spec.get_mut("volumes").and_then(Value::as_array_mut) else { return };
    let dropped: HashSet<Value> =
        volumes.extract_if(.., |it| !it["image"].is_null()).map(|mut it| it.unset("name")).collect();
    if dropped.is_empty() {
        return;
    }
    context.drop_disabled("a volume of the type image, with its mounts,");
    for_each_container(spec, |container| {
        if let Some(mounts) = container.get_mut("volumeMounts").and_then(Value::as_array_mut) {
            mounts.retain(|mount| !dropped.contains(&mount["name"]));
        }
    });
}

fn for_each_container(spec: &mut Value, mut edit: impl FnMut(&mut Value)) {
    for list in CONTAINER_LISTS {
        spec.get_mut(list).into_iter().flat_map(Json::items_mut).for_each(&mut edit);
    }
}

fn containers<'a>(spec: &At<'a>) -> impl Iterator<Item = At<'a>> {
    CONTAINER_LISTS.iter().flat_map(|list| spec.each(list))
}
