//! Marks a silent node as `Unknown`, and its pods as not ready. The node itself undoes both when it returns.
//!
//! Silence is measured on this process's clock, from when it saw the last sign of life or else from its own start. So
//! neither a node's clock nor the server's absence counts against a node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::conditions::{self, pod_is_ready};
use evenkeel_cluster::{Cache, Change, Cluster, Error, Key, Queue, now, reference};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Pod};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{pods_on, ready};
use crate::runner::{self, Outcome, trigger};
use crate::{Config, patch};

const LEASES: &str = "kube-node-lease";
/// The least time that a new node has for its first report.
const FIRST_REPORT: Duration = Duration::from_secs(60);
const CONDITIONS: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"];

#[derive(Clone, Copy, Debug)]
enum Silence {
    Since(Instant),
    /// The last quarter of the grace starts only once the rest is seen to be over. A server that was paused therefore
    /// listens for that long before it judges.
    LastChance(Instant),
}

impl Silence {
    /// The time until the next look, or `None` if the node is lost.
    fn advance(&mut self, grace: Duration, now: Instant) -> Option<Duration> {
        let left =
            |start: Instant, span| Some((start + span - now).min(span)).filter(|left: &Duration| !left.is_zero());
        match *self {
            Self::Since(heard) => left(heard, grace * 3 / 4).or_else(|| {
                *self = Self::LastChance(now);
                Some(grace / 4)
            }),
            Self::LastChance(began) => left(began, grace / 4),
        }
    }
}

struct Monitor<'a> {
    cluster: &'a Cluster,
    config: &'a Config,
    nodes: Cache<Node>,
    leases: Cache<Lease>,
    pods: Cache<Pod>,
    /// By the node's name.
    silences: Arc<Mutex<HashMap<String, Silence>>>,
}

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    let fields = format!("metadata.namespace={LEASES}");
    let (nodes, leases, pods) = tokio::join!(cluster.cache(), cluster.cache_where(&fields), cluster.cache());
    let (monitor, queue) =
        (Monitor { cluster, config, nodes, leases, pods, silences: Arc::default() }, Queue::default());
    let silences = monitor.silences.clone();
    let note = move |name: &str, is_heard: bool| {
        if is_heard {
            silences.lock().insert(name.into(), Silence::Since(Instant::now()));
        }
        Some(Key::global(name))
    };
    let also_note = note.clone();
    let _triggers = [
        trigger(&monitor.leases, &queue, move |change| note(&change.key.name, is_renewal(change))),
        trigger(&monitor.nodes, &queue, move |change| also_note(&change.key.name, is_report(change))),
    ];
    runner::work(&queue, &|key| monitor.look(key).boxed()).await;
}

fn is_renewal(Change { old, new, .. }: &Change<Lease>) -> bool {
    let renewed = |lease: &Option<Arc<Lease>>| lease.as_ref()?.spec.as_ref()?.renew_time.clone();
    new.is_some() && renewed(old) != renewed(new)
}

/// A new node counts as one, and so does whatever makes a node ready.
fn is_report(Change { old, new, .. }: &Change<Node>) -> bool {
    let sign = |node: &Node| (node.metadata.uid.clone(), ready(node).and_then(|it| it.last_heartbeat_time.clone()));
    let is_ready = |node: &Node| ready(node).is_some_and(|it| it.status == "True");
    match (old, new) {
        (Some(old), Some(new)) => sign(old) != sign(new) || (is_ready(new) && !is_ready(old)),
        _ => new.is_some(),
    }
}

/// A node that began under a longer grace still renews at that pace, which its Lease states.
fn grace(setting: Duration, node: &Node, lease: Option<&Lease>) -> Duration {
    let stated = lease.and_then(|lease| lease.spec.as_ref()?.lease_duration_seconds?.try_into().ok());
    let least = if ready(node).is_none() { FIRST_REPORT } else { Duration::from_secs(stated.unwrap_or(0)) };
    setting.max(least)
}

impl Monitor<'_> {
    async fn look(&self, key: Key) -> Outcome {
        let Some(node) = self.nodes.get(&key) else {
            self.silences.lock().remove(&key.name);
            return Ok(None);
        };
        let grace = grace(self.config.node_grace, &node, self.leases.get(&Key::new(LEASES, &key.name)).as_deref());
        let at = Instant::now();
        let wait = self.silences.lock().entry(key.name.clone()).or_insert(Silence::Since(at)).advance(grace, at);
        if wait.is_none() {
            self.give_up(&key, &node, grace).await?;
        }
        Ok(wait)
    }

    async fn give_up(&self, key: &Key, node: &Node, grace: Duration) -> Result<(), Error> {
        let events = self.cluster.recorder("node-controller");
        let why = format!("node {} was not heard from for {} s", key.name, grace.as_secs());
        if let Some(conditions) = unknown(node, &why, now()) {
            let patch = patch::unless_changed(&node.metadata, json!({"status": {"conditions": conditions}}));
            self.cluster.api::<Node>().merge_status(key, &patch).await?;
            events.normal(reference(node), "NodeNotReady", format!("Node {} status is now: NodeNotReady", key.name));
            // The change brings another look, unless the node has returned by then.
            return Ok(());
        }
        self.pods.settled().await?;
        let (api, events, why) = (&self.cluster.api::<Pod>(), &events, &why);
        let mark = async |pod: Arc<Pod>| {
            api.patch_status(&Key::of(&pod.metadata), &unready(&pod, why, now())).await?;
            events.warning(reference(&*pod), "NodeNotReady", why);
            Ok(())
        };
        runner::all(pods_on(&self.pods, key).filter(|pod| pod_is_ready(pod)).map(|pod| mark(pod).boxed()).collect())
            .await
    }
}

