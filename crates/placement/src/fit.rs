//! The reasons for which a node can't take a pod.

use std::fmt;

use k8s_openapi::api::core::v1::{Node, PodSpec, Taint};

use crate::{Demand, HostPort, Load, affinity, allocatable, tolerates, untolerated};

/// One reason, with its evidence. It displays as the phrase that clients look for in a `FailedScheduling` event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Misfit {
    Cordoned,
    Taint {
        key: String,
        value: String,
        effect: String,
    },
    NodeSelector {
        key: String,
        value: String,
    },
    NodeAffinity,
    HostPort(HostPort),
    TooManyPods {
        allowed: i64,
    },
    Insufficient {
        resource: String,
        requested: i64,
        used: i64,
        allocatable: i64,
    },
    /// The node can't reach the volume of this name.
    VolumeAffinity(String),
    /// The claim of this name can get no volume on the node.
    NoVolume(String),
    /// Another pod uses the `ReadWriteOncePod` claim of this name.
    ClaimInUse(String),
    /// The node lacks the label over which the pod is to be spread.
    SpreadLabel(String),
    Spread(String),
    PodAffinity,
    PodAntiAffinity,
    OthersAntiAffinity,
}

impl Misfit {
    /// Whether removing pods from the node could cure it.
    pub fn is_caused_by_pods(&self) -> bool {
        use Misfit::{ClaimInUse, HostPort, Insufficient, OthersAntiAffinity, PodAntiAffinity, Spread, TooManyPods};
        matches!(
            self,
            HostPort(_)
                | TooManyPods { .. }
                | Insufficient { .. }
                | ClaimInUse(_)
                | Spread(_)
                | PodAntiAffinity
                | OthersAntiAffinity
        )
    }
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
            Self::VolumeAffinity(_) => f.write_str("node(s) didn't match PersistentVolume's node affinity"),
            Self::NoVolume(_) => f.write_str("node(s) didn't find available persistent volumes to bind"),
            Self::ClaimInUse(claim) => {
                write!(f, "node(s) can't use the ReadWriteOncePod claim {claim:?}, which a pod has")
            }
            Self::SpreadLabel(_) => {
                f.write_str("node(s) didn't match pod topology spread constraints (missing required label)")
            }
            Self::Spread(_) => f.write_str("node(s) didn't match pod topology spread constraints"),
            Self::PodAffinity => f.write_str("node(s) didn't match pod affinity rules"),
            Self::PodAntiAffinity => f.write_str("node(s) didn't match pod anti-affinity rules"),
            Self::OthersAntiAffinity => f.write_str("node(s) didn't satisfy existing pods anti-affinity rules"),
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
