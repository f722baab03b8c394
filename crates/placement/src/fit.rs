//! The reasons for which a node can't take a pod.

use std::fmt;

use k8s_openapi::api::core::v1::{Node, PodSpec, Taint};

use crate::{Demand, HostPort, Load, affinity, allocatable, tolerates, untolerated};

/// One reason, with its evidence. It displays as the phrase that clients look for in a `FailedScheduling` event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Misfit {
    Cordoned,
    Taint { key: String, value: String, effect: String },
    NodeSelector { key: String, value: String },
    NodeAffinity,
    HostPort(HostPort),
    TooManyPods { allowed: i64 },
    Insufficient { resource: String, requested: i64, used: i64, allocatable: i64 },
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordoned => f.write_str("node(s) were unschedulable"),
            Self::Taint { key, value, .. } => write!(f, "node(s) had untolerated taint {{{key}: {value}}}"),
            Self::NodeSelector { .. } | Self::NodeAffinity => {
                f.write_str("node(s) didn't match Pod's node affinity/selector")
            }
            Self::HostPort(_) => f.write_str("node(s) didn't have free ports for the requested pod ports"),
            Self::TooManyPods { .. } => f.write_str("Too many pods"),
            Self::Insufficient { resource, .. } => write!(f, "Insufficient {resource}"),
        }
    }
}

/// Every reason why `node`, which carries `load`, can't take `pod`, the most basic first. Empty if it fits.
pub fn misfits(pod: &PodSpec, demand: &Demand, node: &Node, load: &Load) -> Vec<Misfit> {
    let mut found = Vec::new();
    let cordon =
        || Taint { key: "node.kubernetes.io/unschedulable".into(), effect: "NoSchedule".into(), ..Taint::default() };
    if node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)) && !tolerates(pod, &cordon()) {
        found.push(Misfit::Cordoned);
    }
    found.extend(untolerated(pod, node).filter(|taint| taint.effect != "PreferNoSchedule").map(|taint| {
        Misfit::Taint {
            key: taint.key.clone(),
            value: taint.value.clone().unwrap_or_default(),
            effect: taint.effect.clone(),
        }
    }));
    if let Some((key, value)) = affinity::missing_label(pod, node) {
        found.push(Misfit::NodeSelector { key: key.clone(), value: value.clone() });
    }
    if !affinity::meets_required(pod, node) {
        found.push(Misfit::NodeAffinity);
    }
    let taken = demand.host_ports.iter().filter(|port| load.host_ports().iter().any(|held| held.collides_with(port)));
    found.extend(taken.cloned().map(Misfit::HostPort));
    let allowed = allocatable(node, "pods");
    if load.pods() >= allowed {
        found.push(Misfit::TooManyPods { allowed });
    }
    for (resource, &requested) in &demand.requests {
        let (used, allocatable) = (load.requested(resource), allocatable(node, resource));
        if requested > 0 && requested > allocatable.saturating_sub(used) {
            found.push(Misfit::Insufficient { resource: resource.clone(), requested, used, allocatable });
        }
    }
    found
}

/// A hard constraint that [`misfits`] can't judge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsupported {
    PodAffinity,
    PodAntiAffinity,
    TopologySpread,
    VolumeClaim,
    ResourceClaim,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, field) = match self {
            Self::PodAffinity => ("required pod affinity", "affinity.podAffinity"),
            Self::PodAntiAffinity => ("required pod anti-affinity", "affinity.podAntiAffinity"),
            Self::TopologySpread => ("topology spread with DoNotSchedule", "topologySpreadConstraints"),
            Self::VolumeClaim => ("a persistent volume claim", "volumes"),
            Self::ResourceClaim => ("a resource claim", "resourceClaims"),
        };
        write!(f, "the pod asks for {what} (spec.{field}), which this version of Evenkeel does not support")
    }
}

pub fn unsupported(pod: &PodSpec) -> Option<Unsupported> {
    let affinity = pod.affinity.as_ref();
    let near =
        affinity.and_then(|it| it.pod_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref());
    let apart = affinity
        .and_then(|it| it.pod_anti_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref());
    let spread = pod.topology_spread_constraints.iter().flatten().any(|it| it.when_unsatisfiable != "ScheduleAnyway");
    let claim = pod.volumes.iter().flatten().any(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some());
    [
        (near.is_some_and(|terms| !terms.is_empty()), Unsupported::PodAffinity),
        (apart.is_some_and(|terms| !terms.is_empty()), Unsupported::PodAntiAffinity),
        (spread, Unsupported::TopologySpread),
        (claim, Unsupported::VolumeClaim),
        (pod.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()), Unsupported::ResourceClaim),
    ]
    .into_iter()
    .find_map(|(asked, constraint)| asked.then_some(constraint))
}
