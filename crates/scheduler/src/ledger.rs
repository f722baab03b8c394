//! Which pods are on which nodes, and which wait. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use evenkeel_cluster::Key;
use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_placement::Demand;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::choice::{Refusal, Tenants, choose, family};

pub(crate) const NAME: &str = "default-scheduler";

/// Highest priority first, then oldest.
type Turn = (Reverse<i32>, Option<Time>, Key);

#[derive(Default)]
pub(crate) struct Ledger {
    nodes: BTreeMap<String, Arc<Node>>,
    tenants: HashMap<String, Tenants>,
    pods: HashMap<Key, Entry>,
    waiting: BTreeSet<Turn>,
    /// Pods that fitted nowhere, and aren't worth another try until a node changes or a pod leaves one.
    refused: BTreeSet<Turn>,
}

struct Entry {
    pod: Arc<Pod>,
    /// Set from the moment of the decision, before the API shows it.
    seat: Option<Seat>,
}

#[derive(Clone, PartialEq)]
struct Seat {
    node: String,
    demand: Demand,
}

impl Ledger {
    pub(crate) fn set_node(&mut self, name: &str, node: Option<Arc<Node>>) {
        let old = match &node {
            Some(node) => self.nodes.insert(name.into(), node.clone()),
            None => self.nodes.remove(name),
        };
        if !old.zip(node).is_some_and(|(old, new)| offers_the_same(&old, &new)) {
            self.waiting.append(&mut self.refused);
        }
    }

    pub(crate) fn set_pod(&mut self, key: &Key, pod: Option<Arc<Pod>>) {
        let old = self.take(key);
        let mut seat = None;
        if let Some(pod) = pod.filter(|pod| !pod_is_finished(pod)) {
            let same = old.as_ref().filter(|old| old.pod.metadata.uid == pod.metadata.uid);
            let decided = same.and_then(|old| Some(old.seat.as_ref()?.node.as_str()));
            let node = bound_to(&pod).or(decided).map(str::to_owned);
            seat = self.put(key.clone(), pod, node);
        }
        if old.is_some_and(|old| old.seat.is_some() && old.seat != seat) {
            self.waiting.append(&mut self.refused);
        }
    }

    /// Undoes the decision about a pod, because it couldn't be written.
    pub(crate) fn reconsider(&mut self, pod: &Pod) {
        let key = Key::of(&pod.metadata);
        let latest = self.pods.get(&key).map(|entry| entry.pod.clone());
        if latest.as_ref().is_some_and(|latest| latest.metadata.uid == pod.metadata.uid) {
            self.set_pod(&key, None);
            self.set_pod(&key, latest);
        }
    }

    /// Decides about the next pod that waits.
    pub(crate) fn decide(&mut self) -> Option<(Arc<Pod>, Result<String, Refusal>)> {
        let turn = self.waiting.pop_first()?;
        let pod = self.pods.get(&turn.2)?.pod.clone();
        let empty = Tenants::default();
        let nodes = self.nodes.iter().map(|(name, node)| (&**node, self.tenants.get(name).unwrap_or(&empty)));
        let choice = choose(pod.spec.as_ref()?, family(&pod), nodes);
        match &choice {
            Ok(node) => drop(self.put(turn.2, pod.clone(), Some(node.clone()))),
            Err(_) => drop(self.refused.insert(turn)),
        }
        Some((pod, choice))
    }

    fn put(&mut self, key: Key, pod: Arc<Pod>, node: Option<String>) -> Option<Seat> {
        let seat = node.zip(pod.spec.as_ref()).map(|(node, spec)| Seat { node, demand: Demand::of(spec) });
        if let Some(seat) = &seat {
            let tenants = self.tenants.entry(seat.node.clone()).or_default();
            tenants.load.add(&seat.demand);
            if let Some(uid) = family(&pod) {
                *tenants.families.entry(uid.clone()).or_default() += 1;
            }
        } else if is_ours_to_place(&pod) {
            self.waiting.insert(turn(&pod));
        }
        self.pods.insert(key, Entry { pod, seat: seat.clone() });
        seat
    }

    fn take(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.pods.remove(key)?;
        let turn = turn(&entry.pod);
        self.waiting.remove(&turn);
        self.refused.remove(&turn);
        if let Some(seat) = &entry.seat
            && let Some(tenants) = self.tenants.get_mut(&seat.node)
        {
            tenants.load.remove(&seat.demand);
            if let Some(count) = family(&entry.pod).and_then(|uid| tenants.families.get_mut(uid)) {
                *count -= 1;
            }
            tenants.families.retain(|_, count| *count > 0);
            if tenants.load.pods() == 0 {
                self.tenants.remove(&seat.node);
            }
        }
        Some(entry)
    }
}

pub(crate) fn bound_to(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
}

fn is_ours_to_place(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none()
        && pod.spec.as_ref().is_some_and(|spec| {
            spec.scheduler_name.as_deref().is_none_or(|name| name == NAME)
                && spec.scheduling_gates.as_ref().is_none_or(Vec::is_empty)
        })
}

fn turn(pod: &Pod) -> Turn {
    let priority = pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or(0);
    (Reverse(priority), pod.metadata.creation_timestamp.clone(), Key::of(&pod.metadata))
}

/// True of a mere heartbeat.
fn offers_the_same(old: &Node, new: &Node) -> bool {
    old.spec == new.spec
        && old.metadata.labels == new.metadata.labels
        && old.status.as_ref().map(|status| &status.allocatable)
            == new.status.as_ref().map(|status| &status.allocatable)
}
