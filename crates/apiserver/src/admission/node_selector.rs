//! Confining a new pod to the nodes that its project, or else the cluster, selects.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::{config, node_selector};
use serde_json::{Value, json};

use crate::call::Call;
use crate::failure::Failure;

pub(super) fn impose(call: &Call, pod: &mut Value) -> Result<(), Failure> {
    let selector = wanted(call, pod)?;
    pod["spec"].set("nodeSelector", selector);
    Ok(())
}

/// A webhook may have taken it away again.
pub(super) fn check(call: &Call, pod: &Value, old: Option<&Value>) -> Result<(), Failure> {
    if &*call.resource.collection == "pods" && old.is_none() && wanted(call, pod)? != pod["spec"]["nodeSelector"] {
        return Err(
            call.forbidden(pod["metadata"]["name"].text(), "spec.nodeSelector lacks the project's node selector")
        );
    }
    Ok(())
}

fn wanted(call: &Call, pod: &Value) -> Result<Value, Failure> {
    let own = &pod["spec"]["nodeSelector"];
    // A mirror only shows what its node already runs.
    if call.user.node().is_some() {
        return Ok(own.clone());
    }
    let namespace = call.server.object("namespaces", "", &call.namespace)?.unwrap_or_default();
    let scheduler = call.server.object(config::SCHEDULERS, "", config::NAME)?.unwrap_or_default();
    let annotation = |key: &str| namespace["metadata"]["annotations"][key].as_str();
    let own = own.entries().map(|(key, value)| (key.clone(), value.text().to_owned())).collect();
    let name = pod["metadata"]["name"].as_str().unwrap_or(pod["metadata"]["generateName"].text());
    let merged = node_selector::imposed(annotation, scheduler["spec"]["defaultNodeSelector"].text())
        .and_then(|imposed| node_selector::merged(own, imposed))
        .map_err(|why| call.forbidden(name, why))?;
    Ok(if merged.is_empty() { Value::Null } else { json!(merged) })
}
