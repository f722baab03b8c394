//! Requests and limits as numbers: thousandths of a core for `cpu`, whole units for all else. Pure.

use evenkeel_placement::Demand;
use evenkeel_runtime::Limits;
use k8s_openapi::api::core::v1::{Container, Pod, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::host::Capacity;
use crate::pod::PodExt;
use crate::pod::state::Role;

/// The resources that decide a pod's class, and that can be resized.
pub(crate) const SIZED: [&str; 2] = ["cpu", "memory"];
/// Keeps a fork bomb from taking the node down.
const MAX_PROCESSES: u32 = 4096;

/// `None` for zero too, which means "not set".
pub(crate) fn amount(resource: &str, quantity: &Quantity) -> Option<i64> {
    let quantity = evenkeel_schema::Quantity::parse(&quantity.0).ok()?;
    Some(if resource == "cpu" { quantity.milli() } else { quantity.whole() }).filter(|amount| *amount > 0)
}

/// The request and the limit.
pub(crate) fn bounds(resources: Option<&ResourceRequirements>, resource: &str) -> [Option<i64>; 2] {
    let lists = resources.map_or([&None, &None], |it| [&it.requests, &it.limits]);
    lists.map(|list| amount(resource, list.as_ref()?.get(resource)?))
}

pub(crate) fn request(container: &Container, resource: &str) -> Option<i64> {
    bounds(container.resources.as_ref(), resource)[0]
}

pub(crate) fn limit(container: &Container, resource: &str) -> Option<i64> {
    bounds(container.resources.as_ref(), resource)[1]
}

/// The limit that the pod as a whole names.
fn pod_limit(pod: &Pod, resource: &str) -> Option<i64> {
    bounds(pod.spec().resources.as_ref(), resource)[1]
}

/// The container's limit, or else its pod's.
pub(crate) fn effective_limit(pod: &Pod, container: &Container, resource: &str) -> Option<i64> {
    limit(container, resource).or_else(|| pod_limit(pod, resource))
}

/// The most that the pod's containers may use at one time. `None` if there is no bound.
pub(crate) fn pod_memory_limit(pod: &Pod) -> Option<i64> {
    let add = |(together, most): (i64, i64), (one, role)| {
        let during = together.saturating_add(limit(one, "memory")?);
        Some((if role == Role::Init { together } else { during }, most.max(during)))
    };
    pod_limit(pod, "memory").or_else(|| Some(pod.containers().zip(pod.roles()).try_fold((0, 0), add)?.1))
}

fn has_own_resources(pod: &Pod) -> bool {
    SIZED.iter().any(|name| bounds(pod.spec().resources.as_ref(), name) != [None; 2])
}

pub(crate) fn qos_class(pod: &Pod) -> &'static str {
    let all: Vec<_> = match has_own_resources(pod) {
        true => vec![&pod.spec().resources],
        false => pod.containers().map(|one| &one.resources).collect(),
    };
    let pairs = || all.iter().flat_map(|one| SIZED.map(|name| bounds(one.as_ref(), name)));
    if pairs().all(|pair| pair == [None; 2]) {
        "BestEffort"
    } else if pairs().all(|[request, limit]| limit.is_some() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

/// When the machine runs out of memory, those who asked for least are killed first.
fn oom_score(pod: &Pod, container: &Container, capacity: Capacity) -> i32 {
    let (spec, asked) = (pod.spec(), |one: &Container| request(one, "memory").unwrap_or(0));
    let mut bytes = asked(container);
    // A sidecar must not be killed before the containers that it serves.
    if container.restart_policy.is_some() {
        bytes = bytes.max(spec.containers.iter().map(asked).min().unwrap_or(0));
    }
    if let [Some(whole), _] = bounds(spec.resources.as_ref(), "memory") {
        let unclaimed = pod.containers().map(asked).fold(whole, i64::saturating_sub).max(0);
        bytes = bytes.saturating_add(unclaimed / i64::try_from(pod.containers().count().max(1)).unwrap_or(1));
    }
    match qos_class(pod) {
        _ if spec.priority_class_name.as_deref() == Some("system-node-critical") => -997,
        "Guaranteed" => -997,
        "BestEffort" => 1000,
        _ => i32::try_from((1000 - bytes / (capacity.memory_bytes / 1000).max(1)).clamp(3, 999)).unwrap_or(999),
    }
}

pub(super) fn limits(pod: &Pod, container: &Container, capacity: Capacity) -> Limits {
    Limits {
        memory_bytes: effective_limit(pod, container, "memory"),
        cpu_limit_milli: effective_limit(pod, container, "cpu"),
        cpu_request_milli: request(container, "cpu").unwrap_or(0),
        processes: Some(MAX_PROCESSES),
        oom_score_adjust: oom_score(pod, container, capacity),
    }
}

/// Only a pod with resources of its own gets a cgroup of its own: for any other it would add nothing but cost.
pub(super) fn group_limits(pod: &Pod) -> Option<Limits> {
    has_own_resources(pod).then(|| Limits {
        memory_bytes: pod_limit(pod, "memory"),
        cpu_limit_milli: pod_limit(pod, "cpu"),
        cpu_request_milli: Demand::of(pod.spec()).requests.get("cpu").copied().unwrap_or(0),
        ..Limits::default()
    })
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

    #[test]
    fn the_pod_bears_on_its_first_container() {
        let sized = |name: &str, size: &str| json!({"name": name, "resources": {"requests": {"memory": size}, "limits": {"memory": size}}});
        let mut sidecar = sized("s", "256Mi");
        sidecar["restartPolicy"] = json!("Always");
        let (bare, both) = (json!([{"name": "a"}, {"name": "b"}]), json!({"cpu": "1", "memory": "1Gi"}));
        // The class, the score, and in MiB the container's limit and the pod's.
        for (spec, expected) in [
            (
                json!({"containers": bare, "priorityClassName": "system-node-critical"}),
                ("BestEffort", -997, None, None),
            ),
            (json!({"containers": bare, "resources": {"requests": both}}), ("Burstable", 875, None, None)),
            (
                json!({"containers": bare, "resources": {"requests": both, "limits": both}}),
                ("Guaranteed", -997, Some(1024), Some(1024)),
            ),
            (
                json!({"initContainers": [sidecar], "containers": [sized("a", "1Gi")]}),
                ("Burstable", 750, Some(256), Some(1280)),
            ),
            (
                json!({"initContainers": [sized("i", "256Mi")], "containers": [sized("a", "1Gi")]}),
                ("Burstable", 938, Some(256), Some(1024)),
            ),
        ] {
            let pod = crate::testing::pod(&spec);
            let found = limits(
                &pod,
                pod.containers().next().unwrap(),
                Capacity { memory_bytes: 4 << 30, ..Capacity::default() },
            );
            let [own, whole] = [found.memory_bytes, pod_memory_limit(&pod)].map(|bytes| bytes.map(|bytes| bytes >> 20));
            assert_eq!((qos_class(&pod), found.oom_score_adjust, own, whole), expected, "{spec}");
        }
    }
}