/// The conditions of a lost node, unless it has them.
fn unknown(node: &Node, why: &str, now: Timestamp) -> Option<Vec<NodeCondition>> {
    let mut all = node.status.as_ref().and_then(|status| status.conditions.clone());
    let mut changed = false;
    for kind in CONDITIONS {
        let old = conditions::find(&all, kind);
        if old.is_none_or(|old| old.status != "Unknown") {
            let condition = NodeCondition {
                type_: kind.into(),
                status: "Unknown".into(),
                reason: Some(if old.is_some() { "NodeStatusUnknown" } else { "NodeStatusNeverUpdated" }.into()),
                message: Some(why.into()),
                last_heartbeat_time: old.and_then(|old| old.last_heartbeat_time.clone()),
                last_transition_time: None,
            };
            changed |= conditions::set(&mut all, condition, now);
        }
    }
    all.filter(|_| changed)
}

fn unready(pod: &Pod, why: &str, now: Timestamp) -> Value {
    let ready = json!({"type": "Ready", "status": "False", "reason": "NodeNotReady", "message": why, "lastTransitionTime": now});
    patch::unless_changed(&pod.metadata, json!({"status": {"conditions": [ready]}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, from};

    fn node(uid: &str, status: &str, heartbeat: i64) -> Arc<Node> {
        let ready = json!({"type": "Ready", "status": status, "lastHeartbeatTime": at(heartbeat)});
        from(json!({"metadata": {"uid": uid}, "status": {"conditions": [ready]}}))
    }

    #[test]
    fn a_node_is_lost_after_the_grace_but_never_right_after_a_pause() {
        // Each look's second, and the wait that it asks for.
        let cases: [&[(u64, Option<u64>)]; 3] = [
            &[(0, Some(30)), (29, Some(1)), (30, Some(10)), (39, Some(1)), (40, None), (99, None)],
            &[(3600, Some(10)), (3601, Some(9)), (3610, None)],
            &[(35, Some(10)), (40, Some(5)), (45, None)],
        ];
        for looks in cases {
            let start = Instant::now();
            let mut silence = Silence::Since(start);
            for (second, expected) in looks {
                let wait = silence.advance(Duration::from_secs(40), start + Duration::from_secs(*second));
                assert_eq!(wait, expected.map(Duration::from_secs), "{second} of {looks:?}");
            }
        }
    }

    #[test]
    fn any_change_of_a_nodes_clock_is_a_sign_of_life_and_our_own_verdict_is_none() {
        for (new, expected) in [
            (Some(node("a", "True", 50)), false),
            (Some(node("a", "Unknown", 50)), false),
            (Some(node("a", "True", 1)), true),
            (Some(node("b", "True", 50)), true),
            (None, false),
        ] {
            assert_eq!(is_report(&Change { key: Key::default(), old: Some(node("a", "True", 50)), new }), expected);
        }
        let lease = |time: &str| Some(from(json!({"spec": {"renewTime": format!("{time}-01-01T00:00:00.000000Z")}})));
        for (new, expected) in [(lease("2020"), false), (lease("1999"), true), (None, false)] {
            assert_eq!(is_renewal(&Change { key: Key::default(), old: lease("2020"), new }), expected);
        }
    }

    #[test]
    fn the_grace_is_never_shorter_than_the_node_expects() {
        let (ready, new) = (node("a", "True", 1), Node::default());
        for (node, stated, expected) in [(&*ready, 40, 40), (&*ready, 4, 10), (&*ready, -1, 10), (&new, 4, 60)] {
            let lease = from(json!({"spec": {"leaseDurationSeconds": stated}}));
            assert_eq!(grace(Duration::from_secs(10), node, Some(&lease)).as_secs(), expected);
        }
    }

    #[test]
    fn conditions_become_unknown_once() {
        let conditions = json!(unknown(&node("a", "True", 5), "why", at(9)));
        let expected = json!({
            "type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "message": "why",
            "lastHeartbeatTime": at(5), "lastTransitionTime": at(9),
        });
        assert_eq!((&conditions[0], &conditions[3]["reason"]), (&expected, &json!("NodeStatusNeverUpdated")));
        assert_eq!(unknown(&from(json!({"status": {"conditions": conditions}})), "later", at(20)), None);
    }
}
