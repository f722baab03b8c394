//! Picks the best node for a pod, or says why there is none.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use evenkeel_placement::{
    Demand, Load, Misfit, Unsupported, allocatable, misfits, preference, unsupported, untolerated,
};
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec};

/// The pods on one node, those still being bound included.
#[derive(Default)]
pub(crate) struct Tenants {
    pub(crate) load: Load,
    /// How many belong to each controller, by its uid.
    pub(crate) families: HashMap<String, usize>,
}

#[derive(Debug)]
pub(crate) enum Refusal {
    Unsupported(Unsupported),
    /// Each node's reasons.
    NoFit(Vec<Vec<Misfit>>),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = match self {
            Self::Unsupported(constraint) => return constraint.fmt(f),
            Self::NoFit(nodes) if nodes.is_empty() => return f.write_str("no nodes available to schedule pods"),
            Self::NoFit(nodes) => nodes,
        };
        let mut tally = BTreeMap::<String, usize>::new();
        for reason in nodes.iter().flat_map(|reasons| headline(reasons)) {
            *tally.entry(reason.to_string()).or_default() += 1;
        }
        let mut phrases: Vec<_> = tally.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        phrases.sort();
        write!(f, "0/{} nodes are available: {}.", nodes.len(), phrases.join(", "))
    }
}

/// A node's first reason; or, if it only lacks resources, each that it lacks.
fn headline(reasons: &[Misfit]) -> &[Misfit] {
    match reasons {
        [] | [Misfit::TooManyPods { .. } | Misfit::Insufficient { .. }, ..] => reasons,
        [first, ..] => std::slice::from_ref(first),
    }
}

/// The uid of the pod's controller.
pub(crate) fn family(pod: &Pod) -> Option<&String> {
    let owners = pod.metadata.owner_references.iter().flatten();
    owners.filter(|owner| owner.controller == Some(true)).map(|owner| &owner.uid).next()
}

/// Of the nodes that fit, prefers in turn: fewer soft taints, more preferred affinity, fewer pods of the same
/// controller, less requested, fewer pods.
pub(crate) fn choose<'a>(
    spec: &PodSpec,
    family: Option<&String>,
    nodes: impl Iterator<Item = (&'a Node, &'a Tenants)>,
) -> Result<String, Refusal> {
    if let Some(constraint) = unsupported(spec) {
        return Err(Refusal::Unsupported(constraint));
    }
    let demand = Demand::of(spec);
    let mut refusals = Vec::new();
    let ranked = nodes.filter_map(|(node, Tenants { load, families })| {
        let reasons = misfits(spec, &demand, node, load);
        if !reasons.is_empty() {
            refusals.push(reasons);
            return None;
        }
        let siblings = family.and_then(|uid| families.get(uid)).copied().unwrap_or(0);
        let wishes = (untolerated(spec, node).count(), -preference(spec, node));
        Some((wishes, siblings, fullness(node, load, &demand), load.pods(), node.metadata.name.as_ref()?))
    });
    ranked.min().map(|(.., name)| name.clone()).ok_or(Refusal::NoFit(refusals))
}

/// The percentages of CPU and memory that would be requested, summed.
fn fullness(node: &Node, load: &Load, demand: &Demand) -> i128 {
    let percent = |resource: &str| {
        let wanted = load.requested(resource).saturating_add(demand.requests.get(resource).copied().unwrap_or(0));
        i128::from(wanted) * 100 / i128::from(allocatable(node, resource).max(1))
    };
    percent("cpu") + percent("memory")
}
