//! Which pods are on which nodes, and which wait. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_cluster::{Change, Key, Metadata};
use evenkeel_placement::{Demand, has_pod_affinity, volumes};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::choice::{Decision, decide};
use crate::world::{Objects, Tenant, World, priority};

pub(crate) const NAME: &str = "default-scheduler";

/// Highest priority first, then oldest.
type Turn = (Reverse<i32>, Option<Time>, Key);

#[derive(Default)]
pub(crate) struct Ledger {
    world: World,
    pods: HashMap<Key, Entry>,
    waiting: BTreeSet<Turn>,
    /// Pods that aren't worth another try until something changes.
    parked: BTreeSet<Turn>,
    decisions: usize,
}

struct Entry {
    pod: Arc<Pod>,
    seat: Seat,
}

#[derive(Clone, PartialEq)]
enum Seat {
    None,
    /// It takes up room on this node, but can't be bound there yet.
    Kept(String),
    /// From the moment of the decision, before the API shows it.
    Taken(String),
}

impl Seat {
    fn node(&self) -> Option<&String> {
        match self {
            Self::None => None,
            Self::Kept(node) | Self::Taken(node) => Some(node),
        }
    }
}

impl Ledger {
    pub(crate) fn set_node(&mut self, change: Change<Node>) {
        if !change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| offers_the_same(old, new)) {
            self.wake(|_| true);
        }
        record(&mut self.world.nodes, change);
    }

    /// Its labels may be why the anti-affinity of others keeps any of its pods out.
    pub(crate) fn set_namespace(&mut self, change: Change<Metadata>) {
        self.set(|world| &mut world.namespaces, change, |_| true);
    }

    /// Records an object of another kind, and wakes the pods that it may concern.
    pub(crate) fn set<K>(
        &mut self,
        objects: fn(&mut World) -> &mut Objects<K>,
        change: Change<K>,
        concerns: fn(&Pod) -> bool,
    ) {
        record(objects(&mut self.world), change);
        self.wake(concerns);
    }

    pub(crate) fn set_pod(&mut self, key: &Key, pod: Option<Arc<Pod>>) {
        let pod = pod.filter(|pod| !pod_is_finished(pod));
        let was_waiting = self.pods.get(key).is_some_and(|entry| self.waiting.contains(&turn(&entry.pod)));
        let (seat, old) = self.take(key);
        let same = old.as_ref().zip(pod.as_ref()).filter(|(old, new)| old.pod.metadata.uid == new.metadata.uid);
        let seat = match pod.as_deref().and_then(bound_to) {
            Some(node) => Seat::Taken(node.into()),
            None if same.is_some() => seat,
            None => Seat::None,
        };
        match (&old, same) {
            (Some(_), None) => self.wake(|_| true),
            (_, Some((old, new))) if old.demand != Demand::held_by(new) || !looks_the_same(&old.pod, new) => {
                self.wake(|_| true)
            }
            (None, _) if seat != Seat::None => self.wake(minds_others),
            _ => {}
        }
        if let Some(pod) = pod {
            let is_due = was_waiting || seat == Seat::None;
            self.put(key.clone(), pod, seat, is_due);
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

    pub(crate) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Decides about the next pod that waits.
    pub(crate) fn decide(&mut self) -> Option<(Arc<Pod>, Decision)> {
        let (.., key) = self.waiting.pop_first()?;
        let pod = self.pods.get(&key)?.pod.clone();
        let (spec, before) = (pod.spec.as_ref()?, self.take(&key).0);
        let kept = before.node().or(pod.status.as_ref().and_then(|status| status.nominated_node_name.as_ref()));
        let mut decision = decide(&pod, spec, kept.map(String::as_str), self.decisions, &self.world);
        self.decisions = self.decisions.wrapping_add(1);
        let seat = match &mut decision {
            Decision::Bind(node) => Seat::Taken(node.clone()),
            Decision::Prepare(node, _) => Seat::Kept(node.clone()),
            Decision::Preempt { node, victims, .. } => {
                let count = victims.len();
                victims.retain(|victim| !self.give_way(victim));
                if victims.len() < count {
                    self.put(key, pod, Seat::None, true);
                    return self.decide();
                }
                Seat::Kept(node.clone())
            }
            Decision::Refuse(_) => Seat::None,
        };
        if before.node() != seat.node() {
            self.wake(if before == Seat::None { minds_others } else { |_| true });
        }
        self.put(key, pod.clone(), seat, false);
        Some((pod, decision))
    }

    /// A pod for which a node is only kept needn't be deleted to make room there.
    fn give_way(&mut self, victim: &Arc<Pod>) -> bool {
        let key = Key::of(&victim.metadata);
        let is_kept = self.pods.get(&key).is_some_and(|entry| matches!(entry.seat, Seat::Kept(_)));
        if is_kept {
            self.take(&key);
            self.put(key, victim.clone(), Seat::None, true);
        }
        is_kept
    }

    fn wake(&mut self, concerns: fn(&Pod) -> bool) {
        let is_concerned = |(.., key): &Turn| self.pods.get(key).is_some_and(|entry| concerns(&entry.pod));
        self.waiting.extend(self.parked.extract_if(.., is_concerned));
    }

    fn put(&mut self, key: Key, pod: Arc<Pod>, seat: Seat, is_due: bool) {
        if let Some(node) = seat.node() {
            self.world.tenants.entry(node.clone()).or_default().add(&key, &pod);
        }
        if !matches!(seat, Seat::Taken(_)) && is_ours_to_place(&pod) {
            if is_due { &mut self.waiting } else { &mut self.parked }.insert(turn(&pod));
        }
        self.pods.insert(key, Entry { pod, seat });
    }

    fn take(&mut self, key: &Key) -> (Seat, Option<Tenant>) {
        let Some(Entry { pod, seat }) = self.pods.remove(key) else { return (Seat::None, None) };
        self.waiting.remove(&turn(&pod));
        self.parked.remove(&turn(&pod));
        let tenant = seat.node().and_then(|node| {
            let tenants = self.world.tenants.get_mut(node)?;
            let tenant = tenants.remove(key);
            if tenants.pods.is_empty() {
                self.world.tenants.remove(node);
            }
            tenant
        });
        (seat, tenant)
    }
}

fn record<K>(objects: &mut Objects<K>, change: Change<K>) {
    match change.new {
        Some(object) => objects.insert(change.key, object),
        None => objects.remove(&change.key),
    };
}

pub(crate) fn has_claims(pod: &Pod) -> bool {
    volumes::claims(pod).next().is_some()
}

/// Whether the arrival of another pod could give it a place.
fn minds_others(pod: &Pod) -> bool {
    has_pod_affinity(pod) || pod.spec.as_ref().is_some_and(|spec| spec.topology_spread_constraints.is_some())
}

fn bound_to(pod: &Pod) -> Option<&str> {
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
    (Reverse(priority(pod)), pod.metadata.creation_timestamp.clone(), Key::of(&pod.metadata))
}

/// To other pods' affinity and spread.
fn looks_the_same(old: &Pod, new: &Pod) -> bool {
    let (old, new) = (&old.metadata, &new.metadata);
    old.labels == new.labels && old.deletion_timestamp.is_some() == new.deletion_timestamp.is_some()
}

/// True of a mere heartbeat.
fn offers_the_same(old: &Node, new: &Node) -> bool {
    old.spec == new.spec
        && old.metadata.labels == new.metadata.labels
        && old.status.as_ref().map(|status| &status.allocatable)
            == new.status.as_ref().map(|status| &status.allocatable)
}
