//! Changing a pod's resources in place. Pure.
//!
//! The spec says what is *wanted*. The node *allots* that if it fits, and a worker sees only the allotted pod. It then
//! brings what is *in force* for each running container to that.

use evenkeel_cluster::conditions::Condition;
use evenkeel_placement::{Demand, Load, allocatable};
use k8s_openapi::api::core::v1::{Container, Node, Pod, PodCondition, ResourceRequirements};

use super::PodExt;
use super::state::{Run, State};
use crate::container::resources::{SIZED, bounds};

pub(super) const PENDING: &str = "PodResizePending";
pub(super) const IN_PROGRESS: &str = "PodResizeInProgress";

/// Why what is wanted isn't allotted.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pending {
    pub(super) reason: &'static str,
    pub(super) message: String,
}

/// `others` is the load of all other pods.
pub(crate) fn judge(wanted: &Demand, held: &Demand, others: &Load, node: &Node) -> Option<Pending> {
    let amount = |demand: &Demand, name: &str| demand.requests.get(name).copied().unwrap_or(0);
    let grown = SIZED.into_iter().filter(|name| amount(wanted, name) > amount(held, name));
    let obstacles = grown.filter_map(|name| {
        let (asked, used, all) = (amount(wanted, name), others.requested(name), allocatable(node, name));
        let (reason, message) = if asked > all {
            ("Infeasible", format!("Node didn't have enough capacity: {name}, requested: {asked}, capacity: {all}"))
        } else {
            (
                "Deferred",
                format!("Node didn't have enough resource: {name}, requested: {asked}, used: {used}, capacity: {all}"),
            )
        };
        (asked > all.saturating_sub(used)).then_some(Pending { reason, message })
    });
    obstacles.min_by_key(|pending| pending.reason != "Infeasible")
}

fn differences<'a>(
    one: Option<&'a ResourceRequirements>,
    other: Option<&'a ResourceRequirements>,
) -> impl Iterator<Item = &'static str> {
    SIZED.into_iter().filter(move |name| one != other && bounds(one, name) != bounds(other, name))
}

/// The pod with each container's resources replaced, unless that changes nothing.
fn resized(pod: &Pod, resources: impl Fn(usize, &Container) -> Option<ResourceRequirements>) -> Option<Pod> {
    let all: Vec<_> = pod.containers().enumerate().map(|(index, spec)| resources(index, spec)).collect();
    pod.containers().zip(&all).find_map(|(spec, new)| differences(spec.resources.as_ref(), new.as_ref()).next())?;
    let mut pod = pod.clone();
    let spec = pod.spec.as_mut()?;
    spec.init_containers
        .iter_mut()
        .flatten()
        .chain(&mut spec.containers)
        .zip(all)
        .for_each(|(spec, new)| spec.resources = new);
    Some(pod)
}

/// `pod` with the resources of `allotted`, if it wants others.
pub(crate) fn as_allotted(pod: &Pod, allotted: &Pod) -> Option<Pod> {
    resized(pod, |index, _| allotted.containers().nth(index)?.resources.clone())
}

/// `pod` with the resources that an earlier process of the node reported for it, if it wants others.
pub(crate) fn as_reported(pod: &Pod) -> Option<Pod> {
    resized(pod, |_, spec| {
        let status = pod.container_statuses().find(|status| status.name == spec.name);
        let reported = |status: &k8s_openapi::api::core::v1::ContainerStatus| {
            Some(ResourceRequirements { requests: status.allocated_resources.clone(), ..status.resources.clone()? })
        };
        status.and_then(reported).or_else(|| spec.resources.clone())
    })
}

/// The resources of which a run has other amounts than its spec.
pub(super) fn changes<'a>(spec: &'a Container, run: &'a Run) -> impl Iterator<Item = &'static str> {
    differences(spec.resources.as_ref(), Some(&run.labels.resources))
}

pub(super) fn needs_restart(spec: &Container, run: &Run) -> bool {
    let mut restarting =
        spec.resize_policy.iter().flatten().filter(|policy| policy.restart_policy == "RestartContainer");
    restarting.any(|policy| changes(spec, run).any(|name| name == policy.resource_name))
}

pub(super) fn conditions(pod: &Pod, state: &State) -> Vec<PodCondition> {
    let running = pod.containers().zip(&state.slots).filter_map(|(spec, slot)| Some((spec, slot.running()?)));
    let behind = running.filter(|(spec, run)| changes(spec, run).next().is_some());
    let in_progress =
        behind.map(|(_, run)| &run.resize_failure).max_by_key(|failure| failure.is_some()).map(|failure| {
            let (reason, message) = failure.as_ref().map(|it| ("Error", it.fault.to_string())).unwrap_or_default();
            PodCondition::new(IN_PROGRESS, true, reason, &message)
        });
    let pending = state.resize.as_ref().map(|why| PodCondition::new(PENDING, true, why.reason, &why.message));
    pending.into_iter().chain(in_progress).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn growth_must_fit_and_shrinking_always_does() {
        let node: Node =
            serde_json::from_value(json!({"status": {"allocatable": {"cpu": "4", "memory": "100"}}})).unwrap();
        let demand = |(cpu, memory)| Demand {
            requests: [("cpu".into(), cpu), ("memory".into(), memory)].into(),
            ..Demand::default()
        };
        let mut others = Load::default();
        others.add(&demand((2000, 90)));
        for (wanted, expected) in
            [((2000, 50), None), ((1000, 40), None), ((2001, 50), Some("Deferred")), ((2001, 101), Some("Infeasible"))]
        {
            assert_eq!(judge(&demand(wanted), &demand((1000, 50)), &others, &node).map(|it| it.reason), expected);
        }
    }
}
