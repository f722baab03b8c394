//! An endless rollout under delays, restarts and partitions. The judgements and the ledger are the real ones; the
//! store, the watches and the kernels are models. One tick is one step of everybody.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{from_value, json};

use crate::{Departure, Ledger, Listing, arrival, departure};

const NODES: [&str; 3] = ["a", "b", "c"];
const PATIENCE: u64 = 150;
/// After this long without contact, a node is no longer Ready.
const LEASE: u64 = 400;
const STORMY_TICKS: u64 = 3000;
const CALM_TICKS: u64 = 1500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Starting,
    Ready,
    Terminating,
}

/// The pods as of one revision, by number.
type Pods = BTreeMap<usize, Phase>;

/// Where a kernel that holds this revision of the slice sends new connections.
fn targets(pods: &Pods) -> Vec<usize> {
    let all = |wanted| Vec::from_iter(pods.iter().filter(|(_, phase)| **phase == wanted).map(|(pod, _)| *pod));
    Some(all(Phase::Ready)).filter(|ready| !ready.is_empty()).unwrap_or_else(|| all(Phase::Terminating))
}

fn listing(revision: usize, pods: &Pods) -> Listing {
    let endpoint = |(pod, phase): (&usize, &Phase)| {
        let conditions = json!({"ready": *phase == Phase::Ready, "terminating": *phase == Phase::Terminating});
        json!({"addresses": [], "targetRef": {"uid": pod.to_string()}, "conditions": conditions})
    };
    let (metadata, endpoints) = (json!({"resourceVersion": revision.to_string()}), pods.iter().map(endpoint));
    let slice = json!({"metadata": metadata, "addressType": "IPv4", "endpoints": Vec::from_iter(endpoints)});
    Listing { service: Arc::default(), slices: vec![Arc::new(from_value::<EndpointSlice>(slice).unwrap())] }
}

#[derive(Default)]
struct Node {
    /// Revisions of the slice: in its cache, and in its kernel, which outlasts its restarts.
    seen: usize,
    programmed: usize,
    /// What it believes the server has been told.
    reported: Option<usize>,
    cut_off_until: u64,
    heard_at: u64,
    /// If it isn't Ready: the revision that it was told to catch up to, and when.
    goal: Option<(usize, u64)>,
    /// If it is Ready: since when it answers for what was acknowledged.
    bound_since: Option<u64>,
}

/// Somebody waiting for a pod to be routed to, or to be left alone.
struct Wait {
    pod: usize,
    object: Pod,
    /// The node that waits to stop the pod. `None` for the controller that waits to count it.
    node: Option<usize>,
    began: u64,
    revision: Option<u64>,
}

struct World {
    rng: Rng,
    now: u64,
    stormy: bool,
    /// Switched off, nobody waits for the ledger.
    acknowledging: bool,
    replicas: usize,
    /// Every version of the pods, and how far the endpoints controller has read them.
    history: Vec<Pods>,
    read: usize,
    slices: Vec<(Pods, Listing)>,
    ledger: Ledger,
    server_away_until: u64,
    nodes: [Node; 3],
    /// When each report arrives, from whom, and with what.
    in_flight: Vec<(u64, usize, usize)>,
    waits: Vec<Wait>,
    made: usize,
    counted: BTreeSet<usize>,
    /// The latest pods that were stopped after an acknowledgement, and when.
    stopped: Vec<(usize, u64)>,
    replaced: usize,
    ran_out: usize,
}

type Verdict = Result<(), String>;

impl World {
    fn new(seed: u64, acknowledging: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            replicas: rng.usize(1..=3),
            rng,
            now: 0,
            stormy: true,
            acknowledging,
            history: vec![Pods::new()],
            read: 0,
            slices: vec![(Pods::new(), listing(0, &Pods::new()))],
            ledger: Ledger::default(),
            server_away_until: 0,
            nodes: Default::default(),
            in_flight: Vec::new(),
            waits: Vec::new(),
            made: 0,
            counted: BTreeSet::new(),
            stopped: Vec::new(),
            replaced: 0,
            ran_out: 0,
        }
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    fn latest(&self) -> usize {
        self.slices.len() - 1
    }

    fn is_connected(&self, node: Option<usize>) -> bool {
        self.now >= self.server_away_until && node.is_none_or(|node| self.now >= self.nodes[node].cut_off_until)
    }

