//! What a new pod gets from its RuntimeClass.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::node as rules;
use serde_json::Value;

use crate::call::Call;
use crate::failure::Failure;

pub(super) fn apply(call: &Call, pod: &mut Value) -> Result<(), Failure> {
    let class = class_of(call, pod)?;
    rules::use_class(pod, &class).map_err(|why| refuse(call, pod, why))
}

/// Runs after webhooks, which may have changed the overhead or the class.
pub(super) fn check_overhead(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    if &*call.resource.collection != "pods" || old.is_some() {
        return Ok(());
    }
    rules::check_overhead(object, &class_of(call, object)?).map_err(|why| refuse(call, object, why))
}

/// Null if the pod names none.
fn class_of(call: &Call, pod: &Value) -> Result<Value, Failure> {
    let Some(name) = pod["spec"]["runtimeClassName"].as_str() else { return Ok(Value::Null) };
    let class = call.server.object("runtimeclasses.node.k8s.io", "", name)?;
    class.ok_or_else(|| refuse(call, pod, format!("RuntimeClass {name:?} not found")))
}

fn refuse(call: &Call, pod: &Value, why: impl std::fmt::Display) -> Failure {
    call.forbidden(pod["metadata"]["name"].text(), format!("pod rejected: {why}"))
}
