//! Why a pod has no node.

use std::collections::BTreeMap;
use std::fmt;

use evenkeel_placement::Misfit;

/// How many nodes a message names for each reason.
const NAMED_NODES: usize = 5;

#[derive(Debug)]
pub(crate) enum Refusal {
    /// It holds for all of this many nodes.
    Pod(usize, Obstacle),
    /// Each node's name and reasons.
    NoFit(Vec<(String, Vec<Misfit>)>),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("the pod has resourceClaims, and Evenkeel does not support dynamic resource allocation")]
    ResourceClaims,
    #[error("persistentvolumeclaim {0:?} not found")]
    NoClaim(String),
    #[error("waiting for ephemeral volume controller to create the persistentvolumeclaim {0:?}")]
    NoEphemeralClaim(String),
    #[error("persistentvolumeclaim {0:?} was not created for this pod")]
    ForeignClaim(String),
    #[error("persistentvolumeclaim {0:?} is being deleted")]
    DeletedClaim(String),
    #[error("persistentvolumeclaim {0:?} bound to non-existent persistentvolume {1:?}")]
    LostVolume(String, String),
    #[error("pod has unbound immediate PersistentVolumeClaims: {0:?} is waiting for a volume")]
    UnboundClaim(String),
}

/// The first sentence is the one that clients know. The second names the nodes.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = match self {
            Self::Pod(nodes, obstacle) => return write!(f, "0/{nodes} nodes are available: {obstacle}."),
            Self::NoFit(nodes) if nodes.is_empty() => return f.write_str("no nodes available to schedule pods"),
            Self::NoFit(nodes) => nodes,
        };
        let mut by_reason = BTreeMap::<String, Vec<&str>>::new();
        for (node, reasons) in nodes {
            headline(reasons).iter().for_each(|reason| by_reason.entry(reason.to_string()).or_default().push(node));
        }
        let mut counts: Vec<_> = by_reason.iter().map(|(reason, nodes)| format!("{} {reason}", nodes.len())).collect();
        counts.sort();
        let names = by_reason.iter().map(|(reason, nodes)| {
            let (named, others) = nodes.split_at(nodes.len().min(NAMED_NODES));
            let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            format!("{}{others} ({})", named.join(", "), reason.trim_start_matches("node(s) "))
        });
        let names = names.collect::<Vec<_>>().join("; ");
        write!(f, "0/{} nodes are available: {}. Refused: {names}.", nodes.len(), counts.join(", "))
    }
}

/// A node's first reason; or, if that is a lack of resources, each that it lacks.
fn headline(reasons: &[Misfit]) -> &[Misfit] {
    let is_lack = |reason: &&Misfit| matches!(reason, Misfit::TooManyPods { .. } | Misfit::Insufficient { .. });
    reasons.get(..reasons.iter().take_while(is_lack).count().max(1)).unwrap_or_default()
}
