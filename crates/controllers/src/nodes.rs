//! Gives each node a range of pod addresses, and the taints that follow from its state.

use evenkeel_cluster::{Cache, Cluster, Error, Key, Queue, conditions, reference};
use futures::FutureExt;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{Node, Taint};
use serde_json::json;

use crate::runner::{self, Outcome, itself, trigger};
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

pub(crate) async fn run_ranges(cluster: &Cluster, config: &Config) {
    let (nodes, queue) = (cluster.cache::<Node>().await, Queue::default());
    // All nodes share one key, so no two are given a range at the same time.
    let needs_range =
        |node: Option<&Node>| node.is_none_or(|node| range(node).is_none()).then(|| Key::global("pod ranges"));
    let _trigger = trigger(&nodes, &queue, move |change| needs_range(change.new.as_deref()));
    runner::work(&queue, &|_| allocate(cluster, config).boxed()).await;
}

pub(crate) async fn run_taints(cluster: &Cluster) {
    let (nodes, queue) = (cluster.cache::<Node>().await, Queue::default());
    let _trigger = trigger(&nodes, &queue, itself);
    runner::work(&queue, &|key| taint(cluster, &nodes, key).boxed()).await;
}

/// Reads live: a write that seemed to fail may have taken a range that the cache doesn't show yet.
async fn allocate(cluster: &Cluster, config: &Config) -> Outcome {
    let (api, nodes) = (cluster.api::<Node>(), live_nodes(cluster).await?);
    for (node, range) in plan_ranges(&nodes, config) {
        if let Some(range) = range {
            // A range can't be changed once set, so this needs no version and can't lose to a heartbeat.
            let patch =
                json!({"metadata": {"uid": node.metadata.uid}, "spec": {"podCIDR": range, "podCIDRs": [range]}});
            api.merge(&Key::of(&node.metadata), &patch).await?;
        } else {
            let message =
                format!("the pod range {} has no /{} left for this node", config.pod_range, config.node_prefix_len);
            cluster.recorder("cidrAllocator").warning(reference(node), "CIDRNotAvailable", message);
        }
    }
    Ok(None)
}

async fn live_nodes(cluster: &Cluster) -> Result<Vec<Node>, Error> {
    let (mut nodes, mut token) = (Vec::new(), String::new());
    loop {
        let page = cluster.api::<Node>().list("", "", &token).await?;
        for item in page.items() {
            nodes.push(serde_json::from_str(item)?);
        }
        let Some(next) = page.next() else { return Ok(nodes) };
        token = next.into();
    }
}

fn range(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.pod_cidr.as_deref().filter(|range| !range.is_empty())
}

/// Each node that has no range, with the lowest free one.
fn plan_ranges<'a>(nodes: &'a [Node], config: &Config) -> Vec<(&'a Node, Option<Ipv4Net>)> {
    let secondary =
        nodes.iter().filter_map(|node| node.spec.as_ref()?.pod_cidrs.as_ref()).flatten().map(String::as_str);
    let taken: Vec<Ipv4Net> =
        nodes.iter().filter_map(range).chain(secondary).filter_map(|it| it.parse().ok()).collect();
    let all = config.pod_range.subnets(config.node_prefix_len).into_iter().flatten();
    let mut free = all.filter(|range| !taken.iter().any(|other| other.contains(range) || range.contains(other)));
    nodes.iter().filter(|node| range(node).is_none()).map(|node| (node, free.next())).collect()
}

async fn taint(cluster: &Cluster, nodes: &Cache<Node>, key: Key) -> Outcome {
    if let Some(node) = nodes.get(&key)
        && let Some(taints) = plan_taints(&node)
    {
        cluster
            .api::<Node>()
            .merge(&key, &patch::unless_changed(&node.metadata, json!({"spec": {"taints": taints}})))
            .await?;
    }
    Ok(None)
}

/// The taints that the node should have, if it has others. Until it reports on its readiness, those for that stay.
fn plan_taints(node: &Node) -> Option<Vec<Taint>> {
    let ready = node.status.as_ref().and_then(|status| conditions::find(&status.conditions, "Ready"));
    let mut rules = vec![(UNSCHEDULABLE, node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)))];
    rules
        .extend(ready.iter().flat_map(|it| [(NOT_READY, it.status == "False"), (UNREACHABLE, it.status == "Unknown")]));
    let holds =
        |condition| node.status.as_ref().is_some_and(|status| conditions::is_true(&status.conditions, condition));
    rules.extend(PRESSURES.map(|(condition, taint)| (taint, holds(condition))));
    let before = node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default();
    let mut taints = before.to_vec();
    for (key, wanted) in rules {
        let is_it = |taint: &Taint| taint.key == key && taint.effect == "NoSchedule";
        if !wanted {
            taints.retain(|taint| !is_it(taint));
        } else if !taints.iter().any(is_it) {
            taints.push(Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() });
        }
    }
    (taints != before).then_some(taints)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    #[test]
    fn ranges_fill_the_gaps_and_run_out() {
        let signer = evenkeel_pki::Authority::generate("test").unwrap().into();
        let config = Config {
            root_ca_pem: String::new(),
            signer,
            pod_range: "10.128.0.0/21".parse().unwrap(),
            node_prefix_len: 23,
            arrivals: crate::Arrivals::new(std::time::Duration::ZERO),
        };
        let nodes =
            ["10.128.0.0/23", "", "10.128.5.0/24", "", ""].map(|range| from(json!({"spec": {"podCIDR": range}})));
        let given: Vec<_> = plan_ranges(&nodes, &config).into_iter().map(|(_, range)| range).collect();
        assert_eq!(json!(given), json!(["10.128.2.0/23", "10.128.6.0/23", null]));
    }

    #[test]
    fn taints_follow_readiness_and_cordons() {
        for (ready, cordoned, before, expected) in [
            (None, false, vec![NOT_READY], None),
            (Some("True"), false, vec!["own", NOT_READY, UNSCHEDULABLE], Some(vec!["own"])),
            (Some("False"), false, vec![NOT_READY], None),
            (Some("Unknown"), true, vec![NOT_READY], Some(vec![UNSCHEDULABLE, UNREACHABLE])),
        ] {
            let taints = |keys: Vec<&str>| {
                json!(keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect::<Vec<_>>())
            };
            let status = ready.map(|status| json!({"conditions": [{"type": "Ready", "status": status}]}));
            let node = from(json!({"spec": {"unschedulable": cordoned, "taints": taints(before)}, "status": status}));
            assert_eq!(json!(plan_taints(&node)), json!(expected.map(taints)), "{ready:?}");
        }
    }
}
