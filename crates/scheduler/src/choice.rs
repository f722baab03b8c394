//! Picks the best node for a pod, or says why there is none.

use std::sync::Arc;

use evenkeel_cluster::Key;
use evenkeel_placement::{Demand, Load, Misfit, Neighbours, allocatable, misfits, preference, untolerated};
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec};

use crate::ledger::has_claims;
use crate::preemption;
use crate::refusal::{Obstacle, Refusal};
use crate::storage::{Step, Storage};
use crate::world::{Tenants, World, family, name};

/// Above this many nodes, a pod with no wishes chooses among a sample of those that fit. So a decision costs no more in a
/// larger cluster.
const MANY_NODES: usize = 100;
const SAMPLE: usize = 32;

#[derive(Debug)]
pub(crate) enum Decision {
    Bind(String),
    /// The node is kept for the pod while its claims get their volumes.
    Prepare(String, Vec<Step>),
    /// The node is kept for the pod while the victims, and any pods that are already going, leave it.
    Preempt {
        node: String,
        victims: Vec<Arc<Pod>>,
        why: Refusal,
    },
    Refuse(Refusal),
}

/// One pod, with what is worked out once for all nodes.
pub(crate) struct Candidate<'a> {
    pub(crate) pod: &'a Pod,
    pub(crate) spec: &'a PodSpec,
    demand: Demand,
    storage: Storage<'a>,
    pub(crate) neighbours: Neighbours<'a>,
}

impl Candidate<'_> {
    /// Every reason against the node, given what is on it and around it.
    pub(crate) fn misfits(&self, node: &Node, load: &Load, neighbours: &Neighbours<'_>) -> Vec<Misfit> {
        let mut found = misfits(self.spec, &self.demand, node, load);
        found.extend(self.storage.steps(node).err());
        found.extend(neighbours.misfits(node));
        found
    }

    /// The least is the best: fewer soft taints, more preferred affinity, a more even spread, fewer volumes to make,
    /// fewer pods of the same controller, less requested, fewer pods.
    fn rank(&self, node: &Node, Tenants { load, families, .. }: &Tenants) -> impl Ord + use<> {
        let wishes = preference(self.spec, node) + self.neighbours.preference(node);
        let steps = self.storage.steps(node).unwrap_or_default();
        let to_make = steps.iter().filter(|step| matches!(step, Step::Provision(_))).count();
        let siblings = family(self.pod).and_then(|uid| families.get(uid)).copied().unwrap_or(0);
        let asked = (untolerated(self.spec, node).count(), -wishes, self.neighbours.crowding(node));
        (asked, to_make, siblings, self.fullness(node, load), load.pods())
    }

    /// The percentages of CPU and memory that would be requested, summed.
    fn fullness(&self, node: &Node, load: &Load) -> i128 {
        let percent = |resource: &str| {
            let own = self.demand.requests.get(resource).copied().unwrap_or(0);
            i128::from(load.requested(resource).saturating_add(own)) * 100
                / i128::from(allocatable(node, resource).max(1))
        };
        percent("cpu") + percent("memory")
    }
}

/// `kept` is the node that an earlier decision kept for the pod. `turn` counts the decisions.
pub(crate) fn decide(pod: &Pod, spec: &PodSpec, kept: Option<&str>, turn: usize, world: &World) -> Decision {
    let has_devices = spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty());
    let storage = match if has_devices { Err(Obstacle::ResourceClaims) } else { Storage::of(pod, world) } {
        Ok(storage) => storage,
        Err(obstacle) => return Decision::Refuse(Refusal::Pod(world.nodes.len(), obstacle)),
    };
    let (mut nodes, empty) = (world.nodes.values().map(AsRef::as_ref).collect::<Vec<_>>(), Tenants::default());
    let tenants = |node: &Node| world.tenants.get(name(node)).unwrap_or(&empty);
    let namespaces = |name: &str| Some(&world.namespaces.get(&Key::global(name))?.metadata);
    let mut neighbours = Neighbours::new(pod, &nodes, &namespaces, storage.exclusive.clone());
    count_others(&mut neighbours, world);
    let has_wishes = kept.is_some() || spec.affinity.is_some() || neighbours.matter() || has_claims(pod);
    let enough = if has_wishes || nodes.len() <= MANY_NODES { usize::MAX } else { SAMPLE };
    if enough < nodes.len() {
        let start = turn.wrapping_mul(enough) % nodes.len();
        nodes.rotate_left(start);
    }
    let candidate = Candidate { pod, spec, demand: Demand::of(spec), storage, neighbours };
    let (mut fitting, mut refused, mut welcoming) = (Vec::new(), Vec::new(), 0);
    for node in nodes {
        match candidate.misfits(node, &tenants(node).load, &candidate.neighbours) {
            reasons if !reasons.is_empty() => refused.push((node, reasons)),
            _ if welcoming == enough => break,
            _ => {
                welcoming += usize::from(untolerated(spec, node).next().is_none());
                fitting.push(node);
            }
        }
    }
    let best = fitting.iter().min_by_key(|node| (kept != Some(name(node)), candidate.rank(node, tenants(node))));
    if let Some(node) = best {
        let (steps, node) = (candidate.storage.steps(node).unwrap_or_default(), name(node).to_owned());
        return if steps.is_empty() { Decision::Bind(node) } else { Decision::Prepare(node, steps) };
    }
    // The same refusal must read the same each time.
    refused.sort_by_key(|(node, _)| name(node));
    let hopeful = refused.iter().filter(|(_, reasons)| reasons.iter().all(Misfit::is_caused_by_pods));
    let way = preemption::find(&candidate, hopeful.map(|(node, _)| (*node, tenants(node))), kept, world);
    let why = Refusal::NoFit(refused.into_iter().map(|(node, reasons)| (name(node).to_owned(), reasons)).collect());
    match way {
        Some((node, victims)) => Decision::Preempt { node, victims, why },
        None => Decision::Refuse(why),
    }
}

fn count_others<'a>(neighbours: &mut Neighbours<'a>, world: &'a World) {
    let minds_everybody = neighbours.minds_everybody();
    for (node, tenants) in world.tenants.iter().filter(|(_, it)| minds_everybody || !it.with_affinity.is_empty()) {
        let Some(node) = world.nodes.get(&Key::global(node)) else { continue };
        let everybody = tenants.pods.values().take(if minds_everybody { usize::MAX } else { 0 });
        let others = tenants.with_affinity.iter().filter(|_| !minds_everybody).filter_map(|key| tenants.pods.get(key));
        everybody.chain(others).for_each(|other| neighbours.count(&other.pod, node, 1));
    }
}