    fn run(&mut self, ticks: u64) -> Verdict {
        for _ in 0..ticks {
            self.now += 1;
            if self.stormy {
                self.break_something();
            }
            if self.is_connected(None) {
                self.roll_out();
                self.publish();
                self.receive();
            }
            (0..NODES.len()).for_each(|node| self.step_node(node));
            for wait in std::mem::take(&mut self.waits) {
                self.step_wait(wait)?;
            }
            self.check_stopped_pods()?;
        }
        Ok(())
    }

    fn break_something(&mut self) {
        let node = self.rng.usize(..NODES.len());
        if self.one_in(500) {
            self.nodes[node].cut_off_until = self.now + self.rng.u64(1..2 * LEASE);
        }
        if self.one_in(200) {
            // Its process restarts.
            (self.nodes[node].reported, self.nodes[node].goal) = (None, None);
            self.nodes[node].cut_off_until = self.nodes[node].cut_off_until.max(self.now + self.rng.u64(1..30));
        }
        if self.one_in(400) {
            // The server restarts: the reports are lost, and each node's held request breaks.
            (self.ledger, self.server_away_until) = (Ledger::default(), self.now + self.rng.u64(1..60));
            self.in_flight.clear();
            for (name, node) in NODES.iter().zip(&mut self.nodes) {
                self.ledger.enrol(name, node.bound_since.is_some());
                node.reported = None;
            }
        }
    }

    fn change(&mut self, pod: usize, phase: Option<Phase>) {
        let mut pods = self.history.last().cloned().unwrap_or_default();
        pods.remove(&pod);
        pods.extend(phase.map(|phase| (pod, phase)));
        self.history.push(pods);
    }

    fn wait_for(&mut self, pod: usize, node: Option<usize>) {
        let object = from_value(json!({"metadata": {"uid": pod.to_string()}})).unwrap();
        self.waits.push(Wait { pod, object, node, began: self.now, revision: None });
    }

    /// Surges by one, and deletes the oldest pod once the newest counts.
    fn roll_out(&mut self) {
        let pods = self.history.last().cloned().unwrap_or_default();
        if let Some((&pod, _)) = pods.iter().find(|(_, phase)| **phase == Phase::Starting) {
            if self.one_in(5) {
                self.change(pod, Some(Phase::Ready));
                self.wait_for(pod, None);
            }
        } else if self.counted.len() > self.replicas {
            let oldest = self.counted.pop_first().unwrap();
            self.change(oldest, Some(Phase::Terminating));
            self.wait_for(oldest, Some(oldest % NODES.len()));
        } else if pods.values().filter(|phase| **phase == Phase::Ready).count() <= self.replicas {
            self.made += 1;
            self.change(self.made, Some(Phase::Starting));
        }
    }

    /// The endpoints controller reads in order, but late, and may skip versions.
    fn publish(&mut self) {
        if self.read + 1 < self.history.len() && self.one_in(4) {
            self.read = self.rng.usize(self.read + 1..self.history.len());
            let pods = self.history[self.read].clone();
            let listing = listing(self.slices.len(), &pods);
            self.slices.push((pods, listing));
        }
    }

    fn receive(&mut self) {
        let now = self.now;
        for (_, node, revision) in self.in_flight.extract_if(.., |report| report.0 <= now) {
            self.ledger.report(NODES[node], revision as u64);
        }
        for (name, node) in NODES.iter().zip(&mut self.nodes).filter(|(_, node)| now > node.heard_at + LEASE) {
            node.bound_since = None;
            self.ledger.enrol(name, false);
        }
    }

    fn step_node(&mut self, index: usize) {
        let (connected, latest) = (self.is_connected(Some(index)), self.latest());
        // The last node is always slow, and reports overtake each other.
        let slowness = if index == 2 { 12 } else { 3 };
        let (reads, programs, delay) = (self.one_in(slowness), self.one_in(3), self.rng.u64(..2 * u64::from(slowness)));
        // In the calm, a delay has a bound.
        let reads = reads || (!self.stormy && self.now.is_multiple_of(slowness.into()));
        let node = &mut self.nodes[index];
        if programs {
            node.programmed = node.seen;
        }
        if !connected {
            node.goal = None;
            return;
        }
        node.heard_at = self.now;
        if reads {
            node.seen = self.rng.usize((node.seen + latest).div_ceil(2)..=latest);
        }
        if node.reported.replace(node.programmed) != Some(node.programmed) {
            self.in_flight.push((self.now + delay, index, node.programmed));
        }
        if node.bound_since.is_none() {
            let (goal, asked_at) = *node.goal.get_or_insert((latest, self.now));
            if node.programmed >= goal {
                node.goal = None;
                // What was acknowledged while it caught up didn't wait for it, but all that came before is done.
                self.stopped.retain(|(_, at)| *at < asked_at);
                node.bound_since = Some(asked_at);
                self.ledger.enrol(NODES[index], true);
            }
        }
    }

