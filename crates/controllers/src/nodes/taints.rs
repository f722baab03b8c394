//! Gives each node the taints that follow from its state.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Cache, Cluster, Key, Queue, conditions, now};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{is_down, ready, taints_of};
use crate::runner::{self, Outcome, trigger};
use crate::{Config, patch};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// A condition, and the taint that it brings.
const PRESSURES: [(&str, &str); 3] = [
    ("MemoryPressure", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "node.kubernetes.io/disk-pressure"),
    ("PIDPressure", "node.kubernetes.io/pid-pressure"),
];

/// When so many nodes are down that the fault is more likely the server's or the network's, none is emptied.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Outage {
    #[default]
    None,
    Present,
    /// Nodes return one by one, so the others get a grace first.
    Over(Instant),
}

impl Outage {
    /// Returns for how long it is certain to hold yet, if it holds.
    fn advance(&mut self, down: usize, all: usize, grace: Duration, now: Instant) -> Option<Duration> {
        *self = match *self {
            _ if (down > 0 && down == all) || (down > 2 && down * 100 >= all * 55) => Self::Present,
            _ if down == 0 => Self::None,
            Self::Present => Self::Over(now),
            Self::Over(since) if now >= since + grace => Self::None,
            unchanged => unchanged,
        };
        match *self {
            Self::None => None,
            Self::Present => Some(Duration::MAX),
            Self::Over(since) => Some(since + grace - now),
        }
    }
}

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    let (nodes, queue, outage) = (cluster.cache::<Node>().await, Queue::default(), Mutex::default());
    let known = nodes.clone();
    let _trigger = trigger(&nodes, &queue, move |change| {
        // Whether a node that is down is emptied depends on all the others.
        let [before, after] = [&change.old, &change.new].map(|node| node.as_deref().map(is_down));
        let others = if before == after { Vec::new() } else { known.list() };
        others.into_iter().filter(|node| is_down(node)).map(|node| Key::of(&node.metadata)).chain([change.key.clone()])
    });
    runner::work(&queue, &|key| taint(cluster, config, &nodes, &outage, key).boxed()).await;
}

async fn taint(cluster: &Cluster, config: &Config, nodes: &Cache<Node>, outage: &Mutex<Outage>, key: Key) -> Outcome {
    let all: Vec<Arc<Node>> = nodes.list();
    let down = all.iter().filter(|node| is_down(node)).count();
    let held = outage.lock().advance(down, all.len(), config.node_grace, Instant::now());
    let Some(node) = nodes.get(&key) else { return Ok(None) };
    if let Some(taints) = plan(&node, held.is_none(), now()) {
        let patch = patch::unless_changed(&node.metadata, json!({"spec": {"taints": taints}}));
        cluster.api::<Node>().merge(&key, &patch).await?;
    }
    Ok(held.filter(|_| is_down(&node)))
}

/// The taints that the node should have, if it has others. Until it reports on its readiness, those for that stay.
fn plan(node: &Node, evicts: bool, now: Timestamp) -> Option<Vec<Taint>> {
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    let mut rules = vec![(UNSCHEDULABLE, "NoSchedule", is_cordoned)];
    for (key, status) in [(NOT_READY, "False"), (UNREACHABLE, "Unknown")] {
        let holds = ready(node).map(|ready| ready.status == status);
        rules.extend(
            holds.into_iter().flat_map(|holds| [(key, "NoSchedule", holds), (key, "NoExecute", holds && evicts)]),
        );
    }
    let holds =
        |condition| node.status.as_ref().is_some_and(|status| conditions::is_true(&status.conditions, condition));
    rules.extend(PRESSURES.map(|(condition, taint)| (taint, "NoSchedule", holds(condition))));
    let mut taints = taints_of(node).to_vec();
    for (key, effect, wanted) in rules {
        let is_it = |taint: &Taint| taint.key == key && taint.effect == effect;
        if !wanted {
            taints.retain(|taint| !is_it(taint));
        } else if !taints.iter().any(is_it) {
            let time_added = (effect == "NoExecute").then_some(Time(now));
            taints.push(Taint { key: key.into(), effect: effect.into(), time_added, value: None });
        }
    }
    (taints != taints_of(node)).then_some(taints)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, from};

    #[test]
    fn taints_follow_readiness_and_cordons() {
        // A `!` is the effect NoExecute.
        let taints = |keys: &str| {
            let taint = |key: &str| match key.strip_suffix('!') {
                Some(key) => {
                    json!({"key": format!("node.kubernetes.io/{key}"), "effect": "NoExecute", "timeAdded": at(1)})
                }
                None => json!({"key": format!("node.kubernetes.io/{key}"), "effect": "NoSchedule"}),
            };
            json!(keys.split(' ').map(taint).collect::<Vec<_>>())
        };
        for (ready, cordoned, evicts, before, expected) in [
            (None, false, true, "not-ready", None),
            (Some("True"), false, true, "own! not-ready unreachable! unschedulable", Some("own!")),
            (Some("False"), false, true, "not-ready", Some("not-ready not-ready!")),
            (Some("Unknown"), true, true, "not-ready not-ready!", Some("unschedulable unreachable unreachable!")),
            (Some("Unknown"), false, true, "unreachable unreachable!", None),
            (Some("Unknown"), false, false, "unreachable unreachable! own!", Some("unreachable own!")),
        ] {
            let status = ready.map(|status| json!({"conditions": [{"type": "Ready", "status": status}]}));
            let node = from(json!({"spec": {"unschedulable": cordoned, "taints": taints(before)}, "status": status}));
            assert_eq!(json!(plan(&node, evicts, at(1))), json!(expected.map(taints)), "{ready:?} {before}");
        }
    }

    #[test]
    fn a_wide_outage_holds_evictions_back_until_a_grace_after_its_end() {
        let (mut outage, start) = (Outage::None, Instant::now());
        for (second, down, all, holds) in [
            (0, 0, 0, false),
            (0, 2, 3, false),
            (1, 3, 3, true),
            (100, 2, 3, true),
            (139, 1, 3, true),
            (140, 1, 3, false),
            (141, 3, 6, false),
            (142, 3, 5, true),
            (143, 0, 5, false),
            (144, 1, 5, false),
        ] {
            let held = outage.advance(down, all, Duration::from_secs(40), start + Duration::from_secs(second));
            assert_eq!(held.is_some(), holds, "{down} of {all} at {second}");
        }
    }
}
