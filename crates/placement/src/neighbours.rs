//! What the pods that are already placed mean for one more: affinity, anti-affinity and exclusive claims.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Node, Pod, PodAffinityTerm, WeightedPodAffinityTerm};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::selector::{self, label};
use crate::{Misfit, Spread, claims};

/// Finds a namespace by its name, for terms that select namespaces by their labels.
pub type Namespaces<'a> = &'a dyn Fn(&str) -> Option<&'a ObjectMeta>;

/// A sum for each domain: a label's key and value, which the nodes of one zone, rack or host share.
#[derive(Clone, Default)]
struct Domains<'a>(HashMap<(&'a str, &'a str), i64>);

impl<'a> Domains<'a> {
    fn add(&mut self, term: &'a PodAffinityTerm, node: &'a Node, amount: i64) {
        if let Some(value) = label(&node.metadata, &term.topology_key) {
            *self.0.entry((&term.topology_key, value)).or_default() += amount;
        }
    }

    fn get(&self, key: &str, node: &Node) -> Option<i64> {
        Some(self.0.get(&(key, label(&node.metadata, key)?)).copied().unwrap_or(0))
    }

    /// The sum over all the domains that the node is in.
    fn total(&self, node: &Node) -> i64 {
        let labels = node.metadata.labels.iter().flatten().filter(|_| !self.0.is_empty());
        labels.filter_map(|(key, value)| self.0.get(&(key.as_str(), value.as_str()))).sum()
    }
}

/// A pod's terms.
#[derive(Clone, Copy, Default)]
struct Terms<'a> {
    near: &'a [PodAffinityTerm],
    apart: &'a [PodAffinityTerm],
    rather_near: &'a [WeightedPodAffinityTerm],
    rather_apart: &'a [WeightedPodAffinityTerm],
}

impl<'a> Terms<'a> {
    fn of(pod: &'a Pod) -> Self {
        let mut terms = Self::default();
        let Some(affinity) = pod.spec.as_ref().and_then(|spec| spec.affinity.as_ref()) else { return terms };
        if let Some(near) = &affinity.pod_affinity {
            terms.near = near.required_during_scheduling_ignored_during_execution.as_deref().unwrap_or_default();
            terms.rather_near =
                near.preferred_during_scheduling_ignored_during_execution.as_deref().unwrap_or_default();
        }
        if let Some(apart) = &affinity.pod_anti_affinity {
            terms.apart = apart.required_during_scheduling_ignored_during_execution.as_deref().unwrap_or_default();
            terms.rather_apart =
                apart.preferred_during_scheduling_ignored_during_execution.as_deref().unwrap_or_default();
        }
        terms
    }

    fn weighted(self) -> impl Iterator<Item = (&'a PodAffinityTerm, i64)> {
        let signed = |terms: &'a [WeightedPodAffinityTerm], sign| {
            terms.iter().map(move |it| (&it.pod_affinity_term, sign * i64::from(it.weight)))
        };
        signed(self.rather_near, 1).chain(signed(self.rather_apart, -1))
    }
}

/// Whether the pod has a say in where other pods go.
pub fn has_pod_affinity(pod: &Pod) -> bool {
    let terms = Terms::of(pod);
    !terms.near.is_empty() || !terms.apart.is_empty() || terms.weighted().next().is_some()
}

/// One pod's view of the others. [`Self::count`] each of them, then ask about any node.
#[derive(Clone)]
pub struct Neighbours<'a> {
    pod: &'a Pod,
    terms: Terms<'a>,
    namespaces: Namespaces<'a>,
    /// The pod's claims that only one pod may use, and how many others do.
    exclusive: Vec<(String, i64)>,
    /// Pods that match all of the required affinity.
    friends: Domains<'a>,
    /// Pods that it must avoid, and pods that must avoid it.
    avoided: Domains<'a>,
    avoiding: Domains<'a>,
    wishes: Domains<'a>,
    spread: Spread<'a>,
}

