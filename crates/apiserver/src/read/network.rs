//! Pods as network policies see them: `?view=network`, which needs the right to `pods/network` and not to `pods`.
//!
//! Every node must know the labels and addresses of all pods, but not their environment, commands or annotations.

use evenkeel_kinds::json::Json;
use serde_json::{Value, json};

use crate::http::{Query, Target};

pub(crate) const VIEW: &str = "network";

pub(crate) fn is_asked_for(target: &Target, query: &Query) -> bool {
    target.plural == "pods"
        && [&target.group, &target.name, &target.subresource].iter().all(|part| part.is_empty())
        && is_named(query)
}

pub(super) fn is_named(query: &Query) -> bool {
    query.text("view") == VIEW
}

pub(super) fn trim(pod: &Value) -> Value {
    let mut spec = only(&pod["spec"], &["nodeName", "hostNetwork"]);
    for list in ["containers", "initContainers"] {
        spec[list] = pod["spec"][list].items().iter().map(|it| only(it, &["name", "ports", "restartPolicy"])).collect();
    }
    let metadata = only(&pod["metadata"], &["name", "namespace", "uid", "resourceVersion", "labels"]);
    let status = only(&pod["status"], &["phase", "podIP"]);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
}

fn only(object: &Value, fields: &[&str]) -> Value {
    Value::Object(fields.iter().filter_map(|field| Some(((*field).into(), object.get(field)?.clone()))).collect())
}
