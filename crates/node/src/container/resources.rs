//! Requests and limits as numbers: thousandths of a core for `cpu`, whole units for all else. Pure.

use evenkeel_runtime::Limits;
use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::host::Capacity;
use crate::pod::PodExt;

/// Keeps a fork bomb from taking the node down.
const MAX_PROCESSES: u32 = 4096;

/// `None` for zero too, which means "not set".
pub(crate) fn amount(resource: &str, quantity: &Quantity) -> Option<i64> {
    let quantity = evenkeel_schema::Quantity::parse(&quantity.0).ok()?;
    Some(if resource == "cpu" { quantity.milli() } else { quantity.whole() }).filter(|amount| *amount > 0)
}

pub(crate) fn request(container: &Container, resource: &str) -> Option<i64> {
    amount(resource, container.resources.as_ref()?.requests.as_ref()?.get(resource)?)
}

pub(crate) fn limit(container: &Container, resource: &str) -> Option<i64> {
    amount(resource, container.resources.as_ref()?.limits.as_ref()?.get(resource)?)
}

/// The most that the pod's containers may use at one time. `None` if any has no limit.
pub(crate) fn pod_memory_limit(pod: &Pod) -> Option<i64> {
    let spec = pod.spec();
    let together =
        spec.containers.iter().try_fold(0_i64, |sum, one| Some(sum.saturating_add(limit(one, "memory")?)))?;
    spec.init_containers.iter().flatten().try_fold(together, |most, one| Some(most.max(limit(one, "memory")?)))
}

pub(crate) fn qos_class(pod: &Pod) -> &'static str {
    let pairs =
        || pod.containers().flat_map(|one| ["cpu", "memory"].map(|name| (request(one, name), limit(one, name))));
    if pairs().all(|pair| pair == (None, None)) {
        "BestEffort"
    } else if pairs().all(|(request, limit)| limit.is_some() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

pub(super) fn limits(pod: &Pod, container: &Container, capacity: Capacity) -> Limits {
    // When the machine runs out of memory, those who asked for least are killed first.
    let share = request(container, "memory").unwrap_or(0) / (capacity.memory_bytes / 1000).max(1);
    let oom_score_adjust = match qos_class(pod) {
        "Guaranteed" => -997,
        "BestEffort" => 1000,
        _ => i32::try_from((1000 - share).clamp(3, 999)).unwrap_or(999),
    };
    Limits {
        memory_bytes: limit(container, "memory"),
        cpu_limit_milli: limit(container, "cpu"),
        cpu_request_milli: request(container, "cpu").unwrap_or(0),
        processes: Some(MAX_PROCESSES),
        oom_score_adjust,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_class_decides_who_is_killed_first() {
        let both = json!({"cpu": "500m", "memory": "1Gi"});
        for (resources, expected) in [
            (json!({}), ("BestEffort", 1000, None)),
            (json!({"limits": {"memory": "0"}}), ("BestEffort", 1000, None)),
            (json!({"requests": both}), ("Burstable", 750, None)),
            (json!({"requests": both, "limits": both}), ("Guaranteed", -997, Some(1 << 30))),
        ] {
            let pod = crate::testing::pod(&json!({"containers": [{"name": "a", "resources": resources}]}));
            let found =
                limits(&pod, &pod.spec().containers[0], Capacity { memory_bytes: 4 << 30, ..Capacity::default() });
            assert_eq!((qos_class(&pod), found.oom_score_adjust, found.memory_bytes), expected);
        }
    }
}