impl<'a> Neighbours<'a> {
    pub fn new(pod: &'a Pod, nodes: &[&'a Node], namespaces: Namespaces<'a>, exclusive: Vec<String>) -> Self {
        let (friends, avoided, avoiding, wishes) = Default::default();
        let (terms, spread) = (Terms::of(pod), Spread::new(pod, nodes));
        let exclusive = exclusive.into_iter().map(|claim| (claim, 0)).collect();
        Self { pod, terms, namespaces, exclusive, friends, avoided, avoiding, wishes, spread }
    }

    /// If not, only the pods that [have pod affinity](has_pod_affinity) need counting.
    pub fn minds_everybody(&self) -> bool {
        has_pod_affinity(self.pod) || !self.exclusive.is_empty() || !self.spread.is_empty()
    }

    /// Whether the pods that were counted can make one node better than another that fits.
    pub fn matter(&self) -> bool {
        self.minds_everybody() || !self.wishes.0.is_empty()
    }

    /// Counts a pod on its node with 1, or takes it away again with -1.
    pub fn count(&mut self, other: &'a Pod, node: &'a Node, sign: i64) {
        let (pod, namespaces, own, theirs) = (self.pod, self.namespaces, self.terms, Terms::of(other));
        let picks_other = |term: &&PodAffinityTerm| selects(term, pod, other, namespaces);
        let picks_pod = |term: &&PodAffinityTerm| selects(term, other, pod, namespaces);
        if own.near.iter().all(|term| picks_other(&term)) {
            own.near.iter().for_each(|term| self.friends.add(term, node, sign));
        }
        own.apart.iter().filter(picks_other).for_each(|term| self.avoided.add(term, node, sign));
        theirs.apart.iter().filter(picks_pod).for_each(|term| self.avoiding.add(term, node, sign));
        let their_wishes =
            theirs.weighted().chain(theirs.near.iter().map(|term| (term, 1))).filter(|it| picks_pod(&it.0));
        for (term, weight) in own.weighted().filter(|it| picks_other(&it.0)).chain(their_wishes) {
            self.wishes.add(term, node, sign * weight);
        }
        for (claim, users) in self.exclusive.iter_mut().filter(|_| other.metadata.namespace == pod.metadata.namespace) {
            *users += sign * i64::from(claims(other).any(|used| used.name == *claim));
        }
        self.spread.count(other, node, sign);
    }

    pub fn misfits(&self, node: &Node) -> impl Iterator<Item = Misfit> {
        // The first of a group that wants to be together may go wherever the group can.
        let is_first = self.friends.0.values().all(|count| *count == 0)
            && self.terms.near.iter().all(|term| selects(term, self.pod, self.pod, self.namespaces));
        let is_met =
            |term: &PodAffinityTerm| self.friends.get(&term.topology_key, node).is_some_and(|it| it > 0 || is_first);
        let taken = self.exclusive.iter().find(|(_, users)| *users > 0);
        [
            taken.map(|(claim, _)| Misfit::ClaimInUse(claim.clone())),
            self.spread.misfit(node),
            (!self.terms.near.iter().all(is_met)).then_some(Misfit::PodAffinity),
            (self.avoided.total(node) > 0).then_some(Misfit::PodAntiAffinity),
            (self.avoiding.total(node) > 0).then_some(Misfit::OthersAntiAffinity),
        ]
        .into_iter()
        .flatten()
    }

    /// The summed weights of the pod's and the others' preferences for this node, less those against it.
    pub fn preference(&self, node: &Node) -> i64 {
        self.wishes.total(node)
    }

    /// How many of the pods that it would rather be spread among are near the node.
    pub fn crowding(&self, node: &Node) -> i64 {
        self.spread.crowding(node)
    }
}

/// Whether a term of `owner` is about `other`.
fn selects(term: &PodAffinityTerm, owner: &Pod, other: &Pod, namespaces: Namespaces<'_>) -> bool {
    let namespace = other.metadata.namespace.as_deref().unwrap_or_default();
    let in_scope = match (term.namespaces.as_deref().unwrap_or_default(), &term.namespace_selector) {
        ([], None) => owner.metadata.namespace == other.metadata.namespace,
        (listed, _) if listed.iter().any(|name| name == namespace) => true,
        (_, by_label) => {
            by_label.as_ref().zip(namespaces(namespace)).is_some_and(|(it, meta)| selector::matches(it, meta))
        }
    };
    in_scope && term.label_selector.as_ref().is_some_and(|wanted| selector::matches(wanted, &other.metadata))
}
