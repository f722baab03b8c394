//! Reading objects. They stay plain JSON, so that no cluster's version or extension is a surprise.

pub(crate) use evenkeel_kinds::json::Json;
pub(crate) use evenkeel_kinds::object::{Object, has_ended, selects};
use serde_json::Value;

/// Whether a pod runs or is about to, and isn't on its way out.
pub(crate) fn is_live(pod: &Value) -> bool {
    !has_ended(pod) && !pod.is_deleted()
}

/// Of a pod's spec: its init containers, then the others.
pub(crate) fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["initContainers"].items().iter().chain(spec["containers"].items())
}

/// When an event last happened.
pub(crate) fn happened(event: &Value) -> &Value {
    let times = [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["eventTime"]];
    times.into_iter().find(|time| time.is_string()).unwrap_or(&event["metadata"]["creationTimestamp"])
}
