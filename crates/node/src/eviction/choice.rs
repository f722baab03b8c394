//! Which pod has to go, and what it is told. Pure.

use std::cmp::Reverse;

use evenkeel_placement::Demand;
use evenkeel_runtime::Space;
use k8s_openapi::api::core::v1::Pod;

use super::Signal;
use crate::container::resources::{amount, limit};
use crate::pod::PodExt;
use crate::pod::state::Role;

const STORAGE: &str = "ephemeral-storage";
/// That of the class `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// Such a pod is never evicted, nor refused for pressure. A static pod would only come back.
pub(super) fn is_critical(pod: &Pod) -> bool {
    crate::statics::is_static(pod.uid()) || pod.spec().priority.is_some_and(|priority| priority >= CRITICAL_PRIORITY)
}

fn request(pod: &Pod, signal: Signal) -> Option<i64> {
    let can_be_requested = matches!(signal, Signal::Memory | Signal::Disk);
    can_be_requested.then(|| Demand::of(pod.spec()).requests.get(signal.resource()).copied().unwrap_or(0))
}

/// The least goes first: pods that use more than they requested, then by priority, then by how much more. `None` for
/// one that holds so little of a disk, which other things have filled, that nothing would be gained.
pub(super) fn rank(pod: &Pod, signal: Signal, used: i64) -> Option<impl Ord + use<>> {
    let worthwhile = match signal {
        Signal::Disk => 1 << 20,
        Signal::Inodes => 1000,
        Signal::Memory | Signal::Processes => 0,
    };
    let excess = used - request(pod, signal).unwrap_or(0);
    (used >= worthwhile).then(|| (excess <= 0, pod.spec().priority.unwrap_or(0), Reverse(excess)))
}

pub(super) fn explain(pod: &Pod, signal: Signal, [least, available, used]: [i64; 3]) -> String {
    let [least, available, used] = [least, available, used].map(|amount| signal.show(amount));
    let request = request(pod, signal).map(|it| format!(", and had requested {}", signal.show(it))).unwrap_or_default();
    let resource = signal.resource();
    format!(
        "The node was low on resource: {resource}. Threshold quantity: {least}, available: {available}. \
         The pod was using {used}{request}."
    )
}

/// What a pod holds of the node's disk, by the names of its containers and of its `emptyDir` volumes.
#[derive(Default)]
pub(super) struct Footprint {
    pub(super) containers: Vec<(String, Space)>,
    pub(super) volumes: Vec<(String, Space)>,
    /// `/etc/hosts`, termination messages and the like, which its containers can write to.
    pub(super) files: Space,
}

impl Footprint {
    pub(super) fn total(&self) -> Space {
        self.containers.iter().chain(&self.volumes).map(|(_, space)| *space).chain([self.files]).sum()
    }
}

fn volume_limits(pod: &Pod) -> impl Iterator<Item = (&str, i64)> {
    pod.spec().volumes.iter().flatten().filter_map(|volume| {
        let on_disk = volume.empty_dir.as_ref().filter(|it| it.medium.as_deref().unwrap_or_default().is_empty())?;
        Some((&*volume.name, amount(STORAGE, on_disk.size_limit.as_ref()?)?))
    })
}

/// The sum of the limits that are set, for the containers that run at one time.
fn pod_limit(pod: &Pod) -> Option<i64> {
    let limits = || pod.containers().zip(pod.roles()).filter_map(|(spec, role)| Some((role, limit(spec, STORAGE)?)));
    let lasting = limits().filter(|it| it.0 != Role::Init).map(|it| it.1).reduce(i64::saturating_add);
    lasting.max(limits().map(|it| it.1).max())
}

pub(super) fn limits_storage(pod: &Pod) -> bool {
    pod_limit(pod).is_some() || volume_limits(pod).next().is_some()
}

/// The first of its own limits that a pod has passed, in words.
pub(super) fn excess(pod: &Pod, footprint: &Footprint) -> Option<String> {
    let passes =
        |parts: &[(String, Space)], name: &str, limit| parts.iter().any(|it| it.0 == name && it.1.bytes > limit);
    let show = |limit| Signal::Disk.show(limit);
    if let Some((name, limit)) = volume_limits(pod).find(|(name, limit)| passes(&footprint.volumes, name, *limit)) {
        return Some(format!("Usage of EmptyDir volume {name:?} exceeds the limit of {}.", show(limit)));
    }
    if let Some(limit) = pod_limit(pod).filter(|limit| footprint.total().bytes > *limit) {
        return Some(format!(
            "Pod ephemeral local storage usage exceeds the total limit of containers, {}.",
            show(limit)
        ));
    }
    let mut limits = pod.containers().filter_map(|spec| Some((&spec.name, limit(spec, STORAGE)?)));
    let (name, limit) = limits.find(|(name, limit)| passes(&footprint.containers, name, *limit))?;
    Some(format!("Container {name} exceeded its local ephemeral storage limit of {}.", show(limit)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::pod;

    #[test]
    fn pods_go_by_excess_then_priority_then_size() {
        // A name, a priority, and the mebibytes requested and used.
        let all =
            [("within", -5, 90, 80), ("small", 0, 0, 9), ("large", 0, 10, 70), ("low", -1, 0, 2), ("empty", 0, 0, 0)];
        for (signal, expected) in [
            (Signal::Memory, "low large small within empty"),
            (Signal::Disk, "low large small within"),
            (Signal::Processes, "within low large small empty"),
        ] {
            let ranked = all.iter().filter_map(|(name, priority, requested, used)| {
                let requests = json!({"memory": format!("{requested}Mi"), STORAGE: format!("{requested}Mi")});
                let spec = json!({"priority": priority, "containers": [{"resources": {"requests": requests}}]});
                Some((rank(&pod(&spec), signal, used << 20)?, *name))
            });
            let order: std::collections::BTreeSet<_> = ranked.collect();
            assert_eq!(order.iter().map(|it| it.1).collect::<Vec<_>>().join(" "), expected);
        }
    }

    #[test]
    fn each_limit_counts_what_it_covers() {
        let limited = |name, limit| json!({"name": name, "resources": {"limits": {STORAGE: limit}}});
        let pod = pod(&json!({
            "initContainers": [limited("first", "25Mi")],
            "containers": [limited("a", "10Mi"), limited("b", "20Mi"), {"name": "c"}],
            "volumes": [{"name": "v", "emptyDir": {"sizeLimit": "15Mi"}}],
        }));
        for ([a, c, v], expected) in [
            ([10, 5, 15], ""),
            ([0, 0, 16], "Usage of EmptyDir volume \"v\" exceeds the limit of 15Mi."),
            ([10, 6, 15], "Pod ephemeral local storage usage exceeds the total limit of containers, 30Mi."),
            ([11, 0, 0], "Container a exceeded its local ephemeral storage limit of 10Mi."),
        ] {
            let part = |name: &str, size: i64| (name.into(), Space { bytes: size << 20, inodes: 1 });
            let footprint = Footprint {
                containers: vec![part("a", a), part("c", c)],
                volumes: vec![part("v", v)],
                ..Footprint::default()
            };
            assert_eq!(excess(&pod, &footprint).unwrap_or_default(), expected);
        }
        let in_memory = json!({"volumes": [{"name": "v", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}]});
        assert!(limits_storage(&pod) && !limits_storage(&crate::testing::pod(&in_memory)));
    }
}