    fn step_wait(&mut self, mut wait: Wait) -> Verdict {
        let view = std::slice::from_ref(&self.slices[wait.node.map_or(self.latest(), |it| self.nodes[it].seen)].1);
        wait.revision = wait.revision.or_else(|| match wait.node.map(|_| departure(&wait.object, view)) {
            None => arrival(&wait.object, view),
            Some(Some(Departure::Withdrawn { revision, .. })) => Some(revision),
            Some(Some(Departure::Indispensable)) => panic!("pod {} was deleted with no successor", wait.pod),
            Some(None) => None,
        });
        let passed = |revision| !self.acknowledging || self.ledger.late(revision).next().is_none();
        let acknowledged = self.is_connected(wait.node) && wait.revision.is_some_and(passed);
        if !acknowledged && self.now < wait.began + PATIENCE {
            self.waits.push(wait);
            return Ok(());
        }
        self.ran_out += usize::from(!acknowledged);
        if let Some(revision) = wait.revision {
            self.check_late_nodes_are_known(&wait, revision, acknowledged)?;
        }
        if wait.node.is_none() {
            self.counted.insert(wait.pod);
        } else {
            self.replaced += 1;
            self.stopped.extend(acknowledged.then_some((wait.pod, self.now)));
            self.stopped.drain(..self.stopped.len().saturating_sub(8));
            self.change(wait.pod, None);
        }
        Ok(())
    }

    fn ready_nodes(&self) -> impl Iterator<Item = (&'static str, Vec<usize>)> {
        let ready = NODES.into_iter().zip(&self.nodes).filter(|(_, node)| node.bound_since.is_some());
        ready.map(|(name, node)| (name, targets(&self.slices[node.programmed].0)))
    }

    /// When a wait ends, each ready node does as was waited for, or the wait ran out and the node is named.
    fn check_late_nodes_are_known(&self, wait: &Wait, revision: u64, acknowledged: bool) -> Verdict {
        for (name, targets) in self.ready_nodes() {
            let excused = !acknowledged && self.ledger.late(revision).any(|late| late == name);
            if targets.contains(&wait.pod) == wait.node.is_some() && !excused {
                let done = if wait.node.is_some() { "stopped" } else { "counted" };
                return Err(format!("tick {}: pod {} is {done}, but {name} sends to {targets:?}", self.now, wait.pod));
            }
        }
        Ok(())
    }

    /// No ready node, not even one that has just returned, sends to a pod that was stopped after an acknowledgement.
    fn check_stopped_pods(&self) -> Verdict {
        for (name, targets) in self.ready_nodes() {
            if let Some((pod, at)) = self.stopped.iter().find(|(pod, _)| targets.contains(pod)) {
                return Err(format!("tick {}: {name} sends to pod {pod}, which was stopped at {at}", self.now));
            }
        }
        Ok(())
    }
}

#[test]
fn no_ready_node_sends_to_a_stopped_pod_and_calm_brings_progress() {
    let mut ran_out = 0;
    for seed in 0..60 {
        let mut world = World::new(seed, true);
        assert_eq!(world.run(STORMY_TICKS), Ok(()), "seed {seed}");
        world.stormy = false;
        assert_eq!(world.run(2 * LEASE + PATIENCE), Ok(()), "seed {seed}");
        let before = (world.replaced, world.ran_out);
        assert_eq!(world.run(CALM_TICKS), Ok(()), "seed {seed}");
        assert!(world.replaced >= before.0 + 10, "seed {seed} makes no progress");
        assert_eq!(world.ran_out, before.1, "seed {seed} has a wait run out in the calm");
        ran_out += world.ran_out;
    }
    assert!(ran_out > 0, "no storm made a wait run out");
}

#[test]
fn without_the_ledger_every_seed_breaks_an_invariant() {
    for seed in 0..60 {
        assert_ne!(World::new(seed, false).run(STORMY_TICKS), Ok(()), "seed {seed}");
    }
}
